package keel

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// A retryRun is a call from its first failure on.
type retryRun struct {
	*retryTransport
	call     call.Call       // of the latest attempt
	ctx      context.Context // the caller's
	origin   table.Key
	began    mono.Instant
	schedule backoff.BackOff
	attempts int
	charged  bool // the budget has paid for the latest retry

	// The latest attempt and its outcome.
	sent replay.Attempt
	resp *http.Response
	err  error

	// What to fall back on if the call ends with no outcome of the server's.
	kept    *http.Response
	unread  func() // restores kept's body
	lastErr error
}

// finish retries until an attempt succeeds or there is a reason to stop.
func (r *retryRun) finish() (*http.Response, error) {
	r.ctx, r.origin = r.call.Req.Context(), table.Origin(r.call.Req.URL)
	for {
		wait, cleared, declined := r.plan()
		if declined != "" {
			return r.decline(declined)
		}
		r.events.reportOutcome(r.call, r.resp, r.err, Event{Kind: RetryScheduled, Reason: reasonOf(r.resp, r.err), Duration: wait})

		if cleared, err := r.pause(wait, cleared); err != nil {
			r.uncharge()
			return nil, r.annotate(err)
		} else if !cleared {
			return r.decline("max_elapsed")
		}
		if err := r.prepare(); err != nil {
			r.uncharge()
			if _, unreadable := errors.AsType[*upload.Error](err); unreadable && r.resp != nil {
				return r.decline("one_shot_body") // the server's answer says more than a failed GetBody
			}
			return nil, r.annotate(err)
		}

		r.attempts++
		if r.sent, r.resp, r.err = r.send(r.call); !r.failed(r.call, r.resp, r.err) {
			return r.settle()
		}
	}
}

// plan returns the wait before the next attempt, or the reason to make none.
func (r *retryRun) plan() (wait time.Duration, cleared bool, declined string) {
	maxAttempts := cmp.Or(r.call.Scope.Override.MaxAttempts, r.settings.MaxAttempts)
	unlimited := maxAttempts == Unlimited
	switch {
	case !unlimited && r.attempts >= maxAttempts:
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
	if cleared = r.clear(); !cleared && !unlimited {
		return 0, false, "budget"
	}
	return wait, cleared, ""
}

// clear reports whether the budget allows a retry. One that an open circuit is
// about to hold needs no budget, since it adds no load until the host is back: a
// restart fails more calls at once than any balance could pay for.
func (r *retryRun) clear() bool {
	r.charged = r.charge(r.origin)
	return r.charged || r.breaker != nil && r.breaker.holding(r.call.Req)
}

func (r *retryRun) uncharge() {
	if r.charged {
		r.refund(r.origin)
	}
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

	const noOverflow = 100 * 365 * 24 * time.Hour
	longest := min(r.settings.MaxDelay, noOverflow)
	if r.schedule == nil {
		r.schedule = backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(min(r.settings.Delay, longest)),
			backoff.WithMultiplier(r.settings.Multiplier),
			backoff.WithMaxInterval(longest),
			backoff.WithRandomizationFactor(0.25),
			backoff.WithMaxElapsedTime(0),
		)
	}
	wait := r.schedule.NextBackOff()
	if over := wait - longest; over > 0 {
		// Clamping would put half of all callers in step, exactly at the cap.
		wait = longest - over
	}
	return wait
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

// pause frees what the last outcome holds, and waits. A retry that the budget
// could not pay for, which only an Unlimited call has, waits until it can. pause
// reports whether that happened within MaxElapsed.
func (r *retryRun) pause(wait time.Duration, cleared bool) (bool, error) {
	until := mono.Now().Add(wait)
	if r.resp != nil {
		r.kept, r.unread = r.resp, replay.Keep(r.resp, max(wait, replay.DrainTime))
	} else if r.lastErr == nil || !IsRefusal(r.err) {
		r.lastErr = r.err
	}
	if _, err := r.call.Wait(nil, until.Sub(mono.Now())); err != nil {
		return false, err
	}

	for poll := 100 * time.Millisecond; !cleared && !r.overdue(poll); poll = min(2*poll, 2*time.Second) {
		if _, err := r.call.Wait(nil, poll); err != nil {
			return false, err
		}
		cleared = r.clear()
	}
	return cleared, nil
}

// prepare makes r.call the next attempt.
func (r *retryRun) prepare() error {
	scope := *r.call.Scope
	scope.Hedges += max(0, attemptsOf(r.resp, r.err)-scope.Attempt())
	scope.Retries++
	next := r.call.Under(r.ctx, scope)
	if err := r.sent.Rewind(next.Req); err != nil {
		return err
	}

	if r.settings.BeforeRetry != nil {
		edited, err := r.edit(next)
		if err != nil {
			return err
		}
		next.Req = edited
	}
	r.call = next
	return nil
}

func (r *retryRun) edit(next call.Call) (edited *http.Request, err error) {
	ctx, cancel := next.HookContext()
	draft := next.Req.Clone(ctx)
	defer func() {
		cancel()
		if edited == nil {
			upload.Close(draft)
		}
	}()
	if err := r.settings.BeforeRetry(draft, r.resp, r.err); err != nil {
		return nil, next.Explain(err)
	}
	return draft.WithContext(next.Req.Context()), nil
}

// settle returns the outcome of a retry that is not to be retried in its turn.
func (r *retryRun) settle() (*http.Response, error) {
	if r.err == nil {
		// A 503 that is not ours to retry has still not succeeded.
		if transientStatus(r.resp.StatusCode) {
			amend(r.resp, spend)
		} else {
			r.uncharge()
		}
		return r.resp, nil
	}
	if IsRefusal(r.err) {
		r.uncharge()
		return r.decline("refused")
	}
	return nil, r.annotate(r.err)
}

// decline returns the last outcome, or in place of a refusal the server's last
// response, marked so that a Retry further out leaves it alone.
func (r *retryRun) decline(reason string) (*http.Response, error) {
	r.events.reportOutcome(r.call, r.resp, r.err, Event{Kind: RetryDeclined, Level: slog.LevelWarn, Reason: reason})
	if r.kept != nil && (r.resp == r.kept || IsRefusal(r.err)) {
		r.unread()
		r.resp, r.err = r.kept, nil
	}
	switch {
	case r.attempts == 1:
		return r.resp, r.err
	case r.resp != nil:
		amend(r.resp, spend)
		return r.resp, nil
	case IsRefusal(r.err) && r.lastErr != nil && !IsRefusal(r.lastErr):
		// A refusal would tell the layers above that the request never left.
		r.err, r.lastErr = r.lastErr, r.err
	default:
		r.lastErr = nil
	}
	return nil, r.annotate(r.err)
}

func spend(s *call.Scope) { s.Spent = true }

func (r *retryRun) annotate(err error) error {
	annotated := afterAttempts(err, "retry", r.origin.String(), r.call.Scope.Attempt(), r.lastErr)
	annotated.spent = annotated.spent || r.attempts > 1
	return annotated
}
