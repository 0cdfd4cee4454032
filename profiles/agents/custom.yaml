# An agent that has no preset. The type Preset, in cmd/cordon/internal/agent, documents the keys.
providers:
  - {keys: [ANTHROPIC_API_KEY], base_url: ANTHROPIC_BASE_URL, hosts: ["api.anthropic.com:443"]}
  - {keys: [OPENAI_API_KEY], base_url: OPENAI_BASE_URL, hosts: ["api.openai.com:443"]}
  - {keys: [GEMINI_API_KEY], base_url: GOOGLE_GEMINI_BASE_URL, hosts: ["generativelanguage.googleapis.com:443"]}
