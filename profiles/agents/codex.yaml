# Codex CLI. The type Preset, in cmd/cordon/internal/agent, documents the keys.
program: codex
# Without its snapshot of the user's shell, Codex starts each command bare. Its daemon would only die with the sandbox.
args: [-c, 'sandbox_mode="danger-full-access"', -c, features.shell_snapshot=false, -c, features.daemon_auto_start=false,
       -c, check_for_update_on_startup=false]
providers:
  - keys: [OPENAI_API_KEY, CODEX_API_KEY]
    base_url: OPENAI_BASE_URL
    hosts: ["api.openai.com:443"]
login_hosts: ["auth.openai.com:443", "chatgpt.com:443"]
login_ports: ["1455"]
quiet_hosts: [chatgpt.com, "*.chatgpt.com", github.com, "*.github.com", "*.githubusercontent.com", "*.sentry.io"]

command_env: {CODEX_CI: "1", GH_PAGER: cat, GIT_PAGER: cat, NO_COLOR: "1", PAGER: cat, TERM: dumb}
private_env: [CODEX_*, OPENAI_*, COLORTERM, LANG, LC_*]
# Codex applies a plain patch itself. In a longer command, its binary does so under this name.
programs:
  apply_patch: "@openai/codex-linux-*/vendor/*/bin/codex"
  rg: "@openai/codex-linux-*/vendor/*/codex-path/rg"

moved: {.codex: $CODEX_HOME}
# Codex writes its own skills to .codex/skills/.system, so the user's are mounted one by one.
mounts: [.codex/AGENTS.md, .codex/AGENTS.override.md, .codex/prompts, ".codex/skills/[^.]*", .agents/skills]
settings:
  - path: .codex/config.toml
  - path: .codex/hooks.json
  - path: .codex/rules/default.rules
