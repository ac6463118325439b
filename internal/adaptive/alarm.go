package adaptive

import (
	"math"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	slowInTrouble = 0.95 // the share of calls that are slow once there is a queue
	proof         = 14   // a log-likelihood ratio: chance reaches it once in a million runs
	watched       = 32   // calls at a time, spread over the time that makes one slow
)

// An alarm decides whether slow calls are trouble, or this host's usual mix. It is
// a CUSUM test against the share of calls that are slow in good times.
//
// Calls are judged in the order that they start, as soon as they are overdue. The
// order in which they finish would hide a slowdown as it begins, and would put a
// healthy host's stragglers side by side.
type alarm struct {
	calls          [watched]watchedCall // a ring
	started, ruled uint32               // how many have entered and left it

	usualShare float64
	evidence   float64
}

type watchedCall struct {
	start   mono.Instant
	outcome Outcome
	slow    bool
}

// start returns a number, from 1, for a call that it will watch, and otherwise zero.
func (a *alarm) start(now mono.Instant, threshold time.Duration) uint32 {
	if a.started-a.ruled == watched || now.Sub(a.calls[a.started%watched].start) < threshold/watched {
		return 0
	}
	a.started++
	a.calls[a.started%watched] = watchedCall{start: now}
	return a.started
}

func (a *alarm) finish(number uint32, outcome Outcome, slow bool) {
	if number != 0 && a.started-number < a.started-a.ruled {
		call := &a.calls[number%watched]
		call.outcome, call.slow = outcome, slow
	}
}

// sounds judges the calls that it can, and reports whether there is proof of trouble.
func (a *alarm) sounds(now mono.Instant, threshold time.Duration) bool {
	for ; a.ruled != a.started; a.ruled++ {
		call := a.calls[(a.ruled+1)%watched]
		switch call.outcome {
		case unfinished:
			if now.Sub(call.start) <= threshold {
				return false
			}
			a.weigh(true)
		case Answered, TimedOut:
			a.weigh(call.slow || call.outcome == TimedOut)
		}
		if a.evidence >= proof {
			a.ruled, a.evidence = a.started, 0
			return true
		}
	}
	return false
}

func (a *alarm) weigh(slow bool) {
	usual, share := max(0.2, min(a.usualShare, 0.7)), 0.0
	if slow {
		a.evidence += math.Log(slowInTrouble / usual)
		share = 1
	} else if a.evidence > 0 {
		a.evidence = max(0, a.evidence+math.Log((1-slowInTrouble)/(1-usual)))
	}
	a.usualShare += (share - a.usualShare) / 128
}
