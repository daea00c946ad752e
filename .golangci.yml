version: "2"

run:
  allow-parallel-runners: true
  build-tags: [interop, long, release, slow, torture]

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - nilnesserr
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: protocol and migrations at the bottom; store, fanout
    # and clientsdk on protocol alone; internal on those; relay on internal; cmd and integration on top.
    # internal/pgconfig is below them all, for the two that connect to Postgres.
    # internal/memory is below fanout, which shares its budget with the transports.
    depguard:
      rules:
        base:
          files: ["${base-path}/protocol/**", "${base-path}/internal/pgconfig/**", "!$test"]
          deny:
            - pkg: github.com/gapless-relay/gapless
              desc: protocol and pgconfig import nothing else of ours
        migrations:
          list-mode: lax
          files: ["${base-path}/migrations/**", "!$test"]
          allow:
            - github.com/gapless-relay/gapless/internal/notify
            - github.com/gapless-relay/gapless/internal/pgconfig
          deny:
            - pkg: github.com/gapless-relay/gapless
              desc: migrations imports only notify and pgconfig
        on-protocol:
          list-mode: lax
          files: ["${base-path}/store/**", "${base-path}/fanout/**", "${base-path}/clientsdk/**", "${base-path}/internal/memory/**", "!$test"]
          allow:
            - github.com/gapless-relay/gapless/protocol
            - github.com/gapless-relay/gapless/internal/erasure
            - github.com/gapless-relay/gapless/internal/eventdata
            - github.com/gapless-relay/gapless/internal/pageorder
            - github.com/gapless-relay/gapless/internal/notify
            - github.com/gapless-relay/gapless/internal/setting
            - github.com/gapless-relay/gapless/internal/inquiry
            - github.com/gapless-relay/gapless/internal/lease
            - github.com/gapless-relay/gapless/internal/presence
            - github.com/gapless-relay/gapless/internal/removal
            - github.com/gapless-relay/gapless/internal/consumeradmin
            - github.com/gapless-relay/gapless/internal/pgconfig
            - github.com/gapless-relay/gapless/internal/pgpool
            - github.com/gapless-relay/gapless/internal/revocation
            - github.com/gapless-relay/gapless/internal/memory
          deny:
            - pkg: github.com/gapless-relay/gapless
              desc: these import only protocol and small helpers, store also what connects to Postgres, and fanout also memory
        leaves:
          files: ["${base-path}/internal/metrics/**", "${base-path}/internal/notify/**", "${base-path}/internal/setting/**", "!$test"]
          deny:
            - { pkg: github.com/gapless-relay/gapless, desc: these import nothing else of ours }
        transports:
          files: ["${base-path}/internal/ws/**", "${base-path}/internal/httpapi/**", "!$test"]
          deny:
            - { pkg: github.com/gapless-relay/gapless/internal/ws, desc: what transports share belongs in transport or session }
            - { pkg: github.com/gapless-relay/gapless/internal/httpapi, desc: what transports share belongs in transport or session }
        nothing-global:
          files: ["!${base-path}/cmd/**", "!${base-path}/integration/**", "!$test"]
          deny:
            - { pkg: net/http/pprof, desc: importing it adds routes to an embedding program's default mux }
        no-io:
          files: ["${base-path}/protocol/**", "${base-path}/fanout/**", "!$test"]
          deny:
            - { pkg: database/sql, desc: SQL belongs in store }
            - { pkg: github.com/jackc/pgx, desc: SQL belongs in store }
            - { pkg: github.com/gapless-relay/gapless/internal/pgconfig, desc: SQL belongs in store }
            - { pkg: net/http, desc: sockets belong in the transports }
            - { pkg: github.com/coder/websocket, desc: sockets belong in the transports }
        product:
          files: ["!${base-path}/integration/**", "!${base-path}/internal/pgtest/**", "!$test"]
          deny:
            - { pkg: github.com/gapless-relay/gapless/integration, desc: only tests import test helpers }
            - { pkg: github.com/gapless-relay/gapless/internal/pgtest, desc: only tests import test helpers }
            - { pkg: github.com/testcontainers, desc: tests get Postgres from internal/pgtest }
  exclusions:
    presets:
      - std-error-handling
    rules:
      - { linters: [errcheck], path: examples/embed/main\.go, source: go live\.Run } # only a second call fails

formatters:
  enable:
    - gofmt
