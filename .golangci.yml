version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    revive:
      rules:
        - name: exported
          arguments:
            - disable-stuttering-check
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
