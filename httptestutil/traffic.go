package httptestutil

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Traffic says when the calls of a [Storm] are made. It holds no state. Bad
// values are reported when the storm runs.
type Traffic struct {
	phases []phase
	err    error
}

// A phase makes calls, and returns when the next phase may begin.
type phase func(ctx context.Context, c *callers)

type callers struct {
	random  *rand.Rand
	call    func()
	pending sync.WaitGroup // calls that outlive their phase
}

// Poisson returns calls that arrive at random, perSecond on average, for the
// given time. Like a service's users, they keep coming however slow it gets.
// A rate of zero is a pause.
func Poisson(perSecond float64, length time.Duration) Traffic {
	const maxRate = 1e6 // gaps must stay well above the clock's nanosecond
	return Traffic{
		err: errors.Join(
			invalidIf(!isAmount(perSecond) || perSecond > maxRate, "Poisson: rate %v is not between 0 and a million", perSecond),
			invalidIf(length < 0, "Poisson: length %v is negative", length)),
		phases: []phase{func(ctx context.Context, c *callers) {
			for left := length; ; {
				gap := scale(time.Second, c.random.ExpFloat64()/max(perSecond, 0))
				if !sleep(ctx, min(gap, left)) || gap >= left {
					return
				}
				left -= gap
				c.pending.Go(c.call)
			}
		}},
	}
}

// ClosedLoop returns a batch job: workers share a total number of calls, and each
// makes its next call as soon as its last has ended.
func ClosedLoop(workers, calls int) Traffic {
	return Traffic{
		err: invalidIf(workers < 1 || calls < 0, "ClosedLoop: %d workers cannot make %d calls", workers, calls),
		phases: []phase{func(ctx context.Context, c *callers) {
			var made atomic.Int64
			var working sync.WaitGroup
			for range min(workers, calls) {
				working.Go(func() {
					for ctx.Err() == nil && made.Add(1) <= int64(calls) {
						c.call()
					}
				})
			}
			working.Wait()
		}},
	}
}

// Then returns t followed by next, which is how a rate varies over time.
func (t Traffic) Then(next Traffic) Traffic {
	return Traffic{phases: slices.Concat(t.phases, next.phases), err: errors.Join(t.err, next.err)}
}

// run makes all the calls and waits for them to end.
func (t Traffic) run(ctx context.Context, random *rand.Rand, call func()) {
	c := &callers{random: random, call: call}
	for _, phase := range t.phases {
		phase(ctx, c)
	}
	c.pending.Wait()
}
