version: 1
routes:
  api.example.com:
    - rate_limit: {name: payments, per_second: 100, store: redis, local_per_second: 2}
    - breaker: {name: payments, consecutive_failures: 5, store: redis}
