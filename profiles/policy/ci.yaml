# Nobody is there to ask: what needs review runs and is logged.
security:
  directory_mode: strict

filesystem:
  read_only: [$RUNNER_TOOL_CACHE]

environment:
  # Named one by one, because the runners keep tokens under the same prefixes.
  allow: [CI, GITHUB_ACTIONS, GITHUB_ACTOR, GITHUB_BASE_REF, GITHUB_EVENT_NAME, GITHUB_HEAD_REF, GITHUB_JOB,
          GITHUB_REF, GITHUB_REF_NAME, GITHUB_REPOSITORY, GITHUB_RUN_ATTEMPT, GITHUB_RUN_ID, GITHUB_RUN_NUMBER,
          GITHUB_SHA, GITHUB_WORKFLOW, GITHUB_WORKSPACE, RUNNER_ARCH, RUNNER_OS, RUNNER_TOOL_CACHE,
          GITLAB_CI, CI_COMMIT_BRANCH, CI_COMMIT_REF_NAME, CI_COMMIT_SHA, CI_COMMIT_TAG, CI_JOB_ID, CI_JOB_NAME,
          CI_PIPELINE_ID, CI_PROJECT_DIR, CI_PROJECT_PATH]

limits:
  enforce: required
  timeout: 6h
  max_timeout: 6h

vet:
  review: allow
