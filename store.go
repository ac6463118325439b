package keel

import (
	"context"
	"time"
)

// The kinds of event that a RateLimit or Breaker with a Store reports.
const (
	// StoreFailed has the reason "unavailable", with Err, when a policy starts to go
	// by its own state, and "wiped" when it finds that the Store has lost its data.
	StoreFailed Kind = "store_failed"

	// StoreRecovered follows "unavailable" when sharing resumes.
	StoreRecovered Kind = "store_recovered"
)

// A RateStore lets the RateLimits of several processes, the members of a fleet,
// act as one. Package keelredis has one. It must be safe for concurrent use.
//
// Calls wait for TakeTokens, so a store that is in trouble should fail at once. An
// error fails no call. Keys are digests in hex; a policy's name is any text.
type RateStore interface {
	// TakeTokens takes tokens from a bucket, atomically. A new bucket is full.
	TakeTokens(ctx context.Context, claim TokenClaim) (TokenGrant, error)

	// ReturnTokens puts back the last n tokens of a grant, unless there has been
	// another grant since.
	ReturnTokens(ctx context.Context, claim TokenClaim, grant TokenGrant, n int) error

	// ExchangePauses lengthens the pauses of the named policy to at least those
	// given, by key, and returns the time left of all that have not ended.
	ExchangePauses(ctx context.Context, policy string, pauses map[string]time.Duration) (map[string]time.Duration, error)
}

// A TokenClaim asks for tokens from the bucket that Policy and Key name.
type TokenClaim struct {
	Policy, Key, Member string

	PerSecond float64
	Burst     int

	// Count is how many tokens are wanted. Up to Ahead of them may be ones that the
	// bucket has yet to earn, if it will have earned them Within that time.
	Count, Ahead int
	Within       time.Duration
}

// A TokenGrant answers a TokenClaim.
type TokenGrant struct {
	Count   int     // tokens taken
	Balance float64 // tokens left; below zero while some are promised ahead
	Members int     // that have claimed from the bucket in the last 30 seconds
	Known   bool    // this member was among them already
	Receipt string  // for ReturnTokens
}

// A BreakerStore lets the Breakers of several processes, the members of a fleet,
// tell one another of outages and orders. Package keelredis has one. It must be
// safe for concurrent use.
type BreakerStore interface {
	// ExchangeCircuits takes in one member's report, atomically, and returns how
	// the fleet stands. No call waits for it.
	ExchangeCircuits(ctx context.Context, report CircuitReport) (CircuitView, error)
}

// A CircuitReport is what a member has to tell. Its keys are digests in hex.
type CircuitReport struct {
	Policy, Member string

	// Version is that of the last view that the member saw.
	Version string

	// Votes says for how much longer the member holds each key to be down. Zero
	// withdraws a vote. New votes count only if Version is current, and Orders
	// changes nothing: the member may not have heard of a reset.
	Votes map[string]time.Duration

	// Orders replace earlier ones for the same key. The key "" stands for all keys.
	// A reset clears votes, and is kept for a day, or for as long as it is an
	// exception to an isolation of all keys. An isolation is kept until replaced.
	Orders map[string]CircuitOrder
}

// A CircuitOrder is a call of Breaker.Isolate or Breaker.Reset.
type CircuitOrder struct {
	Isolate bool
	At      time.Time // by the store's clock, in whole microseconds
}

// A CircuitView is how a fleet stands.
type CircuitView struct {
	Now time.Time // by the store's clock

	// Epoch changes if the store loses its data, or has had no report for a minute.
	Epoch string

	// Outages has the keys for which two or more members have votes.
	Outages map[string]Outage

	// Version changes whenever the orders do. Orders has all of them, unless the
	// report had none and had this Version; then it is nil.
	Version string
	Orders  map[string]CircuitOrder
}

// An Outage is a time in which a key has votes from two or more members.
type Outage struct {
	Began time.Time // by the store's clock
	Ends  time.Time // unless votes are renewed
}
