# Cordon's configuration. `cordon config show` prints every key with its value and origin.
version: 1

# workspace, readonly, strict or ci
profile: workspace

security:
  # With none, commands work in the current directory, or the one given by --workspace.
  # whitelisted_directories: [~/projects]
  # What happens outside those: strict (refuse), approval (ask a person) or auto (grant).
  # directory_mode: approval

commands:
  # Never run, never approved, and hidden from scripts too.
  # blocked: [sudo, terraform]
  # The answer to a program that is in none of read, write and system: allow, ask or deny.
  # unlisted: allow

filesystem:
  # More directories for commands to read, such as a toolchain.
  # read_only: [/opt/sdk]
  # More names that commands cannot read, or cannot change, at any depth.
  # masked: ['*.pem']
  # protected: [Makefile]

network:
  # What commands may connect to. With none, they have no network.
  # allow: [registry.npmjs.org, '*.github.com', 'github.com:22']

stage:
  # Keep what commands write from the real files, until `cordon changes apply`.
  # enabled: true

environment:
  # More variables to pass on. A name may end in *.
  # allow: [MYAPP_*]

limits:
  # For each command. Naming one makes a cgroup a requirement.
  # memory: 2G
  # pids: 1024
  # cpus: 2
  # timeout: 10m
