// Package call is the record of one call, which the layers of a chain share.
//
// Adjacent layers hand a Call down by value, so a healthy call pays for at most
// one context, one timer, one request copy and one body wrapper, however many
// layers it passes. Where a foreign RoundTripper comes next, all that is pending
// is put into effect, and the layer after it begins anew from the context.
package call

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/keel/keel/internal/mono"
)

// A Call is a request on its way down a chain.
type Call struct {
	Req   *http.Request
	Scope *Scope // shared, so never changed in place

	// A total timeout that is not yet part of Req's context. It waits here so
	// that it can share the context and timer of a timeout further down.
	deadline mono.Instant
	owner    Timekeeper

	Above Above
}

// Above is what the layers above have settled about the request.
type Above struct {
	Retries    bool // a Retry will deal with a failure
	Idempotent bool // it is safe to send again, whatever its method
}

// Begin starts the record for a request that comes from outside the chain.
func Begin(req *http.Request) Call {
	c := Call{Req: req, Scope: ScopeOf(req.Context())}
	if c.Scope.inHook {
		return c.With(Scope{})
	}
	return c
}

// With returns c for a shallow copy of its request that carries scope.
func (c Call) With(scope Scope) Call { return c.Under(c.Req.Context(), scope) }

// Under is With, on ctx in place of the request's context.
func (c Call) Under(ctx context.Context, scope Scope) Call {
	c.Scope = &scope
	c.Req = c.Req.WithContext(context.WithValue(ctx, scopeKey{}, c.Scope))
	return c
}

// Within returns c with at most d left to run, to the end of its body.
func (c Call) Within(d time.Duration, owner Timekeeper) Call {
	if deadline := mono.Now().Add(d); c.owner == nil || deadline < c.deadline {
		c.deadline, c.owner = deadline, owner
	}
	return c
}

// Pending reports whether the call has a deadline that Req's context does not
// show yet. Watch puts it into effect.
func (c Call) Pending() bool { return c.owner != nil }

// HasDeadline reports whether the call must end by some time.
func (c Call) HasDeadline() bool {
	_, ok := c.Req.Context().Deadline()
	return ok || c.owner != nil || c.Scope.Horizon != nil
}

// Left returns the time to the call's deadline, or Forever.
func (c Call) Left() time.Duration {
	left := Forever
	if deadline, ok := c.Req.Context().Deadline(); ok {
		left = time.Until(deadline)
	}
	if c.Scope != nil && c.Scope.Horizon != nil {
		if horizon, ok := c.Scope.Horizon(); ok {
			left = min(left, time.Until(horizon))
		}
	}
	if c.owner != nil {
		left = min(left, c.deadline.Sub(mono.Now()))
	}
	return left
}

// Ended reports whether the caller has cancelled the call or its deadline has
// passed. The context alone does not tell: http.Client.Timeout runs a second
// timer, which can win the race.
func (c Call) Ended() bool {
	select {
	case <-c.Req.Cancel: //nolint:staticcheck // http.Client.Timeout still uses it
		return true
	default:
		return c.Req.Context().Err() != nil || c.Left() <= 0
	}
}

// Cancelled reports whether the call has ended for a reason other than time.
func (c Call) Cancelled() bool {
	if ctx := c.Req.Context(); ctx.Err() != nil {
		return !timedOut(ctx)
	}
	return c.Ended() && c.Left() > 0
}

// timedOut looks at the cause too: a context derived from a Lifetime that has
// expired can say Canceled.
func timedOut(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}

// Err returns why a call that has ended did so. It reports a timeout to its
// owner, so a layer asks once, for the error that it is about to return.
func (c Call) Err() error {
	ctx := c.Req.Context()
	switch err := ctx.Err(); {
	case err != nil:
		if timedOut(ctx) {
			err = context.DeadlineExceeded
		}
		if cause := context.Cause(ctx); !errors.Is(cause, err) {
			return fmt.Errorf("%w: %w", err, cause)
		}
		return err
	case c.owner != nil && mono.Now() >= c.deadline:
		return c.owner.Expired(c, Total, nil)
	case c.Left() <= 0:
		return context.DeadlineExceeded
	default:
		return context.Canceled
	}
}

// Forever is a wait with no limit of its own.
const Forever = time.Duration(mono.Never)

// Wait blocks until signal yields, d passes or the call ends, and returns Err in
// the last case. A nil signal never yields.
func (c Call) Wait(signal <-chan struct{}, d time.Duration) (signalled bool, err error) {
	until := mono.Now().Add(d)
	timer := time.NewTimer(min(d, c.Left()))
	defer timer.Stop()
	for {
		select {
		case <-signal:
			signalled = true
		case <-timer.C:
		case <-c.Req.Context().Done():
		case <-c.Req.Cancel: //nolint:staticcheck // as in Ended
		}
		if c.Ended() {
			return signalled, c.Err()
		}
		if d = until.Sub(mono.Now()); signalled || d <= 0 {
			return signalled, nil
		}
		timer.Reset(min(d, c.Left())) // the horizon has moved
	}
}

// Explain returns the error of a hook, or the total timeout if that is what ended it.
func (c Call) Explain(hookErr error) error {
	if c.Pending() && mono.Now() >= c.deadline && errors.Is(hookErr, context.DeadlineExceeded) {
		return c.Err()
	}
	return hookErr
}

// HookRequest returns the request for a user's hook that does not block. See ForHook.
func (c Call) HookRequest() *http.Request {
	if c.Scope == &emptyScope {
		return c.Req
	}
	return c.Req.WithContext(ForHook(c.Req.Context()))
}

// HookContext returns the context for a user's hook that may block. It ends
// when the call does. See ForHook.
func (c Call) HookContext() (context.Context, context.CancelFunc) {
	ctx := ForHook(c.Req.Context())
	if c.owner == nil {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, c.deadline.Time())
}
