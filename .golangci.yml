version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - nilnesserr
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (io.ReadCloser).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test:
        begin: false

  exclusions:
    rules:
      # A Reader returns io.EOF itself, and a wrapped one is an error like any other.
      - linters: [errorlint]
        source: '[!=]= io\.EOF'

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/keel/keel]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
