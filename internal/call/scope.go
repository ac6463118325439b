package call

import (
	"context"
	"sync/atomic"
	"time"
)

// A Scope is the part of the record that travels in the request's context,
// where foreign layers pass it on and the response shows it.
type Scope struct {
	Override Override
	Observed bool // the context holds an observer

	Retries int  // that came before this attempt
	Hedges  int  // that came before this attempt, or are this attempt
	Racer   int  // place in a race of hedges; 0 for the original
	NoHold  bool // the caller has somewhere else to go: an open circuit must refuse at once
	Spent   bool // on a response's request: a Retry has tried all that it will

	// Retried is set for each attempt in a race, and raised by a Retry below that retries it.
	Retried *atomic.Bool

	// Horizon, if set, tells until when anyone will wait for a call that several
	// callers share. It can move to later, which a context's deadline must not.
	Horizon func() (time.Time, bool)

	inHook bool
}

// Override mirrors keel.Override.
type Override struct {
	MaxAttempts          int
	Total, Headers, Idle time.Duration
}

type scopeKey struct{}

var emptyScope Scope

// Attempt returns the number of this attempt, from 1.
func (s *Scope) Attempt() int { return 1 + s.Retries + s.Hedges }

// MayQueue reports whether a policy may make the attempt wait its turn. A hedge
// is spare work, which must not lengthen a queue.
func (s *Scope) MayQueue() bool { return s.Racer == 0 }

// ScopeOf returns ctx's scope, which must not be changed.
func ScopeOf(ctx context.Context) *Scope {
	if scope, ok := ctx.Value(scopeKey{}).(*Scope); ok {
		return scope
	}
	return &emptyScope
}

// Edit returns ctx with a changed copy of its scope.
func Edit(ctx context.Context, change func(*Scope)) context.Context {
	var scope Scope
	if current := ScopeOf(ctx); !current.inHook {
		scope = *current
	}
	change(&scope)
	return context.WithValue(ctx, scopeKey{}, &scope)
}

// ForHook returns ctx as a user's hook gets it. The hook can read the attempt's
// number, but a call that it makes inherits nothing from this one.
func ForHook(ctx context.Context) context.Context {
	current := ScopeOf(ctx)
	if current == &emptyScope || current.inHook {
		return ctx
	}
	return context.WithValue(ctx, scopeKey{}, &Scope{Retries: current.Retries, Hedges: current.Hedges, inHook: true})
}

// A Scoped is a Lifetime that carries a Scope of its own, for an owner to embed.
type Scoped struct {
	Lifetime
	Scope Scope
}

// Value implements context.Context.
func (s *Scoped) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return &s.Scope
	}
	return s.Lifetime.Value(key)
}
