# Runs .ci/run as root. That script needs a Debian host, because the VM lane boots Debian's kernel on the host's own
# files. Hosted runners are Ubuntu, so the script runs in a privileged Debian container.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    # Use only a runner that is thrown away afterwards: this job changes a sysctl and starts a privileged container.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      # The container shares the runner's kernel, where AppArmor restricts the user namespaces of unprivileged users.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # test/clients/run needs a newer Node than Debian's, and looks for it in cordon-ci/node22.
      - name: Build the Debian image
        run: |
          docker build --tag cordon-ci - <<'DOCKERFILE'
          FROM golang:1.26-bookworm
          RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends systemd dbus
          COPY --from=node:22-bookworm /usr/local /root/.cache/cordon-ci/node22
          DOCKERFILE

      # The job's "container" key would not do, because pid 1 must be systemd: on cgroup v2, cordon asks systemd for a
      # scope of its own. /tmp and /var/tmp are volumes because the container's root is an overlay, which can be
      # neither id-mapped nor the upper layer of a staged workspace.
      - name: Start the container
        run: |
          docker run --detach --name ci --privileged --cgroupns=private --env container=docker \
            --tmpfs /run:exec --volume /tmp --volume /var/tmp --volume "$GITHUB_WORKSPACE:/checkout:ro" \
            cordon-ci /lib/systemd/systemd --unit=basic.target
          timeout 60 sh -c 'until docker exec ci systemctl start dbus.service; do sleep 1; done'

      # The copy belongs to root, as git requires, and the tests may write to it.
      - name: Run .ci/run
        run: docker exec ci sh -ec 'cp -r /checkout /cordon; /cordon/.ci/run'
