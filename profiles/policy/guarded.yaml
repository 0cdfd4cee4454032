# What every profile keeps from commands, inside the directories that they can otherwise reach.
filesystem:
  # Credentials.
  masked: [.env, .env.*, .ssh, .gnupg, .password-store, .netrc, .git-credentials, .pgpass, .pypirc, .vault-token,
           .aws, .azure, .kube, .config/gcloud, .config/gh, .docker/config.json, .cargo/credentials, .cargo/credentials.toml,
           ~/.npmrc, ~/.m2/settings.xml]
  unmasked: [.env.example, .env.sample, .env.template, .env.dist, .env.*.example]
  masking: stand_in

  # A repository's hooks and configuration, and the programs that they name, need no entry.
  protection: by_class
  # What the host runs unasked, and what can lift an agent's confinement.
  switches: [.bashrc, .bash_aliases, .bash_login, .bash_logout, .bash_profile, .profile, .zlogin, .zprofile, .zshenv, .zshrc,
             .config/fish, .ssh, .config/autostart, .config/systemd, .gitconfig, .config/git, .vimrc,
             .mcp.json, .vscode/mcp.json, .claude.json, .claude/settings*.json, .claude/hooks, .claude/plugins, .codex,
             .gemini/settings.json, .gemini/extensions, .gemini/policies,
             .cursor/mcp.json, .cursor/cli.json, .cursor/sandbox.json, .cursor/hooks.json, .cursor/hooks,
             opencode.json, opencode.jsonc, .opencode/plugin, .opencode/plugins, .opencode/tool, .opencode/tools]
  # What an editor, a hook manager or an agent takes from a project.
  project_settings: [.envrc, .husky, .vscode, .idea, .zed, .devcontainer, .exrc, .nvim.lua, .claude, .cursor, .gemini]
