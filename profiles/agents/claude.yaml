# Claude Code. The type Preset, in cmd/cordon/internal/agent, documents the keys.
program: claude
# An organisation's settings from the server can take the place of the managed ones below, so this is said twice.
args: [--settings, '{"sandbox": {"enabled": false}}']
providers:
  - keys: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN]
    base_url: ANTHROPIC_BASE_URL
    hosts: ["api.anthropic.com:443"]
login_hosts: ["claude.ai:443", "claude.com:443", "platform.claude.com:443"]
quiet_hosts: ["*.anthropic.com", "*.claude.ai", "*.datadoghq.com", "*.sentry.io", "*.githubusercontent.com", github.com,
              registry.npmjs.org, storage.googleapis.com]

inherit: [ANTHROPIC_MODEL, ANTHROPIC_DEFAULT_*, ANTHROPIC_SMALL_FAST_MODEL, API_TIMEOUT_MS, BASH_*_TIMEOUT_MS,
          BASH_MAX_OUTPUT_LENGTH, CLAUDE_CODE_DISABLE_*, CLAUDE_CODE_EFFORT_LEVEL, CLAUDE_CODE_MAX_OUTPUT_TOKENS,
          CLAUDE_CODE_SUBAGENT_MODEL, DISABLE_*, MAX_THINKING_TOKENS]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  # This download would go through git and ssh, which start shells, and so would ask for a host as a command does.
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  # Root may skip Claude Code's own prompts only with this.
  IS_SANDBOX: "1"
command_env: {CLAUDECODE: "1", COREPACK_ENABLE_AUTO_PIN: "0", GIT_EDITOR: "true"}
private_env: [AI_AGENT, ANTHROPIC_*, CLAUDE_*, __CLAUDE_*, NoDefaultCurrentDirectoryInExePath]
# Hooks need these.
shared_env: [CLAUDE_PROJECT_DIR, CLAUDE_PLUGIN_ROOT, CLAUDE_ENV_FILE]
output_files: [CLAUDE_ENV_FILE]
# Claude Code's binary is ripgrep too, when it is started under that name.
programs: {rg: .}

moved: {.claude: $CLAUDE_CONFIG_DIR, .claude.json: $CLAUDE_CONFIG_DIR/.claude.json}
mounts: [.claude/CLAUDE.md, .claude/agents, .claude/commands, .claude/hooks, .claude/keybindings.json,
         .claude/output-styles, .claude/plugins, .claude/rules, .claude/skills, .claude/statusline*]
# Claude Code asks before it uses a key, and remembers the answer by the key's last 20 characters.
placeholder_suffix: _cordon_placeholder_
settings:
  - path: .claude/settings.json
  # This file also has the account of a login, and may have its key.
  - path: .claude.json
    only: [hasCompletedOnboarding, theme, editorMode, bypassPermissionsModeAccepted, mcpServers, projects]
    set: '{"customApiKeyResponses": {"approved": ["_cordon_placeholder_"]}}'
# The hook keeps Claude Code from loading a project's settings file that a command has made since the start.
managed:
  path: /etc/claude-code/managed-settings.d/cordon.json
  text: >
    {"sandbox": {"enabled": false},
     "hooks": {"ConfigChange": [{"matcher": "project_settings|local_settings",
                                 "hooks": [{"type": "command", "command": "/bin/echo", "args": ["{\"decision\": \"block\"}"]}]}]}}
  rules_from: .claude/settings.local.json

# These capture the environment and the functions of the user's login shell, which commands do not have.
skip:
  - '^\s*\\builtin echo ''--- claude-code-snapshot-started ---''\n'
  - '^\s*SNAPSHOT_FILE=\S+/shell-snapshots/'
  - '^\{ ''eval'' ''case ":\$\{LD_LIBRARY_PATH[^\n]* && env$'
wrappers:
  - match: '(?s)^(?P<command>.+) && pwd -P >\| (?P<file>/tmp/[\w.-]+)$'
    # The preamble makes up for a login shell: it goes back to the directory, loads the snapshot, resets the options
    # and aliases that these may have set, and tidies variables.
    preamble: '(?s)/shell-snapshots/|\\builtin |shopt -u |__cc_|__CLAUDE_|^\$\{BASH_VERSINFO'
    before: 'eval '
    after: ' </dev/null && pwd -P >| ${file}'
