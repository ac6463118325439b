package keel

import (
	"cmp"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/schedule"
)

// plan returns the wait before the next attempt, or the reason to make none.
func (r *retryRun) plan() (wait time.Duration, cleared bool, declined string) {
	unlimited := r.maxAttempts() == Unlimited
	switch {
	case !unlimited && r.attempts >= r.maxAttempts():
		return 0, false, "attempts"
	case !replay.Rewindable(r.call.Req):
		return 0, false, "one_shot_body"
	case !r.sent.Repeatable(r.resp, IsRefusal(r.err)):
		return 0, false, "unsafe"
	case !r.settings.OverSDK && sdkRetries(r.call.Req):
		return 0, false, "sdk_retries"
	case retriedBelow(r.resp, r.err) || r.call.Scope.Racer > 0: // a hedge is itself an extra attempt
		return 0, false, "already_retried"
	}

	own, asked := r.backoff(), r.askedWait()
	wait = max(own, asked)
	switch {
	case own < 0:
		return 0, false, "backoff"
	case asked > r.settings.MaxDelay && !unlimited:
		return 0, false, "retry_after"
	case r.overdue(wait):
		return 0, false, "max_elapsed"
	case r.call.Ended() || r.call.HasDeadline() && wait >= r.call.Left():
		return 0, false, "deadline"
	}
	// A connection lost in a restart gets until the end of its wait for the circuit to open.
	if cleared = r.clear(); !cleared && !unlimited && (r.breaker == nil || r.resp != nil) {
		return 0, false, "budget"
	}
	return wait, cleared, ""
}

// clear reports whether the budget allows a retry. A restart fails more calls at
// once than any balance could pay for, so over a breaker that holds calls, those
// retries that add no load need none: one that will be held, and one that could
// not connect.
func (r *retryRun) clear() bool {
	r.charged = r.charge(r.origin)
	return r.charged || r.breaker != nil && (neterr.Dialing(r.err) || r.breaker.holding(r.call.Req))
}

func (r *retryRun) uncharge() {
	if r.charged {
		r.refund(r.origin)
	}
}

func (r *retryRun) maxAttempts() int {
	return cmp.Or(r.call.Scope.Override.MaxAttempts, r.settings.MaxAttempts)
}

func (r *retryRun) overdue(wait time.Duration) bool {
	return r.settings.MaxElapsed > 0 && mono.Now().Add(wait) > r.began.Add(r.settings.MaxElapsed)
}

// sdkRetries reports whether req has the attempt header of the AWS SDK, or of an
// SDK made by Stainless, such as OpenAI's and Anthropic's.
func sdkRetries(req *http.Request) bool {
	return req.Header.Get("Amz-Sdk-Request") != "" || req.Header.Get("X-Stainless-Retry-Count") != ""
}

// retriedBelow reports whether an outcome is a failure that a Retry has given up on.
func retriedBelow(resp *http.Response, err error) bool {
	if resp != nil {
		return call.ScopeOf(resp.Request.Context()).Spent
	}
	e := ownError(err)
	return e != nil && e.spent
}

func (r *retryRun) backoff() time.Duration {
	if r.settings.Backoff != nil {
		var wait time.Duration
		call.Guard(r.resp, func() { wait = r.settings.Backoff(r.attempts) })
		return min(wait, r.backoffCap)
	}
	if r.schedule == nil {
		r.schedule = schedule.New(r.settings.Delay, r.settings.Multiplier, r.settings.MaxDelay)
	}
	return r.schedule.Next()
}

// askedWait returns the wait that the server, or a policy that refused, asks for.
func (r *retryRun) askedWait() (wait time.Duration) {
	if r.resp != nil {
		wait, _ = hint.Wait(r.resp.Header)
	} else if e := ownError(r.err); e != nil {
		wait = e.RetryAfter
	}
	return wait
}
