# What every profile keeps from commands, inside the directories that they can otherwise reach.
filesystem:
  # Credentials.
  masked: [.env, .env.*, .ssh, .gnupg, .password-store, .netrc, .git-credentials, .pgpass, .pypirc, .vault-token,
           .aws, .azure, .kube, .config/gcloud, .config/gh, .docker/config.json, .cargo/credentials, .cargo/credentials.toml,
           ~/.npmrc, ~/.m2/settings.xml]
  unmasked: [.env.example, .env.sample, .env.template, .env.dist, .env.*.example]
  # What a shell, an editor or an agent on the host would act on. A repository's hooks and configuration need no entry.
  protected: [.bashrc, .bash_aliases, .bash_login, .bash_logout, .bash_profile, .profile, .zlogin, .zprofile, .zshenv, .zshrc,
              .config/fish, .envrc, .ssh, .config/autostart, .config/systemd, .gitconfig, .config/git, .husky,
              .vscode, .idea, .zed, .devcontainer, .vimrc, .exrc, .nvim.lua,
              .claude, .codex, .cursor, .gemini, .mcp.json]
