# Edit this file while the example runs. A change applies within 2 s.
version: 1
routes:
  "*":
    - standard
  search.test: # slow: raise the limit, and the refusals stop
    - bulkhead: {limit: 4, queue: 2}
    - timeout: {total: 5s}
  payments.test: # down: its circuit stays open across a reload
    - retry: {max_attempts: 2, delay: 50ms, statuses: [5xx]}
    - breaker: {consecutive_failures: 4, break_for: 30s}
    - timeout: {headers: 2s}
  catalog.test: # healthy: enable the chaos, and the retries absorb it
    - retry
    - rate_limit: {per_second: 600/min}
    - breaker
    - chaos: {enabled: false, rate: 20%, fault: [reset, status: 503]}
