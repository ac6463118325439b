// Package httptestutil tests HTTP clients against servers that misbehave.
//
// It has four parts:
//
//   - [Server] plays a script of faults to a real [net/http.Transport], on
//     loopback or in memory, and records what arrives.
//   - [Storm] rehearses minutes of heavy traffic against a troubled [Origin] in
//     virtual time, and reports what the callers and the origin went through.
//   - [Recorder] collects the events of a chain.
//   - [CheckPolicy] checks that a policy keeps the contract of a RoundTripper.
package httptestutil
