package adaptive

import (
	"math"
	"slices"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	smallestCohort = 10
	largestCohort  = 48

	timedOut = time.Duration(math.MaxInt64) // the latency of a call that never got its answer
)

// A cohort is a run of calls that were admitted one after another, and so met the
// same load.
type cohort struct {
	id      uint32
	samples []sample
	full    bool
	offered int // calls that arrived while it was current
	turned  int // those of them that found no room
}

type sample struct {
	start    mono.Instant
	latency  time.Duration
	inFlight int32 // at its start, itself included
	outcome  Outcome
}

func (c *cohort) restart() { *c = cohort{id: c.id + 1, samples: c.samples[:0]} }

// add takes in a call, and closes the cohort once it spans long enough.
func (c *cohort) add(now mono.Instant, inFlight int, span time.Duration) (index int) {
	c.samples = append(c.samples, sample{start: now, inFlight: int32(min(inFlight, math.MaxInt32))})
	n := len(c.samples)
	c.full = n == largestCohort || n >= smallestCohort && now.Sub(c.samples[0].start) >= span
	return n - 1
}

// A point is the median latency at a mean number of calls in flight.
type point struct {
	inFlight float64
	latency  time.Duration
}

// median returns the cohort's point, once no unfinished call can move it. Its
// latency is zero if too few calls have anything to say about that.
func (c *cohort) median(now mono.Instant) (p point, final bool) {
	latencies := make([]time.Duration, 0, largestCohort)
	youngest := timedOut
	for _, s := range c.samples {
		p.inFlight += float64(s.inFlight) / float64(len(c.samples))
		switch s.outcome {
		case unfinished:
			youngest = now.Sub(s.start)
			latencies = append(latencies, youngest)
		case Answered:
			latencies = append(latencies, max(1, s.latency))
		case TimedOut:
			latencies = append(latencies, timedOut)
		}
	}
	if len(latencies) < smallestCohort/3 {
		return point{}, true
	}
	slices.Sort(latencies)
	p.latency = latencies[len(latencies)/2]
	return p, p.latency < youngest || youngest == timedOut
}

// rejections measures, in standard deviations, how far rejected calls met more
// calls in flight than the others did: a rank-sum test, which tells a host that
// sheds load from one that is merely flaky. most is the highest load accepted.
func (c *cohort) rejections() (score float64, most int) {
	var rejected, accepted, excess float64
	for _, a := range c.samples {
		switch a.outcome {
		case Rejected:
			rejected++
			for _, b := range c.samples {
				if b.outcome == Answered || b.outcome == unfinished {
					excess += float64(max(-1, min(1, a.inFlight-b.inFlight)))
				}
			}
		case Answered, unfinished:
			accepted++
			most = max(most, int(a.inFlight))
		}
	}
	if excess == 0 {
		return 0, most
	}
	return excess / math.Sqrt(rejected*accepted*(rejected+accepted+1)/3), most
}
