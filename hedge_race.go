package keel

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/latency"
	"github.com/keel/keel/internal/later"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/table"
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
	retried  atomic.Bool // a Retry below has retried one
	finishes chan *racer // with room for all; nil says that it is time to set the timer
	best     *racer      // the winner, or the most telling failure so far

	lastErr error // of an attempt that failed by itself

	timer  *time.Timer
	ticket later.Ticket

	// Room for the usual race, so that it takes one allocation.
	original racer
	lineup   [3]*racer
}

func (r *race) run() (resp *http.Response, err error) {
	r.began, r.finishes, r.racers = mono.Now(), make(chan *racer, r.hedges+2), r.lineup[:0]
	defer func() { r.end(resp) }()
	if r.delay > 2*later.Delay {
		r.batch.Add(&r.ticket, r)
	} else if r.delay > 0 {
		r.Run()
	}
	r.start(&r.original)

	var due <-chan time.Time
	for r.running > 0 && (r.best == nil || !r.best.won) {
		select {
		case finished := <-r.finishes:
			if finished != nil {
				r.finish(finished)
			} else {
				r.timer = time.NewTimer(r.began.Add(r.delay).Sub(mono.Now()))
				due = r.timer.C
			}
		case <-due:
			if r.hedge("slow") {
				r.timer.Reset(r.delay)
			}
		case <-r.call.Req.Context().Done():
			return nil, r.annotate(r.call.Err())
		}
	}
	return r.result()
}

// Run implements later.Task.
func (r *race) Run() { r.finishes <- nil }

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
	r.start(new(racer))
	return true
}

// finish takes in a racer's outcome.
func (r *race) finish(runner *racer) {
	r.running--
	runner.received = true
	if runner.panicked != nil {
		runner.panicked()
	}
	if runner.err != nil && !IsRefusal(runner.err) && !r.call.Ended() {
		r.lastErr = runner.err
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
	best := r.best
	if best.err != nil {
		return nil, r.annotate(best.err)
	}
	if best.won && r.tracker != nil {
		r.tracker.Add(mono.Now().Sub(r.began)) // if a hedge won, the original would have taken at least this
	}
	if len(r.racers) > 1 {
		if best.won && best != &r.original {
			r.events.reportOutcome(best.call, best.resp, nil, Event{Kind: HedgeWon, Duration: mono.Now().Sub(r.began)})
		}
		// Tell a Retry above what is used up.
		amend(best.resp, func(s *call.Scope) {
			s.Hedges = r.call.Scope.Hedges + len(r.racers) - 1
			s.Spent = s.Spent || !best.won && r.retried.Load()
		})
	}
	return best.resp, nil
}

// annotate adds to the race's error how many attempts it made and, if the caller
// has ended it, what went wrong before.
func (r *race) annotate(err error) error {
	if len(r.racers) == 1 && !r.retried.Load() {
		return err
	}
	var last error
	if r.call.Ended() {
		last = r.lastErr
	}
	annotated := afterAttempts(err, "hedge", r.origin.String(), r.call.Scope.Attempt()+len(r.racers)-1, last)
	annotated.spent = annotated.spent || r.retried.Load()
	return annotated
}

// end stops every racer but the one whose response is returned.
func (r *race) end(returned *http.Response) {
	if r.timer != nil {
		r.timer.Stop()
	} else {
		r.batch.Withdraw(&r.ticket)
	}
	for _, runner := range r.racers {
		switch {
		case runner == r.best && returned != nil:
			runner.UntilBodyEnds(returned, runner)
		case !runner.received && runner.claimed.CompareAndSwap(false, true):
			// Its goroutine discards what comes. If the call has ended, that reaches it by
			// itself, and a deadline must not be made to look like a cancellation.
			if r.call.Req.Context().Err() == nil {
				runner.ctx.Cancel()
			}
		case !runner.received || runner == r.best:
			runner.discard()
		default:
			runner.ctx.Cancel()
		}
	}
}
