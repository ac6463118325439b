version: 1
routes:
  "*":
    - standard
  api.example.com:
    - retry: {max_attempts: 3, delay: 200ms}
    - breaker: {consecutive_failures: 4, break_for: 3s}
    - timeout: {headers: 2s}
