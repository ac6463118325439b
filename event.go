package keel

import (
	"context"
	"log/slog"
	"time"
)

// A Kind says what an Event is about. Other packages define more.
type Kind string

// The kinds of event that this package reports. Each policy's page in the docs
// lists the reasons that go with them.
const (
	CallDone         Kind = "call_done"         // the chain returned: Status or Err, Attempt, Duration
	AttemptDone      Kind = "attempt_done"      // the base returned: Status or Err, Attempt, Duration
	RetryScheduled   Kind = "retry_scheduled"   // Attempt failed, and the next follows after Duration
	RetryDeclined    Kind = "retry_declined"    // Attempt failed, and is the last
	HedgeSent        Kind = "hedge_sent"        // Attempt joined the race after Duration
	HedgeDeclined    Kind = "hedge_declined"    // a hedge was due, and was not sent
	HedgeWon         Kind = "hedge_won"         // Attempt beat the original request
	CircuitChanged   Kind = "circuit_changed"   // From, To
	Refused          Kind = "refused"           // the call was not passed on; Duration is the wait advised
	Waited           Kind = "waited"            // the call was held for Duration; Err if it then failed
	SlotTaken        Kind = "slot_taken"        // InFlight, Limit
	SlotFreed        Kind = "slot_freed"        // InFlight, Limit
	LimitChanged     Kind = "limit_changed"     // an adaptive bulkhead's Limit; 0 for none
	QuotaPaused      Kind = "quota_paused"      // the server asked for no calls for Duration
	TimedOut         Kind = "timed_out"         // the limit that Reason names passed after Duration
	FallbackServed   Kind = "fallback_served"   // Respond was asked to stand in for Status or Err
	FallbackDeclined Kind = "fallback_declined" // a failed write was left as it is
)

// An Event is one thing that a policy decided. Fields that do not apply to its
// Kind are zero. It never holds a path, query, header, userinfo or body.
type Event struct {
	Kind   Kind
	Reason string     // why, in a word or two from a small fixed set: fit for a metric's label
	Level  slog.Level // Debug for what every healthy call does, Warn for trouble

	Route  string // the registry route, if any
	Policy string // such as "retry" or "breaker"; "chain" for CallDone and AttemptDone
	Name   string // the policy's Name
	Key    string // what the policy keeps its state under; Origin unless it has a KeyFunc
	Origin string // such as "https://api.example.com:443"
	Method string

	Attempt         int // from 1
	Status          int
	Err             error
	Duration        time.Duration
	From, To        State
	InFlight, Limit int
}

// An Observer hears events. It runs outside all locks, mostly on the goroutine of
// the call concerned, so it must be quick and safe for concurrent use.
type Observer func(context.Context, Event)

// and returns an Observer that calls o and then other. Either may be nil.
func (o Observer) and(other Observer) Observer {
	switch {
	case o == nil:
		return other
	case other == nil:
		return o
	}
	return func(ctx context.Context, e Event) {
		o(ctx, e)
		other(ctx, e)
	}
}

// Log returns an Observer that writes each event to logger at the event's Level,
// with its Kind as the message. A nil logger means slog.Default.
func Log(logger *slog.Logger) Observer {
	return func(ctx context.Context, e Event) {
		to := logger
		if to == nil {
			to = slog.Default()
		}
		if to.Enabled(ctx, e.Level) {
			to.LogAttrs(ctx, e.Level, "keel: "+string(e.Kind), e.attrs()...)
		}
	}
}

func (e *Event) attrs() []slog.Attr {
	attrs := make([]slog.Attr, 0, 12)
	add := func(applies bool, attr slog.Attr) {
		if applies {
			attrs = append(attrs, attr)
		}
	}
	add(e.Reason != "", slog.String("reason", e.Reason))
	add(e.Route != "", slog.String("route", e.Route))
	add(e.Policy != "", slog.String("policy", e.Policy))
	add(e.Name != "", slog.String("name", e.Name))
	add(e.Key != e.Origin, slog.String("key", e.Key))
	add(e.Origin != "", slog.String("origin", e.Origin))
	add(e.Method != "", slog.String("method", e.Method))
	add(e.Attempt != 0, slog.Int("attempt", e.Attempt))
	add(e.Status != 0, slog.Int("status", e.Status))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.From != e.To, slog.String("from", e.From.String()))
	add(e.From != e.To, slog.String("to", e.To.String()))
	add(e.InFlight != 0, slog.Int("in_flight", e.InFlight))
	add(e.Limit != 0, slog.Int("limit", e.Limit))
	add(e.Err != nil, slog.Any("error", e.Err))
	return attrs
}
