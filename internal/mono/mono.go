// Package mono reads the monotonic clock alone, which costs half of what
// time.Now does and fits in one word. It follows testing/synctest's clock.
package mono

import (
	"math"
	"time"
)

// An Instant is a reading of the clock. The zero Instant is before any reading.
type Instant int64

// Never is after any reading.
const Never Instant = math.MaxInt64

// lead keeps readings positive in a synctest bubble, whose clock starts in 2000.
const lead = 100 * 365 * 24 * time.Hour

var processStart = time.Now()

// Now returns the current Instant.
func Now() Instant { return Instant(time.Since(processStart) + lead) }

// Virtual reports whether the caller runs in a synctest bubble.
func Virtual() bool { return Now() < Instant(lead) }

// Add returns i+d, or Never if that overflows.
func (i Instant) Add(d time.Duration) Instant {
	if sum := i + Instant(d); d < 0 || sum >= i {
		return sum
	}
	return Never
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Time converts i to a time.Time.
func (i Instant) Time() time.Time { return processStart.Add(time.Duration(i) - lead) }

// Seconds converts a number of seconds that is not negative, saturating where
// a plain conversion would overflow.
func Seconds(s float64) time.Duration {
	if ns := math.Ceil(s * float64(time.Second)); ns < math.MaxInt64 {
		return time.Duration(ns)
	}
	return math.MaxInt64
}
