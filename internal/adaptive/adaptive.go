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
	unknownThreshold             = 10 * time.Second // stands in until there is a baseline
	// The same, for the latency to steer toward: enough of a queue to keep the host busy.
	targetFactor, targetMargin = 1.5, 10 * time.Millisecond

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

// learn takes in a cohort whose median is final.
func (l *Limit) learn(p point, now mono.Instant) {
	l.latest = p.latency
	l.trackBaseline(p.latency)
	switch {
	case l.cap == 0:
	case p.latency == timedOut:
		// Callers who give up make room, so nobody need press on the cap. But the host
		// may still be working through their calls, and must be given time to.
		l.turnedAt, l.easy = now, 0
		l.lower(p.inFlight / 4)
	default:
		l.adjust(p, now)
	}
}

// adjust moves a cap that is in force.
func (l *Limit) adjust(p point, now mono.Instant) {
	turned := float64(l.cohort.turned) / float64(l.cohort.offered)
	pressed := l.cohort.turned >= 2 && turned >= 0.02
	if pressed {
		l.throughput = max(0.9*l.throughput, p.inFlight/p.latency.Seconds())
	}
	// Calls that were given up may still be queued at the host, where we cannot count them.
	haunted := now.Sub(l.gaveUpAt) < 2*l.gaveUpAfter && p.latency > l.gaveUpAfter/2
	unqueued := !haunted && l.experiment.flat(p) || l.cap <= smallestCap
	measuring, onTarget := now.Sub(l.measuredAt) > remeasureEvery, p.latency <= l.target()

	switch {
	case unqueued && (measuring || !onTarget):
		l.baseline, l.measuredAt, l.experiment = p.latency, now, experiment{queued: true}
		l.raise(max(p.inFlight*targetFactor, l.throughput*l.target().Seconds()), now)
	case !measuring && onTarget:
		l.grow(p, now)
	case !measuring && pressed:
		l.easy = 0
		l.lower(p.inFlight * max(0.5, float64(l.target())/float64(p.latency)))
	case !measuring:
	case pressed && turned < 0.25 && !l.experiment.queued && !haunted:
		l.raise(p.inFlight*1.4, now) // so few are refused that it is cheaper to experiment upward
	case pressed || haunted:
		l.lower(p.inFlight / 2)
	case onTarget && l.throughput == 0:
		l.lift() // it was a blip
	}
}

// trackBaseline follows latency down readily, and up only through noise: a queue
// that grows slowly must not come to look normal.
func (l *Limit) trackBaseline(latency time.Duration) {
	switch ratio := float64(latency) / float64(l.baseline); {
	case latency == timedOut:
	case l.baseline == 0, l.cap > 0 && ratio < 1/targetFactor:
		l.baseline = latency
	case ratio < 1:
		l.baseline -= (l.baseline - latency) / 8
	case ratio < 1.25 && l.cap == 0:
		l.baseline += (latency - l.baseline) / 32
	}
}

// grow raises the cap toward the target latency if anyone wants the room, and
// faster for as long as no queue shows.
func (l *Limit) grow(p point, now mono.Instant) {
	if l.cohort.turned == 0 {
		return
	}
	headroom := min(targetFactor, float64(l.target())/float64(max(1, p.latency)))
	if headroom < 1.3 {
		l.easy = 0
		l.raise(p.inFlight*headroom, now)
		return
	}
	l.easy++
	l.raise(max(p.inFlight*headroom, float64(l.cap)*min(3, 1+0.2*float64(l.easy*l.easy))), now)
}

func (l *Limit) raise(to float64, now mono.Instant) {
	if now >= l.heldUntil {
		l.cap = max(l.cap, int(math.Ceil(min(to, math.MaxInt32))))
	}
}

func (l *Limit) lower(to float64) { l.cap = max(smallestCap, min(l.cap, int(math.Ceil(to)))) }

// heedRejections caps a host that sheds load by failing calls, and so never turns slow.
func (l *Limit) heedRejections(now mono.Instant) {
	score, most := l.cohort.rejections()
	if score == 0 {
		l.shedding *= 0.9
		return
	}
	if l.shedding = max(0, l.shedding+score-1); l.shedding >= sheddingProof {
		if l.cap == 0 || most < l.cap {
			l.cap = max(smallestCap, most)
		}
		l.turnedAt, l.measuredAt, l.heldUntil = now, now, now.Add(sheddingHold)
		l.shedding, l.easy = sheddingProof, 0
	}
}
