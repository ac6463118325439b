package adaptive

import (
	"math"
	"time"

	"github.com/keel/keel/internal/mono"
)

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
	backlog := now.Sub(l.gaveUpAt) < 2*l.gaveUpAfter && p.latency > l.gaveUpAfter/2
	unqueued := !backlog && l.experiment.flat(p) || l.cap <= smallestCap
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
	case pressed && turned < 0.25 && !l.experiment.queued && !backlog:
		l.raise(p.inFlight*1.4, now) // so few are refused that it is cheaper to experiment upward
	case pressed || backlog:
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
