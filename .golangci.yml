version: "2"

run:
  build-tags: [chart, vm, clients, runners, agents, install, soak, tools, images, fidelity]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, unconvert, usetesting, wastedassign]
  settings:
    errcheck:
      check-type-assertions: true
    usetesting:
      context-background: false
      os-mkdir-temp: false
      os-setenv: false
    # Imports point one way.
    depguard:
      rules:
        pure:
          files: ["**/vet/**", "**/profiles/**"]
          deny:
            - pkg: github.com/cordon/cordon/policy
            - pkg: github.com/cordon/cordon/sandbox
        policy:
          files: ["**/policy/**", "!**/sandbox/**", "!**/cmd/**"]
          deny:
            - pkg: github.com/cordon/cordon/sandbox
        sandbox:
          files: ["**/sandbox/**", "!**/sandbox/supervisor/**"]
          deny:
            - pkg: github.com/cordon/cordon/policy
            - pkg: github.com/cordon/cordon/vet
            - pkg: github.com/cordon/cordon/sandbox/supervisor
        # These packages may import policy, vet and sandbox, but not the facade that is built on them.
        supervisor-internal:
          files: ["**/sandbox/supervisor/internal/**", "!$test"]
          deny:
            - pkg: github.com/cordon/cordon/sandbox/supervisor$
        front-ends:
          files: ["**/cmd/cordon/**"]
          deny:
            - pkg: os/exec
              desc: commands start through the supervisor only
            - pkg: github.com/cordon/cordon/sandbox$
              desc: commands start through the supervisor only
  exclusions:
    presets: [std-error-handling]
    rules:
      # Some names are exported only because cordon's own packages need them. They are deprecated for everyone else.
      - linters: [staticcheck]
        text: "(?s)SA1019:.*for\\s+cordon's\\s+own\\s+use"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
