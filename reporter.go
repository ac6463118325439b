package keel

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

type observerKey struct{}

// WithObserver returns a context whose calls also tell their events to o, from
// every policy that they pass. Calls that hooks make do not inherit it.
func WithObserver(ctx context.Context, o Observer) context.Context {
	if o == nil {
		return ctx
	}
	ctx = context.WithValue(ctx, observerKey{}, contextObserver(ctx).and(o))
	return call.Edit(ctx, func(s *call.Scope) { s.Observed = true })
}

func contextObserver(ctx context.Context) Observer {
	if !call.ScopeOf(ctx).Observed {
		return nil
	}
	o, _ := ctx.Value(observerKey{}).(Observer)
	return o
}

// A Reporter sends a policy's events to the observers of its chain and of the
// call. Only those who write a Policy need one.
type Reporter struct {
	audience
	policy, name string
}

// An audience is what a chain tells each policy that it builds.
type audience struct {
	observer Observer
	route    string
}

// NewReporter returns the Reporter for a policy whose Wrap was given next.
// policy and name go in each Event.
func NewReporter(next http.RoundTripper, policy, name string) Reporter {
	return Reporter{audience: audienceOf(next), policy: policy, name: name}
}

// Listening reports whether anyone would hear an event about a call with ctx.
func (r *Reporter) Listening(ctx context.Context) bool {
	return r.observer != nil || call.ScopeOf(ctx).Observed
}

// Report fills in what the Reporter and req tell, and sends e. req is nil for an
// event that belongs to no call.
func (r *Reporter) Report(req *http.Request, e Event) {
	ctx := context.Background()
	if req != nil {
		ctx = req.Context()
	}
	r.tell(ctx, req, r.observer, contextObserver(ctx), &e)
}

func (r *Reporter) tell(ctx context.Context, req *http.Request, chain, story Observer, e *Event) {
	if chain == nil && story == nil {
		return
	}
	e.Route, e.Policy, e.Name = r.route, r.policy, r.name
	if req != nil {
		e.Origin = table.Origin(req.URL).String()
		e.Key = cmp.Or(e.Key, e.Origin)
		e.Method = cmp.Or(req.Method, http.MethodGet)
		e.Attempt = cmp.Or(e.Attempt, Attempt(req))
	}
	if e.Err != nil {
		e.Err = withoutURL(e.Err)
	}
	ctx = call.ForHook(ctx)
	if chain != nil {
		chain(ctx, *e)
	}
	if story != nil {
		story(ctx, *e)
	}
}

// withoutURL returns err fit for an event: an http.Client below us, under
// WrapDoer or in a hook, quotes the whole URL in its errors.
func withoutURL(err error) error {
	if _, ours := err.(*Error); ours { //nolint:errorlint // its own text is already clean
		return err
	}
	return neterr.WithoutURL(err)
}

// hears is Listening for a layer that has the record at hand.
func (r *Reporter) hears(c call.Call) bool { return r.observer != nil || c.Scope.Observed }

// reportOutcome sends e with the status or error of an attempt.
func (r *Reporter) reportOutcome(c call.Call, resp *http.Response, err error, e Event) {
	if r.hears(c) {
		e.Status, e.Err = statusOf(resp), err
		call.Guard(resp, func() { r.Report(c.Req, e) })
	}
}

// reportWait tells that c was held for a while, if it was. err is what it failed with.
func (r *Reporter) reportWait(c call.Call, key string, waited time.Duration, err error) {
	if waited > 0 {
		r.reportOutcome(c, nil, err, Event{Kind: Waited, Key: key, Duration: waited})
	}
}

// refuse ends a call that a policy will not pass on.
func (r *Reporter) refuse(c call.Call, reason string, refusal *Error) error {
	if c.Ended() {
		return r.interrupted(c, c.Err(), refusal)
	}
	upload.Close(c.Req)
	if r.hears(c) {
		r.Report(c.Req, Event{Kind: Refused, Level: slog.LevelWarn, Reason: reason, Key: refusal.Key, Duration: refusal.RetryAfter, Err: refusal})
	}
	return refusal
}

// interrupted ends a call that its caller gave up while a policy held it. ended
// is why, and holding is the refusal that it would have met.
func (r *Reporter) interrupted(c call.Call, ended error, holding *Error) error {
	upload.Close(c.Req)
	return afterAttempts(ended, r.policy, holding.Key, 0, holding)
}

func statusOf(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return resp.StatusCode
}
