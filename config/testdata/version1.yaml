# Every key of format version 1. Files like this one are in use, so it must always
# load, and mean the same. Add to it; change nothing.
version: 1

x-quick: &quick {max_attempts: 2, delay: 50ms}

routes:
  "*":
    - standard
  "*.internal":
    - standard:
        retry: {<<: *quick, max_attempts: 3}
        breaker: {break_for: 2s}
        timeout: {patient: 1m}
  sdk:
    - for_sdk: {timeout: {idle: 1h}}
  api.example.com:
    - fallback: {statuses: [5xx], status: 200, content_type: application/json, body: "[]", writes: true}
    - use: audit
    - cache:
        name: pages
        max_bytes: 64 MiB
        max_entry_bytes: 500 kB
        ttl: 30s
        stale_if_error: 1h
        credential_headers: [X-Tenant]
    - timeout: {total: 1m}
    - resume: {patience: 10s}
    - retry:
        name: main
        max_attempts: 4
        delay: 200ms
        multiplier: 1.5
        max_delay: 5s
        max_elapsed: 20s
        statuses: [429, 502-504]
        budget: {ratio: 10%, per_second: 5}
        over_sdk: true
    - hedge:
        name: reads
        delay: 80ms
        max_attempts: 2
        statuses: [503]
        budget: {ratio: 0.05, per_second: 1}
    - failover:
        name: regions
        endpoints: [https://api.example.com, https://eu.example.com]
        avoid_for: 3s
        statuses: [5xx]
    - rate_limit: {name: quota, per_second: 600/min, burst: 20, max_wait: 2s, follow_server: true}
    - bulkhead: {name: pool, limit: 50, queue: 100, max_wait: 1s, adaptive: true}
    - breaker:
        name: circuit
        consecutive_failures: 4
        failure_ratio: 25%
        min_calls: 10
        window: 1m
        break_for: 3s
        probes: 2
        slow_call: 2s
        hold: 1s
        statuses: [500, 503]
    - timeout: {headers: 2s, idle: 10s, patient: 1m}
    - chaos:
        name: drill
        enabled: false
        rate: 5%
        seed: 7
        fault: [refuse, reset, status: 503, error: boom, latency: 200ms, cut: 1 KiB, stall: 0]
  batch.example.com:8443:
    - retry: {max_attempts: unlimited, backoff: 1s, budget: off}
    - hedge: {budget: {off: true}}
    - rate_limit: {per_second: 100/s, max_wait: no_wait, local_per_second: 5/s}
  plain.example.com: []
  shared.example.com:
    - cache: {store: main}
    - rate_limit: {per_second: 10, store: main}
    - standard: {breaker: {store: spare}}
