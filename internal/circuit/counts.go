package circuit

import (
	"fmt"
	"time"

	"github.com/keel/keel/internal/mono"
)

const buckets = 10

// counts are a closed circuit's outcomes, booked when they become known.
type counts struct {
	streak int // failures since the last success

	window  [buckets]tally // a ring
	newest  int
	newestT mono.Instant // when the newest bucket began
}

type tally struct{ calls, failures uint32 }

func (c *counts) succeed(r *Rules) {
	c.streak = 0
	if r.Ratio > 0 {
		c.current(r.Window).calls++
	}
}

// fail returns the rule that this failure breaks, if any, and the same in words.
func (c *counts) fail(r *Rules) (reason, cause string) {
	c.streak++
	if r.Consecutive > 0 && c.streak >= r.Consecutive {
		return "consecutive_failures", fmt.Sprintf("%d in a row failed (Breaker.ConsecutiveFailures)", c.streak)
	}
	if r.Ratio == 0 {
		return "", ""
	}

	bucket := c.current(r.Window)
	bucket.calls++
	bucket.failures++
	var calls, failures int64
	for _, b := range c.window {
		calls += int64(b.calls)
		failures += int64(b.failures)
	}
	if calls >= int64(r.MinCalls) && (float64(failures)/float64(calls) > r.Ratio || failures == calls) {
		return "failure_ratio", fmt.Sprintf("%d of %d calls failed (Breaker.FailureRatio)", failures, calls)
	}
	return "", ""
}

// current returns the bucket for now, after clearing those that have aged out.
func (c *counts) current(window time.Duration) *tally {
	width := max(1, window/buckets)
	if age := mono.Now().Sub(c.newestT); age >= width {
		for range min(age/width, buckets) {
			c.newest = (c.newest + 1) % buckets
			c.window[c.newest] = tally{}
		}
		c.newestT = c.newestT.Add(age - age%width)
	}
	return &c.window[c.newest]
}
