package pace

import (
	"slices"
	"sync"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
)

// Patience is the longest that a call waits for word from a fleet's store.
const Patience = 45 * time.Millisecond

const (
	// turnLength is how much of the bucket's future a member may claim at a time; at
	// least one token. It asks again when they are used, so members take turns.
	turnLength = 10 * time.Millisecond

	// gatherFor is how long calls wait for a claim that is out before they send another.
	gatherFor = 5 * time.Millisecond

	// trustFor is how long a balance serves to refuse calls without asking.
	trustFor = time.Second
)

// A Shared queues calls, first come, first served, for a bucket that a fleet shares.
//
// It claims tokens only for calls that wait, and for all of them at once, so no
// call costs more than one round trip. Tokens go to whoever is first when they fall
// due, and back to the bucket if nobody is left. The zero Shared is empty.
type Shared struct {
	mu      sync.Mutex
	source  Source
	terms   Terms
	queue   []*waiter
	due     []mono.Instant // of the tokens in hand, in order
	granted Grant          // the latest
	timer   *time.Timer

	claimed int          // tokens that have been asked for, with no answer yet
	askAt   mono.Instant // no claim is sent before this
	freeAt  mono.Instant // when the bucket has, or had, its next token
	heardAt mono.Instant

	own share
}

type waiter struct {
	by         mono.Instant
	done       chan struct{}
	retryAfter time.Duration // zero if it got a token
	queued     bool          // it had to wait for a token, and not just for an answer
}

// Pass gets c a token within maxWait. It gives up as soon as that is seen to be impossible.
func (s *Shared) Pass(c call.Call, source Source, terms Terms, maxWait time.Duration) (result Result) {
	began := mono.Now()
	w := &waiter{by: began.Add(max(0, min(maxWait, c.Left()))), done: make(chan struct{})}
	if s.join(w, source, terms) {
		var settled bool
		settled, result.Ended = c.Wait(w.done, min(Patience, c.Left()/2))
		if !settled && result.Ended == nil && !s.slipOut(w) {
			_, result.Ended = c.Wait(w.done, call.Forever)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := mono.Now()
	if result.RetryAfter = w.retryAfter; result.Ended != nil {
		s.leave(w, now)
		result.RetryAfter = max(1, s.turnOf(len(s.queue), now).Sub(now))
	}
	if w.queued {
		result.Waited = now.Sub(began)
	}
	return result
}

// join queues w, unless it stands no chance.
func (s *Shared) join(w *waiter, source Source, terms Terms) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.source = source; s.terms != terms {
		s.terms, s.heardAt = terms, 0
	}
	now := mono.Now()
	if !s.keeps(w, len(s.queue), now) {
		return false
	}
	s.queue = append(s.queue, w)
	s.advance(now)
	return true
}

func (s *Shared) leave(w *waiter, now mono.Instant) {
	if i := slices.Index(s.queue, w); i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
		s.advance(now)
	}
}

// slipOut serves w from this member's share, if only a late answer holds it up.
func (s *Shared) slipOut(w *waiter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.queued || !slices.Contains(s.queue, w) {
		return false
	}
	taken, _ := s.own.take(s.terms, 1)
	if taken == 1 {
		s.leave(w, mono.Now())
	}
	return taken == 1
}

// keeps reports whether w, at a place in the queue, may get a token in time.
func (s *Shared) keeps(w *waiter, place int, now mono.Instant) bool {
	switch turn := s.turnOf(place, now); {
	case turn <= now:
	case turn <= w.by:
		w.queued = true
	default:
		w.retryAfter = turn.Sub(now)
	}
	return w.retryAfter == 0
}

// turnOf returns the earliest that a place in the queue can have a token.
func (s *Shared) turnOf(place int, now mono.Instant) mono.Instant {
	switch {
	case place < len(s.due):
		return s.due[place]
	case len(s.due) == 0 && now.Sub(s.heardAt) > trustFor:
		return now
	}
	return s.freeAt.Add(s.terms.timeFor(float64(place - len(s.due))))
}

