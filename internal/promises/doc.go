// Package promises holds only tests. They draw random chains of every policy,
// with random faults and callers, and check what keel promises of any chain.
//
// The seed is fixed. For a longer run on other cases:
//
//	go test ./internal/promises -run AnyChain -rapid.seed=0 -rapid.checks=50000
package promises
