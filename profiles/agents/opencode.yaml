# OpenCode. The type Preset, in cmd/cordon/internal/agent, documents the keys.
program: opencode
providers:
  - {keys: [ANTHROPIC_API_KEY], base_url: ANTHROPIC_BASE_URL, hosts: ["api.anthropic.com:443"]}
  - {keys: [OPENAI_API_KEY], base_url: OPENAI_BASE_URL, hosts: ["api.openai.com:443"]}
  - {keys: [GEMINI_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY], hosts: ["generativelanguage.googleapis.com:443"]}
  - {keys: [OPENROUTER_API_KEY], hosts: ["openrouter.ai:443"]}
  - {keys: [OPENCODE_API_KEY], hosts: ["opencode.ai:443"]}
login_hosts: ["auth.openai.com:443", "chatgpt.com:443", "models.dev:443"]
login_ports: ["1455"]
quiet_hosts: [models.dev, opencode.ai, "*.opencode.ai", registry.npmjs.org, github.com, "*.github.com"]

inherit: [OPENCODE_CONFIG_CONTENT, OPENCODE_DISABLE_*, OPENCODE_PERMISSION]
env: {OPENCODE_DISABLE_AUTOUPDATE: "1", OPENCODE_DISABLE_LSP_DOWNLOAD: "1"}
command_env: {AGENT: "1", OPENCODE: "1"}
private_env: [OPENCODE_*, ANTHROPIC_*, OPENAI_*, npm_config_user_agent]

moved: {.config: $XDG_CONFIG_HOME}
mounts: [.config/opencode/AGENTS.md, ".config/opencode/agent*", ".config/opencode/command*", ".config/opencode/plugin*",
         ".config/opencode/skill*", .config/opencode/themes, ".config/opencode/tool*", .claude/CLAUDE.md, .claude/skills,
         .agents/skills]
settings:
  - path: .config/opencode/*.json
  - path: .config/opencode/*.jsonc
