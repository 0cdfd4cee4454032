# Gemini CLI. The type Preset, in cmd/cordon/internal/agent, documents the keys.
program: gemini
providers:
  - keys: [GEMINI_API_KEY]
    base_url: GOOGLE_GEMINI_BASE_URL
    hosts: ["generativelanguage.googleapis.com:443"]
login_hosts: ["cloudcode-pa.googleapis.com:443", "oauth2.googleapis.com:443", "www.googleapis.com:443"]
quiet_hosts: [play.googleapis.com, registry.npmjs.org, github.com, "*.github.com", "*.githubusercontent.com"]

inherit: [GEMINI_MODEL, GEMINI_CLI_TRUST_WORKSPACE, GOOGLE_CLOUD_PROJECT]
env: {GEMINI_SANDBOX: "false", GEMINI_FORCE_FILE_STORAGE: "true", NO_BROWSER: "true"}
command_env: {GEMINI_CLI: "1", GH_PROMPT_DISABLED: "1", GIT_PAGER: cat, GIT_TERMINAL_PROMPT: "0", PAGER: cat,
              TERM: xterm-256color}
# Gemini CLI's git settings would hide the system's file, which has the user's own, and would turn hooks off.
private_env: [GEMINI_*, GOOGLE_*, GIT_CONFIG_*, GIT_ASKPASS, GCM_INTERACTIVE, SSH_ASKPASS, DISPLAY, DBUS_*]

moved: {.gemini: $GEMINI_CLI_HOME/.gemini}
mounts: [.gemini/GEMINI.md, .gemini/agents, .gemini/commands, ".gemini/extensions/*/", .gemini/skills, .agents/skills]
settings:
  - path: .gemini/settings.json
    set: '{"security": {"toolSandboxing": false}, "general": {"enableAutoUpdate": false}}'
  - path: .gemini/trustedFolders.json
  - path: .gemini/policies/*.toml

wrappers:
  - match: '(?s)^shopt -u [a-z ]+; _bgpids_file=(?P<file>/tmp/[\w./-]+)\n\(\n  trap ''jobs -p > "\$_bgpids_file"'' EXIT\n(?P<command>.*)\n\)\n__code=\$\?\nexit \$__code$'
    before: '(trap "jobs -p >${file}" EXIT; eval '
    after: ')'
