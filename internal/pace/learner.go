package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	markEvery = 100 * time.Millisecond
	catchUp   = 20 * time.Millisecond // of sending time that may be made up, since timers are late

	// With no Retry-After, a pause starts at firstPause and grows while 429s persist.
	firstPause, longestGuess = time.Second, 30 * time.Second

	// A stray 429 with no Retry-After is not worth a pause. Three together are, and
	// so is a steady 7% or more.
	strikeDecay, strikeLimit = 0.97, 2.8

	// The learned rate stays nearly flat, has doubled after doublingPeriods, and then
	// climbs steeply until it is dropped, as TCP's CUBIC probes for room. A period
	// is the length of the pause, within these bounds, times the trust in the rate.
	doublingPeriods, lastPeriod    = 20, 40
	shortestPeriod, longestPeriod  = time.Second, 10 * time.Second
	trustInEstimate, trustInTested = 0.5, 2
)

// A learner finds the rate of a server that only says 429. The calls that it
// accepted before a pause, over the time to the pause's end, are a rate that it
// can bear.
type learner struct {
	accepted int      // calls sent, less those throttled
	marks    [16]mark // a ring of recent counts
	newest   int
	resumed  mark // the count after the last pause, or at the first call

	strikes     float64
	blockedAt   mono.Instant // when the call that began the latest pause was sent
	throttledAt mono.Instant // when the latest pause began
	servedSince bool         // a call sent after that has been served
	guess       time.Duration

	rate           float64 // zero while calls are not paced
	floor, ceiling float64 // for rate, during this pause
	trust          float64
	since          mono.Instant
	period         time.Duration
	nextAt         mono.Instant
}

type mark struct {
	at       mono.Instant
	accepted int
}

func (l *learner) rateAt(now mono.Instant) float64 {
	if l.rate == 0 {
		return 0
	}
	periods := max(0, float64(now.Sub(l.since))/float64(l.period))
	if periods >= lastPeriod {
		l.rate = 0
		return 0
	}
	age := periods / doublingPeriods
	return l.rate * math.Exp2(age*age*age)
}

// wait returns how long a call with others ahead of it must wait for the pace.
func (l *learner) wait(now mono.Instant, ahead int) time.Duration {
	rate := l.rateAt(now)
	if rate == 0 {
		return 0
	}
	return l.nextAt.Sub(now) + mono.Seconds(float64(ahead)/rate)
}

func (l *learner) sent(now mono.Instant) {
	here := mark{now, l.accepted}
	if now.Sub(l.marks[l.newest].at) >= markEvery {
		l.newest = (l.newest + 1) % len(l.marks)
		l.marks[l.newest] = here
	}
	if l.resumed.at == 0 || l.servedSince && l.resumed.at <= l.throttledAt {
		l.resumed = here
	}
	l.accepted++
	if rate := l.rateAt(now); rate > 0 {
		l.nextAt = max(l.nextAt, now.Add(-catchUp)).Add(mono.Seconds(1 / rate))
	}
}

func (l *learner) served(sentAt mono.Instant) {
	l.strikes *= strikeDecay
	l.servedSince = l.servedSince || sentAt > l.throttledAt
}

// throttled learns from a 429, and returns how long to pause.
func (l *learner) throttled(sentAt, now mono.Instant, asked time.Duration) time.Duration {
	l.accepted--
	if l.strikes = l.strikes*strikeDecay + 1; asked == 0 && l.strikes < strikeLimit {
		return 0
	}

	if sentAt > l.throttledAt { // otherwise it was out when the pause began, and belongs to it
		l.beginPause(sentAt, now)
	}
	pause := cmp.Or(asked, l.guess)
	l.since = now.Add(pause)
	l.period = time.Duration(l.trust * float64(max(shortestPeriod, min(pause, longestPeriod))))
	if l.rate = max(l.floor, l.bearable(l.blockedAt.Add(pause))); l.rate > 0 {
		l.rate = max(min(l.rate, l.ceiling), 1/longestGuess.Seconds())
	}
	return pause
}

func (l *learner) beginPause(sentAt, now mono.Instant) {
	if !l.servedSince && l.guess > 0 { // the last pause was too short
		l.guess = min(l.guess*3/2, longestGuess)
	} else {
		l.guess = firstPause
		l.bound(l.rateAt(now))
	}
	l.blockedAt, l.throttledAt, l.servedSince = sentAt, now, false
}

// bound limits the next rate by the one that has just failed, if calls were paced.
func (l *learner) bound(failed float64) {
	l.floor, l.ceiling, l.trust = l.rate/2, 0.95*failed, trustInEstimate
	switch {
	case failed == 0:
		l.ceiling = math.Inf(1)
	case failed > 1.01*l.rate && failed < 2*l.rate: // it crept over the limit, which is just below
		l.floor, l.trust = 0.92*failed, trustInTested
	}
}

// bearable returns the best rate of accepted calls from any mark to end.
func (l *learner) bearable(end mono.Instant) (best float64) {
	for _, m := range append(l.marks[:], l.resumed) {
		if m.at != 0 && m.at <= l.blockedAt {
			best = max(best, float64(l.accepted-m.accepted)/end.Sub(m.at).Seconds())
		}
	}
	return best
}
