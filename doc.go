// Package keel makes a [net/http.Client] resilient.
//
// Most programs need one line:
//
//	client := keel.NewClient()
//
// Each policy ([Retry], [Breaker], [Timeout], [Bulkhead], [RateLimit], [Hedge],
// [Fallback]) is an option struct that decorates a [net/http.RoundTripper]. A
// [Chain] stacks them, outermost first, and a [Registry] picks a chain by host.
// Packages cache, chaos, failover, reauth and resume hold further policies.
//
// # Policies
//
// A policy is used by pointer, and a field that is zero takes its default. The
// pointer owns the state: one *Breaker in two chains is one set of circuits.
// State is kept for each origin (scheme, host and port), for at most 12,000 of
// them besides those that are isolated or have a call in flight. Settings are
// checked, and frozen, when the chain is built.
//
// # Promises
//
//  1. A call ends when its body ends. Timeouts, bulkhead slots and breaker
//     outcomes cover the response body.
//  2. No side effect is repeated. Only what is safe is sent again, whatever a
//     predicate says.
//  3. The server's answer is kept. A status never becomes an error, and when
//     retries end the last response comes back readable.
//  4. An outage is never made worse. Retries and hedges are budgeted, and do not
//     multiply when stacked.
//  5. Everything is bounded, nothing leaks, and nothing needs closing.
//  6. Upgrades, streams, trailers, signed headers and redirects work as they do
//     without keel, within its time limits.
package keel
