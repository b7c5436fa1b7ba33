version: "2"

run:
  tests: true
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Flush and Print
    rules:
      # CLUSTER SHARDS, its successor, is missing from Redis 6.2.
      - linters: [staticcheck]
        text: ClusterSlots is deprecated

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/redbaton/redbaton

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