// advance hands out the tokens that are due, and sees to the next. mu is held.
func (s *Shared) advance(now mono.Instant) {
	s.admit(now)
	switch {
	case len(s.queue) == 0:
		s.giveBack()
		if s.timer != nil {
			s.timer.Stop()
		}
	case len(s.due) > 0:
		s.wakeIn(s.due[0].Sub(now))
	case len(s.queue) <= s.claimed:
	case now < s.askAt:
		s.wakeIn(s.askAt.Sub(now))
	default:
		s.claim(now)
	}
}

func (s *Shared) admit(now mono.Instant) {
	for len(s.queue) > 0 && len(s.due) > 0 && s.due[0] <= now {
		close(s.queue[0].done)
		s.queue[0] = nil
		s.queue, s.due = s.queue[1:], s.due[1:]
	}
}

func (s *Shared) wakeIn(d time.Duration) {
	if s.timer != nil {
		s.timer.Reset(d)
		return
	}
	s.timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.advance(mono.Now())
	})
}

func (s *Shared) giveBack() {
	if n := min(len(s.due), s.granted.Count); n > 0 && s.granted.Return != nil {
		go s.granted.Return(n)
		s.heardAt = 0
	}
	s.due = nil
}

// claim asks for the tokens that the queue lacks. mu is held.
func (s *Shared) claim(now mono.Instant) {
	claim := Claim{
		Rate: s.terms.Rate, Count: len(s.queue) - s.claimed,
		Known: s.own.countedAt != 0 && now.Sub(s.own.countedAt) < countLife/2,
	}
	claim.Ahead = int(max(1, min(s.terms.PerSecond*turnLength.Seconds(), float64(claim.Count))))
	for _, w := range s.queue {
		claim.Within = max(claim.Within, w.by.Sub(now))
	}
	s.claimed, s.askAt = s.claimed+claim.Count, now.Add(gatherFor)
	source := s.source
	go func() {
		grant, err := source.Take(claim)
		s.hear(claim, grant, err)
	}()
}

func (s *Shared) hear(claim Claim, grant Grant, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := mono.Now()
	s.claimed, s.heardAt = s.claimed-claim.Count, now
	if err != nil {
		s.goAlone(now)
	} else {
		s.accept(claim.Rate, grant, now)
	}

	s.admit(now)
	kept := 0
	s.queue = slices.DeleteFunc(s.queue, func(w *waiter) bool {
		if s.keeps(w, kept, now) {
			kept++
			return false
		}
		close(w.done)
		return true
	})
	s.advance(now)
}

func (s *Shared) accept(rate Rate, grant Grant, now mono.Instant) {
	for i := range grant.Count {
		s.due = append(s.due, now.Add(rate.timeFor(-grant.Balance-float64(i))))
	}
	slices.Sort(s.due)
	s.granted, s.freeAt = grant, now.Add(rate.timeFor(1-grant.Balance))
	s.own.note(s.terms, grant, now)
	if s.claimed == 0 {
		s.askAt = 0
	}
}

// goAlone serves the queue from this member's share. It takes no token ahead of
// time, so that the fleet's bucket takes over as soon as it is back.
func (s *Shared) goAlone(now mono.Instant) {
	taken, wait := s.own.take(s.terms, len(s.queue)-len(s.due))
	s.due = append(slices.Repeat([]mono.Instant{now}, taken), s.due...)
	s.granted, s.askAt, s.freeAt = Grant{}, now.Add(min(wait, askAgainWithin)), now.Add(wait)
	if wait == 0 { // there may be any number left
		s.heardAt = 0
	}
}

// Status returns the number of calls that wait, and about how many could go now.
func (s *Shared) Status() (waiting int, tokens float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earned := 1 + mono.Now().Sub(s.freeAt).Seconds()*s.terms.PerSecond
	return len(s.queue), max(0, min(earned, float64(s.terms.Burst)))
}
