# What every profile starts from.
version: 1

server:
  name: cordon
  log_level: info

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
    # /etc holds secrets, so only what programs need in order to start.
    - /etc/alternatives
    - /etc/ca-certificates
    - /etc/crypto-policies
    - /etc/debian_version
    - /etc/fonts
    - /etc/inputrc
    - /etc/java
    - /etc/java-*
    - /etc/ld.so.cache
    - /etc/ld.so.conf
    - /etc/ld.so.conf.d
    - /etc/locale.alias
    - /etc/localtime
    - /etc/maven/logging
    - /etc/maven/m2.conf
    - /etc/mime.types
    - /etc/os-release
    - /etc/perl
    - /etc/pki/ca-trust
    - /etc/pki/java
    - /etc/pki/tls/cert.pem
    - /etc/pki/tls/certs
    - /etc/pki/tls/openssl.cnf
    - /etc/protocols
    - /etc/python3*
    - /etc/services
    - /etc/ssl/certs
    - /etc/ssl/openssl.cnf
    - /etc/terminfo
    - /etc/timezone
  # Programs and packages, never a folder that also holds a registry login.
  toolchains:
    - ~/.asdf
    - ~/.bun/bin
    - ~/.cargo/bin
    - ~/.cargo/registry
    - ~/.deno/bin
    - ~/.local/share/fnm
    - ~/.local/share/mise
    - ~/.local/share/uv/python
    - ~/.nvm
    - ~/.pyenv
    - ~/.rbenv
    - ~/.rustup
    - ~/.sdkman/candidates
    - ~/.volta
    - ~/go/bin
    - ~/go/pkg/mod
    - ~/sdk
    - $CARGO_HOME/bin
    - $GOMODCACHE
    - $GOPATH/pkg/mod
    - $GOROOT
    - $JAVA_HOME
    - $RUSTUP_HOME

environment:
  inherit:
    - PATH
    - LANG
    - LANGUAGE
    - LC_*
    - TZ
    - TERM
    - COLORTERM
    - NO_COLOR
    - GOFLAGS
    - GOMODCACHE
    - GOROOT
    - GOTOOLCHAIN
    - JAVA_HOME
    - NVM_DIR
    - PYENV_ROOT
    - PYENV_VERSION
    - RUSTUP_HOME
    - RUSTUP_TOOLCHAIN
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

output:
  max_size: 32K
  format: text

vet:
  review: ask

audit:
  enabled: true
  max_size: 100M
