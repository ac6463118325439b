// Package schedule is the backoff between tries, for every policy that makes them.
package schedule

import (
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A Backoff yields waits that grow, each varied by up to 25%. It is not safe for concurrent use.
type Backoff struct{ waits *backoff.ExponentialBackOff }

// New returns a Backoff whose waits start at first and never pass longest.
func New(first time.Duration, multiplier float64, longest time.Duration) *Backoff {
	const noOverflow = 100 * 365 * 24 * time.Hour // the library's jitter can overflow
	longest = min(longest, noOverflow)
	return &Backoff{backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(first, longest)),
		backoff.WithMultiplier(multiplier),
		backoff.WithMaxInterval(longest),
		backoff.WithRandomizationFactor(0.25),
		backoff.WithMaxElapsedTime(0),
	)}
}

// Next returns the next wait.
func (b *Backoff) Next() time.Duration {
	wait, longest := b.waits.NextBackOff(), b.waits.MaxInterval
	if wait > longest {
		// Clamping would put half of all callers in step, exactly at the cap.
		return longest - (wait - longest)
	}
	return wait
}
