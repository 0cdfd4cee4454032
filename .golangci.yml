version: "2"

run:
  build-tags: [vm, clients, install, soak]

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
          files: ["**/policy/**"]
          deny:
            - pkg: github.com/cordon/cordon/sandbox
        sandbox:
          files: ["**/sandbox/*.go", "**/sandbox/internal/**", "**/sandbox/audit/**"]
          deny:
            - pkg: github.com/cordon/cordon/policy
            - pkg: github.com/cordon/cordon/vet
        doors:
          files: ["**/cmd/cordon/**"]
          deny:
            - pkg: os/exec
              desc: commands start through the supervisor only
            - pkg: github.com/cordon/cordon/sandbox$
              desc: commands start through the supervisor only
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
