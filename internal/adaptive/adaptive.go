// Package adaptive finds how many calls a host can take at once.
//
// There is no cap until most calls turn much slower than the host's baseline. The
// first cap only stops the pile from growing. If callers then press on it, an
// experiment tells a queue from a host that has simply become slower: the cap is
// halved until latency no longer follows it down, which is the new baseline. From
// there the cap is steered, by Little's law, toward a latency a little above the
// baseline, and is lifted once nobody meets it.
package adaptive

import (
	"math"
	"time"

	"github.com/keel/keel/internal/mono"
)

// An Outcome is what a call says about load.
type Outcome uint8

// The outcomes of a call.
const (
	unfinished Outcome = iota
	Answered
	TimedOut
	Rejected // failed at the host or on the way, as an overloaded host makes calls fail
	Ignored  // cancelled, or failed for reasons of its own
)

const (
	smallestCap = 2

	// Slower than the baseline by both this factor and this margin is trouble. The
	// margin keeps a fast host's jitter from counting.
	troubleFactor, troubleMargin = 2, 100 * time.Millisecond
	// The same, for the latency to steer toward: enough of a queue to keep the host busy.
	targetFactor, targetMargin = 1.5, 10 * time.Millisecond

	unknownThreshold = 10 * time.Second // what is slow, until there is a baseline

	remeasureEvery = time.Minute      // under pressure, in case the baseline has fallen unseen
	liftAfter      = 3 * time.Second  // with nobody turned away and latency on target
	acceptAfter    = 30 * time.Second // with nobody turned away, at any latency
	starvedAfter   = time.Second      // with nobody admitted
	sheddingHold   = 2 * time.Second  // before trying again above a load that the host rejects
	sheddingProof  = 6                // evidence, summed over cohorts, that it does
)

// A Limit is one host's cap. It is not safe for concurrent use. The zero Limit caps nothing.
type Limit struct {
	cap, announced int
	baseline       time.Duration // the median latency with no queue; zero until known

	alarm    alarm
	cohort   cohort
	nextRead mono.Instant
	latest   time.Duration // the last cohort's median

	experiment experiment
	throughput float64      // calls per second, the best seen of late under pressure
	measuredAt mono.Instant // when an experiment last gave the baseline
	easy       int          // cohorts in a row that were pressed and showed no queue

	shedding  float64
	heldUntil mono.Instant

	admittedAt, turnedAt mono.Instant
	gaveUpAt             mono.Instant  // when a call last timed out
	gaveUpAfter          time.Duration // and after how long
}

// A Ticket ties a call's outcome to its start.
type Ticket struct {
	start   mono.Instant
	cohort  uint32
	watched uint32 // by the alarm; 0 if not
	index   int8   // in the cohort, from 1; 0 if it is in none
	scout   bool   // admitted over the cap
}

// Cap returns the most calls that may be in flight, or zero for any number.
func (l *Limit) Cap() int { return l.cap }

// News returns Cap, and whether it has changed since the last time.
func (l *Limit) News() (limit int, changed bool) {
	changed, l.announced = l.cap != l.announced, l.cap
	return l.cap, changed
}

// Start notes that a call was admitted, and is one of inFlight.
func (l *Limit) Start(now mono.Instant, inFlight int) Ticket {
	l.admittedAt = now
	l.cohort.offered++
	t := Ticket{start: now, cohort: l.cohort.id, scout: l.cap > 0 && inFlight > l.cap}
	if l.cap == 0 {
		t.watched = l.alarm.start(now, l.threshold())
	}
	if !l.cohort.full && !t.scout {
		t.index = int8(1 + l.cohort.add(now, inFlight, max(l.baseline/2, 50*time.Millisecond)))
	}
	return t
}

// Turn notes that a call found no room under the cap.
func (l *Limit) Turn(now mono.Instant) {
	l.turnedAt = now
	l.cohort.offered++
	l.cohort.turned++
}

// Starved reports whether a call should be admitted over the cap, as a scout. The
// calls in flight may be streams, or lost for good, and no load at all.
func (l *Limit) Starved(now mono.Instant) bool {
	return now.Sub(l.admittedAt) >= max(starvedAfter, min(l.threshold(), unknownThreshold))
}

// Finish notes a call's outcome.
func (l *Limit) Finish(t Ticket, outcome Outcome, now mono.Instant, inFlight int) {
	latency := now.Sub(t.start)
	l.alarm.finish(t.watched, outcome, latency > l.threshold())
	if outcome == TimedOut {
		l.gaveUpAt, l.gaveUpAfter = now, latency
	}
	switch {
	case t.scout && l.cap > 0 && outcome == Answered && latency <= l.threshold() && inFlight > l.cap:
		l.lift() // it has overtaken those who fill the cap, so they are no queue
	case t.index > 0 && t.cohort == l.cohort.id:
		s := &l.cohort.samples[t.index-1]
		s.outcome, s.latency = outcome, latency
	}
}

// Advance brings the cap up to date. Time alone can change it.
func (l *Limit) Advance(now mono.Instant, inFlight int) {
	if calm := now.Sub(l.turnedAt); l.cap > 0 && (calm >= acceptAfter || calm >= liftAfter && l.latest <= l.target()) {
		if calm >= acceptAfter && l.latest != timedOut {
			l.baseline = max(l.baseline, l.latest)
		}
		l.lift()
	}
	if l.alarm.sounds(now, l.threshold()) && l.cap == 0 {
		l.guard(now, inFlight)
	}
	if !l.cohort.full || now < l.nextRead {
		return
	}
	l.nextRead = now.Add(max(l.baseline/16, time.Millisecond))
	if p, final := l.cohort.median(now); final {
		if p.latency > 0 {
			l.learn(p, now)
		}
		l.heedRejections(now)
		l.cohort.restart()
	}
}

// threshold returns the latency beyond which a call is slow.
func (l *Limit) threshold() time.Duration {
	if l.baseline == 0 {
		return unknownThreshold
	}
	return max(troubleFactor*l.baseline, l.baseline+troubleMargin)
}

func (l *Limit) target() time.Duration {
	return max(time.Duration(targetFactor*float64(l.baseline)), l.baseline+targetMargin)
}

// guard sets the first cap, above what chance alone would add to inFlight.
func (l *Limit) guard(now mono.Instant, inFlight int) {
	l.cap = inFlight + int(2.5*math.Sqrt(float64(inFlight))) + 1
	l.turnedAt, l.latest = now, timedOut
	l.experiment, l.throughput, l.measuredAt, l.easy = experiment{}, 0, 0, 0
	l.cohort.restart()
}

func (l *Limit) lift() {
	l.cap = 0
	l.cohort.restart()
}
