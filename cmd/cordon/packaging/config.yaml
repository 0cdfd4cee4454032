# Cordon's configuration for every user of this host, and for cordon.service.
# `cordon config show` prints each key with its value and origin.
#
# A user's own file, variables and flags go on top of this one. The service's
# own settings are in server.yaml. Do not set state_dir here: every user's log
# would then go to one directory, and whoever cannot write there could run nothing.
version: 1

# workspace, readonly, strict or ci
# profile: workspace

# Never run, never approved, and hidden from scripts too.
# commands:
#   blocked: [terraform]

# More directories for commands to read, such as a toolchain.
# filesystem:
#   read_only: [/opt/sdk]

# For each command. Naming one makes a cgroup a requirement.
# limits:
#   memory: 2G
#   pids: 1024
#   cpus: 2
