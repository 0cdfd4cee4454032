# What every profile starts from.
version: 1

server:
  name: cordon
  log_level: info
  spare_sandboxes: 4

security:
  directory_mode: approval
  session_timeout: 1h
  allow_command_separators: true
  client_approval: true

commands:
  unlisted: allow

filesystem:
  workspace: writable
  # Entries that this host lacks are left out.
  system:
    - /usr
    - /bin
    - /sbin
    - /lib
    - /lib32
    - /lib64
    - /nix/store
    - /sys/devices/system/cpu
    - /sys/kernel/mm/transparent_hugepage
    # What is installed, for dpkg-query and man -k.
    - /var/cache/man
    - /var/lib/dpkg
    # /etc holds secrets, so only what programs need in order to start.
    - /etc/R
    - /etc/alternatives
    - /etc/ca-certificates
    - /etc/chromium.d
    - /etc/crypto-policies
    - /etc/debian_version
    - /etc/dpkg/origins
    - /etc/fonts
    - /etc/gdb
    - /etc/groff
    - /etc/inputrc
    - /etc/java
    - /etc/java-*
    - /etc/ld.so.cache
    - /etc/ld.so.conf
    - /etc/ld.so.conf.d
    - /etc/locale.alias
    - /etc/localtime
    - /etc/lsb-release
    - /etc/man_db.conf
    - /etc/manpath.config
    - /etc/maven/logging
    - /etc/maven/m2.conf
    - /etc/maven/toolchains.xml
    - /etc/mime.types
    - /etc/mono
    - /etc/os-release
    - /etc/perl
    - /etc/pki/ca-trust
    - /etc/pki/java
    - /etc/pki/tls/cert.pem
    - /etc/pki/tls/certs
    - /etc/pki/tls/openssl.cnf
    - /etc/protocols
    - /etc/python3*
    - /etc/redhat-release
    - /etc/services
    - /etc/shells
    - /etc/ssl/certs
    - /etc/ssl/openssl.cnf
    - /etc/terminfo
    - /etc/texmf
    - /etc/timezone
    - /etc/vim
    - /etc/vimrc
    - /etc/xml
  # Programs and packages, never a directory that also holds a registry login.
  toolchains:
    - ~/.asdf
    - ~/.bun/bin
    - ~/.cargo/bin
    - ~/.cargo/env
    - ~/.cargo/registry/cache/*
    - ~/.cargo/registry/index/*
    - ~/.deno/bin
    - ~/.elan
    - ~/.ghcup
    - ~/.goenv
    - ~/.jenv
    - ~/.local/bin
    - ~/.local/lib/python3*
    - ~/.local/pipx/shared
    - ~/.local/pipx/venvs
    - ~/.local/share/fnm
    - ~/.local/share/mise
    - ~/.local/share/pipx/shared
    - ~/.local/share/pipx/venvs
    - ~/.local/share/uv/python
    - ~/.local/share/uv/tools
    - ~/.m2/repository
    - ~/.nix-profile
    - ~/.nodenv
    - ~/.npm-global/bin
    - ~/.npm-global/lib
    - ~/.nvm
    - ~/.plenv
    - ~/.pyenv
    - ~/.rbenv
    - ~/.rustup
    - ~/.sdkman/candidates
    - ~/.tool-versions
    - ~/.volta
    - ~/go/bin
    - ~/go/pkg/mod
    - ~/sdk
    - $CARGO_HOME/bin
    - $GOBIN
    - $GOMODCACHE
    - $GOPATH/bin
    - $GOPATH/pkg/mod
    - $GOROOT
    - $JAVA_HOME
    - $NVM_DIR
    - $PYENV_ROOT
    - $RUSTUP_HOME
    - $VIRTUAL_ENV
    # The certificate authorities that the user trusts besides the system's.
    - $CURL_CA_BUNDLE
    - $GIT_SSL_CAINFO
    - $NODE_EXTRA_CA_CERTS
    - $PIP_CERT
    - $REQUESTS_CA_BUNDLE
    - $SSL_CERT_FILE

environment:
  # A variable whose value holds a URL with a login is left out.
  inherit:
    - PATH
    - LANG
    - LANGUAGE
    - LC_*
    - TZ
    - TERM
    - COLORTERM
    - NO_COLOR
    - EDITOR
    - VISUAL
    - PAGER
    - LESS
    - GIT_AUTHOR_NAME
    - GIT_AUTHOR_EMAIL
    - GIT_COMMITTER_NAME
    - GIT_COMMITTER_EMAIL
    - CC
    - CFLAGS
    - CGO_ENABLED
    - CPPFLAGS
    - CURL_CA_BUNDLE
    - CXX
    - CXXFLAGS
    - GIT_SSL_CAINFO
    - GOFLAGS
    - GOMODCACHE
    - GONOSUMDB
    - GOPROXY
    - GOROOT
    - GOSUMDB
    - GOTOOLCHAIN
    - JAVA_HOME
    - LDFLAGS
    - NODE_ENV
    - NODE_EXTRA_CA_CERTS
    - NVM_DIR
    - PIP_CERT
    - PKG_CONFIG_PATH
    - PYENV_ROOT
    - PYENV_VERSION
    - PYTHONDONTWRITEBYTECODE
    - PYTHONUNBUFFERED
    - REQUESTS_CA_BUNDLE
    - RUSTFLAGS
    - RUSTUP_HOME
    - RUSTUP_TOOLCHAIN
    - RUST_BACKTRACE
    - SOURCE_DATE_EPOCH
    - SSL_CERT_DIR
    - SSL_CERT_FILE
    - VIRTUAL_ENV

limits:
  enforce: best_effort
  memory: 50%
  pids: 4096
  tmp_size: 25%
  call_timeout: 50s
  max_timeout: 1h
  max_sessions: 256
  max_jobs: 64
  max_background_jobs: 16

network:
  max_connections: 256
  idle_timeout: 10m

stage:
  max_size: 4G
  expiry: 7d
  apply: ask

output:
  max_size: 32K
  spool_size: 64M
  format: text

vet:
  review: ask

audit:
  enabled: true
  max_size: 100M
