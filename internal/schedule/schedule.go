// Package schedule is the backoff between tries, for every policy that makes them.
package schedule

import (
	"time"

	"github.com/cenkalti/backoff/v7"
)

// A Backoff yields waits that grow, each varied by up to 25%. It is not safe for concurrent use.
type Backoff struct{ waits backoff.ExponentialBackOff }

// New returns a Backoff whose waits start at first and never pass longest.
// Both must be positive.
func New(first time.Duration, multiplier float64, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: first, Multiplier: multiplier, MaxInterval: longest, RandomizationFactor: 0.25,
	}}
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
