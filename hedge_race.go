package keel

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/latency"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// A race is one hedged call. Each attempt runs on a goroutine of its own, so that
// a loser that is slow to notice its cancellation holds nobody up.
type race struct {
	*hedgeTransport
	call    call.Call
	origin  table.Key
	hedges  int              // that may still be sent
	delay   time.Duration    // zero while it is not yet learned
	tracker *latency.Tracker // nil if the delay is fixed
	began   mono.Instant

	racers   []*racer
	running  int
	rivalled atomic.Bool // there is more than one racer
	finishes chan *racer
	over     chan struct{}
	best     *racer // the winner, or the most telling failure so far
}

// A racer is one attempt. Its goroutine owns it until it is sent on finishes.
type racer struct {
	call.Hold
	call   call.Call
	cancel context.CancelFunc

	resp     *http.Response
	err      error
	won      bool
	panicked func() // panics again, on the caller's goroutine
}

// Release implements call.Releaser: the body of the returned response has ended.
func (r *racer) Release(error) { r.cancel() }

func (r *race) run() (resp *http.Response, err error) {
	r.began, r.finishes, r.over = mono.Now(), make(chan *racer), make(chan struct{})
	defer func() { r.end(resp) }()
	r.start()

	var due <-chan time.Time
	var timer *time.Timer
	if r.delay > 0 {
		timer = time.NewTimer(r.delay)
		defer timer.Stop()
		due = timer.C
	}
	for r.running > 0 && (r.best == nil || !r.best.won) {
		select {
		case <-due:
			if r.hedge("slow") {
				timer.Reset(r.delay)
			}
		case finished := <-r.finishes:
			r.finish(finished)
		case <-r.call.Req.Context().Done():
			return nil, r.call.Err()
		}
	}
	return r.result()
}

// hedge starts another racer, if it may.
func (r *race) hedge(reason string) bool {
	if r.hedges == 0 || r.call.Ended() {
		return false
	}
	if !r.charge(r.origin) {
		r.hedges = 0
		r.events.reportOutcome(r.call, nil, nil, Event{Kind: HedgeDeclined, Reason: "budget"})
		return false
	}
	r.hedges--
	r.rivalled.Store(true)
	if r.running == 0 && r.best.resp != nil {
		replay.Keep(r.best.resp, replay.DrainTime)
	}
	r.events.reportOutcome(r.call, nil, nil, Event{
		Kind: HedgeSent, Reason: reason, Attempt: r.call.Scope.Attempt() + len(r.racers), Duration: mono.Now().Sub(r.began),
	})
	r.start()
	return true
}

func (r *race) start() {
	ctx, cancel := context.WithCancel(r.call.Req.Context())
	attempt := r.call
	attempt.Req = r.call.Req.Clone(ctx) // a loser outlives the call, after which the caller may reuse its request
	if upload.Present(attempt.Req) {
		attempt.Req.Body, _ = attempt.Req.GetBody() // from inMemory, so it cannot fail
	}
	if place := len(r.racers); place > 0 {
		scope := *attempt.Scope
		scope.Racer, scope.Hedges = place, scope.Hedges+place
		attempt = attempt.With(scope)
	}

	runner := &racer{call: attempt, cancel: cancel}
	r.racers = append(r.racers, runner)
	r.running++
	go r.attempt(runner)
}

var errGoexit = errors.New("keel: a hedged attempt called runtime.Goexit")

func (r *race) attempt(runner *racer) {
	runner.err = errGoexit // unless Serve returns
	defer func() {
		if value := recover(); value != nil {
			runner.panicked = func() { panic(value) }
		}
		select {
		case r.finishes <- runner:
		case <-r.over:
			runner.discard()
		}
	}()

	runner.resp, runner.err = r.Next.Serve(runner.call)
	runner.won = runner.err == nil && !r.settings.When.askOrTransient(runner.call, runner.resp, nil)
	if runner.err == nil && !runner.won && r.rivalled.Load() {
		replay.Keep(runner.resp, replay.DrainTime) // a rival may need the slot that it holds
	}
}

func (r *racer) discard() {
	if r.resp != nil {
		_ = r.resp.Body.Close()
	}
	r.cancel()
}

// finish takes in a racer's outcome.
func (r *race) finish(runner *racer) {
	r.running--
	if runner.panicked != nil {
		runner.panicked()
	}
	if !runner.won && !r.mayTryAgainAfter(runner) {
		r.hedges = 0
	}
	if r.best == nil || runner.rank() >= r.best.rank() {
		r.best, runner = runner, r.best
	}
	if runner != nil {
		runner.discard()
	}
	// A Retry above deals better with a failure: it backs off first.
	if r.running == 0 && !r.best.won && !r.call.Above.Retries {
		r.hedge("failed")
	}
}

// rank orders outcomes by what they are worth to the caller.
func (r *racer) rank() int {
	switch {
	case r.won:
		return 3
	case r.resp != nil:
		return 2
	case !IsRefusal(r.err):
		return 1
	}
	return 0
}

// mayTryAgainAfter reports whether a racer's failure leaves room for more hedges.
// It does not if it will not pass, or the server has asked for a pause.
func (r *race) mayTryAgainAfter(failed *racer) bool {
	switch {
	case retriedBelow(failed.resp, failed.err):
		return false
	case failed.err != nil:
		return r.settings.When.askOrTransient(r.call, nil, failed.err)
	}
	_, pause := hint.Wait(failed.resp.Header)
	retry, said := hint.ShouldRetry(failed.resp.Header)
	return !pause && (retry || !said) && failed.resp.StatusCode != http.StatusTooManyRequests
}

func (r *race) result() (*http.Response, error) {
	best, attempts := r.best, r.call.Scope.Attempt()+len(r.racers)-1
	switch {
	case best.won:
		// If a hedge won, the original would have taken at least this long.
		if r.tracker != nil {
			r.tracker.Add(mono.Now().Sub(r.began))
		}
		if best != r.racers[0] {
			r.events.reportOutcome(best.call, best.resp, nil, Event{Kind: HedgeWon, Duration: mono.Now().Sub(r.began)})
		}
	case len(r.racers) == 1:
	case best.err != nil:
		return nil, afterAttempts(best.err, "hedge", r.origin.String(), attempts, nil)
	default: // tell a Retry above how many hedges are used up
		amend(best.resp, func(s *call.Scope) { s.Hedges = r.call.Scope.Hedges + len(r.racers) - 1 })
	}
	return best.resp, best.err
}

// end stops every racer but the one whose response is returned.
func (r *race) end(returned *http.Response) {
	close(r.over)
	for _, runner := range r.racers {
		switch {
		case runner != r.best:
			runner.cancel()
		case returned == nil:
			runner.discard()
		default:
			runner.UntilBodyEnds(returned, runner)
		}
	}
}
