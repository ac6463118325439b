// Package pace decides when a call may be sent: by a token bucket, or by what the
// server says of its quota.
package pace

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
)

// A Supply hands out permission to send. It is safe for concurrent use.
type Supply interface {
	// Take takes one permit and returns zero, or returns how long to wait before
	// asking again, and a channel, possibly nil, that is closed to end the wait early.
	Take() (wait time.Duration, changed <-chan struct{})

	// Estimate returns the least that a call must wait with others ahead of it.
	Estimate(ahead int) time.Duration
}

// A Line queues calls for a Supply, first come, first served. Only the call at its
// head asks, and it takes its permit as it leaves, so those who give up cost
// nothing. The zero Line is empty.
type Line struct {
	waiting atomic.Int32
	once    sync.Once
	turn    chan struct{} // holds a value while no call is at the head
}

// A Result is how a call's time in a Line ended.
type Result struct {
	Waited     time.Duration
	RetryAfter time.Duration // above zero if the call did not get a permit
	Ended      error         // why the call itself ended, if it did
}

// Waiting returns the number of calls in the line.
func (l *Line) Waiting() int { return int(l.waiting.Load()) }

// Pass gets c a permit within maxWait. It gives up as soon as that is seen to be impossible.
func (l *Line) Pass(c call.Call, s Supply, maxWait time.Duration) Result {
	if l.Waiting() == 0 {
		if wait, _ := s.Take(); wait == 0 || maxWait <= 0 {
			return Result{RetryAfter: wait}
		}
	}

	ahead := int(l.waiting.Add(1)) - 1
	defer l.waiting.Add(-1)
	if estimate := s.Estimate(ahead); maxWait <= 0 || estimate > maxWait || estimate >= c.Left() {
		return Result{RetryAfter: max(1, estimate)}
	}

	began := mono.Now()
	passed, ended := l.wait(c, s, began.Add(maxWait))
	result := Result{Waited: mono.Now().Sub(began), Ended: ended}
	if !passed {
		result.RetryAfter = max(1, s.Estimate(l.Waiting()-1))
	}
	return result
}

func (l *Line) wait(c call.Call, s Supply, giveUpAt mono.Instant) (passed bool, ended error) {
	l.once.Do(func() {
		l.turn = make(chan struct{}, 1)
		l.turn <- struct{}{}
	})
	atHead, ended := c.Wait(l.turn, giveUpAt.Sub(mono.Now()))
	if !atHead {
		return false, ended
	}
	defer func() { l.turn <- struct{}{} }()

	for ended == nil {
		wait, changed := s.Take()
		if wait == 0 {
			return true, nil
		}
		left := giveUpAt.Sub(mono.Now())
		if estimate := s.Estimate(0); left <= 0 || estimate > left || estimate >= c.Left() {
			break
		}
		_, ended = c.Wait(changed, min(wait, left))
	}
	return false, ended
}

// A signal wakes the head of a line. Its owner's lock guards it.
type signal struct{ c chan struct{} }

func (s *signal) await() <-chan struct{} {
	if s.c == nil {
		s.c = make(chan struct{})
	}
	return s.c
}

func (s *signal) send() {
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}
