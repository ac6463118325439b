package pace

import (
	"net/http"
	"sync"
	"time"

	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/mono"
)

const (
	// A wait of over absurd is taken for a fault in the server, and ignored. A shorter
	// one is obeyed for at most longestPause, after which one call asks again.
	absurd       = 25 * time.Hour
	longestPause = time.Hour

	scoutEvery = time.Second // while the first call after a reset has no answer
)

// A Quota is a Supply that follows what a server says about one tenant. Each
// permit must be followed by Answer or Unsent. The zero Quota holds nothing back.
type Quota struct {
	mu          sync.Mutex
	unanswered  int
	pausedUntil mono.Instant
	window      window
	learner     learner
	changed     signal
}

// A window is the quota that a server has stated.
type window struct {
	known     bool
	limit     int
	remaining int          // the lowest stated; unanswered calls are still to come off it
	resetAt   mono.Instant // when there is more
	asOf      mono.Instant // calls sent since then see a later count
	openedAt  mono.Instant // calls sent before then count against an earlier window
	guessed   bool         // the reset has passed, and no answer has confirmed it
}

// Take implements Supply.
func (q *Quota) Take() (time.Duration, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := mono.Now()
	wait := q.pausedUntil.Sub(now)
	if wait <= 0 {
		wait = q.learner.wait(now, 0)
	}
	if wait <= 0 {
		wait = q.window.take(now, q.unanswered)
	}
	if wait > 0 {
		return wait, q.changed.await()
	}
	q.unanswered++
	q.learner.sent(now)
	return 0, nil
}

func (w *window) take(now mono.Instant, unanswered int) (wait time.Duration) {
	switch {
	case !w.known:
		return 0
	case now >= w.resetAt:
		// A spent quota may come back whole or call by call: one call finds out.
		if w.remaining > 0 && !w.guessed {
			w.remaining = max(w.remaining, w.limit)
		}
		if !w.guessed {
			w.openedAt = now
		}
		w.resetAt, w.guessed = now.Add(scoutEvery), true
		return 0
	case w.remaining > unanswered:
		return 0
	}
	return w.resetAt.Sub(now)
}

// Estimate implements Supply.
func (q *Quota) Estimate(ahead int) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := mono.Now()
	return q.closedFor(now) + max(0, q.learner.wait(now, ahead))
}

// closedFor returns how long the server has ruled out any call.
func (q *Quota) closedFor(now mono.Instant) time.Duration {
	until := max(now, q.pausedUntil)
	if w := q.window; w.known && w.remaining == 0 && !w.guessed {
		until = max(until, w.resetAt)
	}
	return until.Sub(now)
}

// Unsent returns a permit that was not used.
func (q *Quota) Unsent() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unanswered--
	q.learner.accepted--
	q.changed.send()
}

// Answer learns from the response, nil if there was none, to a call that got its
// permit by sentAt. If that closes an open quota, it returns for how long and why.
func (q *Quota) Answer(sentAt mono.Instant, resp *http.Response) (pause time.Duration, reason string) {
	var said statement
	if resp != nil {
		said = read(resp)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.changed.send()
	now := mono.Now()
	wasOpen := q.closedFor(now) == 0
	q.unanswered--

	reason = "quota_spent"
	switch {
	case said.hasQuota:
		q.window.update(said.quota, sentAt, now)
	case resp != nil && q.window.guessed && sentAt >= q.window.openedAt:
		q.window = window{} // the server has stopped saying
	}
	switch spent := said.hasQuota && said.quota.Remaining == 0 && said.quota.Reset > 0; {
	case said.throttled && !spent:
		reason = "throttled"
		q.pause(now, q.learner.throttled(sentAt, now, said.retryAfter))
	case said.retryAfter > 0:
		reason = "retry_after"
		q.pause(now, said.retryAfter)
	case resp != nil && !said.throttled:
		q.learner.served(sentAt)
	}

	if wasOpen {
		pause = q.closedFor(now)
	}
	return pause, reason
}

// Pause rules out any call for d, and reports whether the quota was open.
func (q *Quota) Pause(d time.Duration) (wasOpen bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := mono.Now()
	wasOpen = q.closedFor(now) == 0
	q.pause(now, d)
	return wasOpen
}

func (q *Quota) pause(now mono.Instant, d time.Duration) {
	if d <= 0 {
		return
	}
	q.pausedUntil = max(q.pausedUntil, now.Add(min(d, longestPause)))
	if !q.window.known && q.learner.rate == 0 {
		// With no rate to keep to, all who wait would go at once. Send one first.
		q.window = window{known: true, resetAt: q.pausedUntil, asOf: now}
	}
}

// update takes in a stated quota. Answers overtake one another, so a higher count
// is believed only from a call that was sent after the lower one was heard.
func (w *window) update(said hint.Quota, sentAt, now mono.Instant) {
	if sentAt < w.openedAt || w.known && !w.guessed && sentAt < w.asOf && said.Remaining >= w.remaining {
		return
	}
	resetAt := now.Add(min(said.Reset, longestPause))
	sameWindow := w.known && !w.guessed && said.Remaining < w.remaining && w.resetAt > now
	if sameWindow && resetAt.Sub(w.resetAt) < time.Second {
		resetAt = min(resetAt, w.resetAt) // servers round up to whole seconds
	}
	w.known, w.guessed, w.resetAt, w.asOf = true, false, resetAt, now
	w.limit, w.remaining = said.Limit, said.Remaining
}

// A statement is what one response says, with absurd values dropped.
type statement struct {
	throttled  bool
	retryAfter time.Duration
	quota      hint.Quota
	hasQuota   bool
}

func read(resp *http.Response) (s statement) {
	s.throttled = resp.StatusCode == http.StatusTooManyRequests
	if resp.StatusCode >= http.StatusBadRequest {
		if wait, _ := hint.RetryAfter(resp.Header); wait < absurd {
			s.retryAfter = min(wait, longestPause)
		}
	}
	// A cached response tells of a quota long gone.
	if _, cached := resp.Header["X-From-Cache"]; !cached {
		s.quota, s.hasQuota = hint.QuotaOf(resp.Header)
		s.hasQuota = s.hasQuota && s.quota.Reset < absurd
	}
	return s
}

// A QuotaStatus is what a Quota knows.
type QuotaStatus struct {
	Remaining int // -1 if unknown
	PerSecond float64
	PausedFor time.Duration
}

// Status returns what q knows.
func (q *Quota) Status() QuotaStatus {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := mono.Now()
	status := QuotaStatus{Remaining: -1, PerSecond: q.learner.rateAt(now), PausedFor: q.closedFor(now)}
	if q.window.known && !q.window.guessed && now < q.window.resetAt {
		status.Remaining = q.window.remaining
	}
	return status
}
