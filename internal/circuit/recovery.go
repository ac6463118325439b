package circuit

import (
	"errors"
	"math"
	"slices"

	"github.com/sony/gobreaker/v2"

	"github.com/keel/keel/internal/mono"
)

var (
	errFailure = errors.New("failure")
	errNeutral = errors.New("neutral")
)

// A recovery is one outage of a circuit, from its opening to its closing. The
// Circuit's lock guards it.
type recovery struct {
	machine *gobreaker.TwoStepCircuitBreaker[struct{}]
	cause   string
	tripped mono.Instant
	reopens mono.Instant // the end of the current break
	probes  []*probe     // that hold one of the machine's slots, oldest first
	changed chan struct{}

	borrowed  bool // it began on the word of other members of a fleet
	confirmed bool // a probe has failed
}

type probe struct {
	of      *recovery
	expires mono.Instant // after which it no longer blocks the next
	done    func(error)
}

func newRecovery(r *Rules, cause string) *recovery {
	rec := &recovery{cause: cause, tripped: mono.Now()}
	rec.startBreak(r)
	return rec
}

// startBreak makes an open machine. A new one for each break picks up reloaded settings.
func (rec *recovery) startBreak(r *Rules) {
	rec.machine = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(min(r.Probes, math.MaxInt32)),
		Timeout:     max(1, r.BreakFor-1), // gobreaker waits until strictly after
		ReadyToTrip: func(gobreaker.Counts) bool { return true },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNeutral) },
	})
	rec.report(errFailure)
	rec.reopens, rec.probes = mono.Now().Add(r.BreakFor), nil
}

// report tells the machine of an outcome, if it has a slot for one.
func (rec *recovery) report(outcome error) {
	if done, err := rec.machine.Allow(); err == nil {
		done(outcome)
	}
}

func (rec *recovery) state() State {
	switch rec.machine.State() {
	case gobreaker.StateOpen:
		return Open
	case gobreaker.StateHalfOpen:
		return HalfOpen
	default:
		return Closed
	}
}

// admit returns a probe, or nil if the call may not pass.
func (rec *recovery) admit(r *Rules, now mono.Instant) *probe {
	for len(rec.probes) > 0 && rec.probes[0].expires <= now {
		rec.settle(0, errNeutral)
	}
	done, err := rec.machine.Allow()
	if err != nil {
		return nil
	}
	p := &probe{of: rec, expires: now.Add(r.BreakFor), done: done}
	rec.probes = append(rec.probes, p)
	return p
}

func (rec *recovery) settle(i int, outcome error) {
	rec.probes[i].done(outcome)
	rec.probes = slices.Delete(rec.probes, i, i+1)
}

func (rec *recovery) record(r *Rules, p *probe, outcome Outcome) {
	defer rec.wake()
	i := slices.Index(rec.probes, p)
	switch {
	case i >= 0 && outcome == Failure:
		rec.confirmed = true
		rec.startBreak(r)
	case i >= 0 && outcome == Success:
		rec.settle(i, nil)
	case i >= 0:
		rec.settle(i, errNeutral)

	// A probe that has been overtaken counts only if it succeeds: a slow server is
	// still a live one, but a failure tells only of the past.
	case outcome != Success:
	case len(rec.probes) > 0:
		rec.settle(0, nil)
	default:
		rec.report(nil)
	}
}

func (rec *recovery) refusal(r *Rules, state State, now mono.Instant) Refusal {
	next := rec.reopens
	if len(rec.probes) > 0 {
		next = rec.probes[0].expires
	}
	refusal := Refusal{
		State: state, Cause: rec.cause,
		RetryAfter: max(1, next.Sub(now)), Hold: max(0, rec.tripped.Add(r.Hold).Sub(now)),
	}
	if refusal.Hold > 0 {
		if rec.changed == nil {
			rec.changed = make(chan struct{})
		}
		refusal.Changed = rec.changed
	}
	return refusal
}

// wake makes the calls that are held ask again. rec may be nil.
func (rec *recovery) wake() {
	if rec != nil && rec.changed != nil {
		close(rec.changed)
		rec.changed = nil
	}
}
