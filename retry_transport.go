package keel

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
)

// Retry sends a request again after a failure, if that is safe. When retries
// end, the caller gets the last response, readable, or the last error.
//
// Safe means that the body is absent or has GetBody, and that the method is
// idempotent, or the request has an Idempotency-Key, or Idempotent says so, or it
// provably never left, or the server turned it away with a 401 or 429. When
// cannot widen that.
type Retry struct {
	// Name tells this policy from others in events and across registry updates.
	Name string

	// MaxAttempts counts the first attempt. Zero means 5. It may be Unlimited.
	MaxAttempts int

	// Delay is the wait before the first retry; zero means 100ms. Each later wait
	// is Multiplier times longer; zero means 2. All vary by up to 25%.
	Delay      time.Duration
	Multiplier float64

	// MaxDelay caps each wait. If the server asks for a longer one, its response
	// is returned at once, unless attempts are Unlimited. Zero means 30s, or Delay
	// if that is longer.
	MaxDelay time.Duration

	// MaxElapsed is how long after the call began a retry may start. Zero means no limit.
	MaxElapsed time.Duration

	// Backoff, if set, gives the exact wait before each retry, from 1, in place of
	// Delay and Multiplier. Only a MaxDelay that is set caps it. A negative wait
	// ends the retries.
	Backoff func(retry int) time.Duration

	// When says which outcomes to retry. Nil means Transient. The server's
	// X-Should-Retry or Stripe-Should-Retry overrules it on a status of 400 or more.
	When Predicate

	// Idempotent names further requests that are safe to repeat, such as a search by POST.
	Idempotent func(*http.Request) bool

	// BeforeRetry runs after the wait, with the last outcome. It may edit next, and
	// its edits last for later attempts. An error ends the call with that error.
	BeforeRetry func(next *http.Request, last *http.Response, lastErr error) error

	// Budget limits retries for each origin, to a balance of 100. A retry that
	// succeeds is refunded. Zero means {Ratio: 0.2, PerSecond: 10}.
	Budget Budget

	// OverSDK retries even where a request's headers show that an SDK above retries too.
	OverSDK bool

	accounts state.Cell[accounts]
}

// Every returns a Retry.Backoff that always waits d. Every(0) retries at once.
func Every(d time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return d }
}

func (r *Retry) effective() *Retry {
	defaults := &Retry{MaxAttempts: 5, MaxDelay: max(30*time.Second, r.Delay)}
	if r.Backoff == nil {
		defaults.Delay, defaults.Multiplier = 100*time.Millisecond, 2
	}
	e := settings.Copy(defaults, r)
	e.Budget = r.Budget.or(Budget{Ratio: 0.2, PerSecond: 10})
	return e
}

// String returns the effective settings.
func (r *Retry) String() string { return settings.Describe("Retry", r.effective()) }

// Wrap implements Policy.
func (r *Retry) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Retry", next)
	check.That(r.MaxAttempts >= Unlimited, "MaxAttempts", fmt.Sprintf("is %d, but must be at least 1, or Unlimited", r.MaxAttempts))
	check.Duration("Delay", r.Delay)
	check.That(r.Multiplier == 0 || r.Multiplier >= 1 && r.Multiplier <= 1000,
		"Multiplier", fmt.Sprintf("is %v, but must be from 1 to 1000", r.Multiplier))
	check.Duration("MaxDelay", r.MaxDelay)
	check.Duration("MaxElapsed", r.MaxElapsed)
	r.Budget.check(check)
	if err := check.Err(); err != nil {
		return nil, err
	}

	e := r.effective()
	return &retryTransport{
		Layer:      call.Over(next),
		settings:   e,
		backoffCap: cmp.Or(r.MaxDelay, call.Forever),
		breaker:    holderIn(next),
		purse:      newPurse(&r.accounts, e.Budget, 100),
		events:     NewReporter(next, "retry", r.Name),
	}, nil
}

type retryTransport struct {
	call.Layer
	purse
	settings   *Retry
	backoffCap time.Duration     // for settings.Backoff
	breaker    *breakerTransport // the nearest below that holds calls, if any
	events     Reporter
}

func (t *retryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

// Serve makes the first attempt. A healthy GET passes through as it is; all that
// a retry needs is made only after a failure.
func (t *retryTransport) Serve(c call.Call) (*http.Response, error) {
	t.earn(c.Req)
	var began mono.Instant
	if t.settings.MaxElapsed > 0 {
		began = mono.Now()
	}
	sent, resp, err := t.send(c)
	if !t.failed(c, resp, err) {
		return resp, err
	}
	run := retryRun{retryTransport: t, call: c, began: began, attempts: 1, sent: sent, resp: resp, err: err}
	return run.finish()
}

func (t *retryTransport) send(c call.Call) (sent replay.Attempt, resp *http.Response, err error) {
	if replay.Rewindable(c.Req) {
		c.Above.Retries = true
		c.Above.Idempotent = replay.Idempotent(c.Req) || t.settings.Idempotent != nil && t.settings.Idempotent(c.HookRequest())
		c.Req, sent = replay.Start(c.Req, c.Above.Idempotent)
	}
	resp, err = t.Next.Serve(c)
	return sent, resp, err
}

// failed reports whether an outcome is one to retry, be that safe or not.
func (t *retryTransport) failed(c call.Call, resp *http.Response, err error) bool {
	switch {
	case err != nil:
		if c.Ended() {
			return false
		}
	case resp.StatusCode == http.StatusSwitchingProtocols:
		return false
	case resp.StatusCode >= http.StatusBadRequest:
		if retry, said := hint.ShouldRetry(resp.Header); said {
			return retry
		}
	}
	return t.settings.When.askOrTransient(c, resp, err)
}

func (t *retryTransport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*retryTransport); ok {
		t.accounts.Inherit(old.accounts)
	}
}

func (t *retryTransport) status() []KeyStatus { return t.balances(&t.events) }
