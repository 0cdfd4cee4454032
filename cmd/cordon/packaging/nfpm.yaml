# Read in the tree that ./dist lays out, which also sets the variables.
name: cordon
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: admin
priority: optional
description: |-
  Sandboxing command executor for AI agents and CI jobs
  Cordon vets each shell command, checks it against a policy, runs it in a
  sandbox and keeps an audit log. It is a command line and an MCP server.

overrides:
  deb:
    depends: [bash, passwd, "libc6 (>= ${GLIBC})", "libseccomp2 (>= 2.5)"]
    suggests: [dbus-user-session]
  rpm:
    depends: [bash, /usr/sbin/useradd, "glibc >= ${GLIBC}", "libseccomp.so.2()(64bit)"]

# Otherwise the name of whoever's machine built it.
rpm:
  buildhost: localhost

scripts:
  postinstall: usr/share/cordon/postinstall
  preremove: usr/share/cordon/preremove
  postremove: usr/share/cordon/postremove

contents:
  - {src: usr/bin/cordon, dst: /usr/bin/cordon}
  - {src: usr/lib/systemd/system/cordon.service, dst: /usr/lib/systemd/system/cordon.service}
  - {dst: /etc/cordon, type: dir}
  - {src: etc/cordon/config.yaml, dst: /etc/cordon/config.yaml, type: config|noreplace}
  - {src: etc/cordon/server.yaml, dst: /etc/cordon/server.yaml, type: config|noreplace}
  - {dst: /usr/share/cordon, type: dir}
  - {src: usr/share/cordon/apparmor, dst: /usr/share/cordon/apparmor, type: tree}
  - {src: usr/share/doc/cordon, dst: /usr/share/doc/cordon, type: tree}
  - {src: usr/share/man/man1/*.1.gz, dst: /usr/share/man/man1/}
  - {src: usr/share/bash-completion/completions/cordon, dst: /usr/share/bash-completion/completions/cordon}
  - {src: usr/share/fish/vendor_completions.d/cordon.fish, dst: /usr/share/fish/vendor_completions.d/cordon.fish}
  - {src: usr/share/zsh/site-functions/_cordon, dst: /usr/share/zsh/vendor-completions/_cordon, packager: deb}
  - {src: usr/share/zsh/site-functions/_cordon, dst: /usr/share/zsh/site-functions/_cordon, packager: rpm}
