package keel

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
)

// An Override changes settings for one call. Zero leaves a setting as it is.
// Calls that hooks make do not inherit it.
type Override struct {
	// MaxAttempts replaces Retry.MaxAttempts, and can lower Hedge.MaxAttempts.
	// It may be Unlimited.
	MaxAttempts int

	// Each replaces that limit, and Patient where it stands in, in every Timeout
	// of the chain that sets it. Unlimited turns it off.
	Total, Headers, Idle time.Duration
}

// WithOverride returns a context whose calls use o, over any Override in ctx.
func WithOverride(ctx context.Context, o Override) context.Context {
	return call.Edit(ctx, func(s *call.Scope) {
		s.Override = call.Override{
			MaxAttempts: cmp.Or(o.MaxAttempts, s.Override.MaxAttempts),
			Total:       cmp.Or(o.Total, s.Override.Total),
			Headers:     cmp.Or(o.Headers, s.Override.Headers),
			Idle:        cmp.Or(o.Idle, s.Override.Idle),
		}
	})
}

// Attempt returns which attempt at its call req is, from 1, counting retries and
// hedges. Attempt(resp.Request) tells how many a call took.
func Attempt(req *http.Request) int {
	if req == nil {
		return 1
	}
	return call.ScopeOf(req.Context()).Attempt()
}

// amend changes what resp tells the layers above about its call.
func amend(resp *http.Response, change func(*call.Scope)) {
	resp.Request = resp.Request.WithContext(call.Edit(resp.Request.Context(), change))
}
