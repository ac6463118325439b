package keel

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/schedule"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// longestDrain is the most of a wait that a failed response may spend arriving,
// with its connection and its slot.
const longestDrain = 2 * time.Second

// A retryRun is a call from its first failure on.
type retryRun struct {
	*retryTransport
	call     call.Call       // of the latest attempt
	ctx      context.Context // the caller's
	origin   table.Key
	began    mono.Instant
	schedule *schedule.Backoff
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

		if declined, err := r.pause(wait, cleared); err != nil {
			r.uncharge()
			return nil, r.annotate(err)
		} else if declined != "" {
			return r.decline(declined)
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

// pause frees what the last outcome holds, and waits. A retry that the budget has
// not cleared asks again afterwards, and goes on asking if attempts are Unlimited.
func (r *retryRun) pause(wait time.Duration, cleared bool) (declined string, err error) {
	until := mono.Now().Add(wait)
	if r.resp != nil {
		r.kept, r.unread = r.resp, replay.Keep(r.resp, max(replay.DrainTime, min(wait, longestDrain)))
	} else if r.lastErr == nil || !IsRefusal(r.err) {
		r.lastErr = r.err
	}

	wait = until.Sub(mono.Now())
	for poll := 100 * time.Millisecond; ; wait, poll = poll, min(2*poll, 2*time.Second) {
		switch _, err := r.call.Wait(nil, wait); {
		case err != nil:
			return "", err
		case cleared || r.clear():
			return "", nil
		case r.maxAttempts() != Unlimited:
			return "budget", nil
		case r.overdue(poll):
			return "max_elapsed", nil
		}
	}
}

// prepare makes r.call the next attempt.
func (r *retryRun) prepare() error {
	scope := *r.call.Scope
	scope.Hedges += max(0, attemptsOf(r.resp, r.err)-scope.Attempt())
	scope.Retries++
	if scope.Retried != nil {
		scope.Retried.Store(true)
	}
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
