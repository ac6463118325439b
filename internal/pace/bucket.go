package pace

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keel/keel/internal/mono"
)

// A Rate is a bucket's settings.
type Rate struct {
	PerSecond float64
	Burst     int
}

// A Bucket is a Supply of tokens. It must be Set before it is used.
type Bucket struct {
	// mu is held while the time is read and used. A Limiter that sees time run
	// backwards mints tokens.
	mu      sync.Mutex
	rate    Rate
	limiter *rate.Limiter
	changed signal
}

// Set changes the rate and keeps the tokens. A new bucket is full.
func (b *Bucket) Set(r Rate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.rate == r:
		return
	case b.limiter == nil:
		b.limiter = rate.NewLimiter(rate.Limit(r.PerSecond), r.Burst)
	default:
		now := mono.Now().Time()
		b.limiter.SetLimitAt(now, rate.Limit(r.PerSecond))
		b.limiter.SetBurstAt(now, r.Burst)
	}
	b.rate = r
	b.changed.send()
}

// Take implements Supply.
func (b *Bucket) Take() (time.Duration, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now().Time()
	if b.limiter.AllowN(now, 1) {
		return 0, nil
	}
	return max(1, b.timeTo(1, now)), b.changed.await()
}

// Estimate implements Supply.
func (b *Bucket) Estimate(ahead int) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.timeTo(ahead+1, mono.Now().Time())
}

func (b *Bucket) timeTo(tokens int, now time.Time) time.Duration {
	return mono.Seconds(max(0, float64(tokens)-b.limiter.TokensAt(now)) / b.rate.PerSecond)
}

// Tokens returns how many calls could go at once.
func (b *Bucket) Tokens() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limiter == nil {
		return 0
	}
	return max(0, b.limiter.TokensAt(mono.Now().Time()))
}
