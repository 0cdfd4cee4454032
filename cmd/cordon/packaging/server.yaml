# The configuration of cordon.service, on top of config.yaml. Restart the service after a change.
# Name this file to reach the server's tokens, approvals and log:
#
#   sudo cordon token create --config /etc/cordon/server.yaml --name ann --ttl 30d
version: 1
profile: workspace
state_dir: /var/lib/cordon

security:
  # The first is the workspace. Any other must be writable for the user cordon,
  # and named by ReadWritePaths= in `systemctl edit cordon`.
  whitelisted_directories: [/var/lib/cordon-workspace]
  # What happens outside those: strict (refuse), approval (ask a person) or auto (grant).
  # directory_mode: approval

limits:
  # A shared server runs nothing without limits. On cgroup v1 the service gets no group, and needs best_effort.
  enforce: required
  # memory: 2G
  # max_sessions: 256

# For clients on other hosts. The address is in the unit's ExecStart.
# server:
#   tls_cert: /etc/cordon/cert.pem
#   tls_key: /etc/cordon/key.pem
#   allowed_hosts: [cordon.example.com]

# How many rotated logs stay. By default all do.
# audit:
#   keep: 20
