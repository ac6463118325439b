package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	// assumedMembers is the size of a fleet that has never been counted.
	assumedMembers = 10

	// countLife is how long a Source remembers a member. The highest count stands for
	// as long, since a Source that has just restarted counts too few.
	countLife = 30 * time.Second

	askAgainWithin = 100 * time.Millisecond
)

// A Source is a bucket that a fleet shares. Take runs on a goroutine of its own.
type Source interface {
	Take(Claim) (Grant, error)
}

// Terms are a shared bucket's settings.
type Terms struct {
	Rate
	Alone float64 // a member's rate while the Source fails; zero for an equal share
}

// A Claim asks for Count tokens. Up to Ahead of them may be earned later, Within a time.
type Claim struct {
	Rate
	Count, Ahead int
	Within       time.Duration
	Known        bool // the Source should remember this member
}

// A Grant answers a Claim.
type Grant struct {
	Count   int
	Balance float64     // below zero while tokens are promised ahead
	Members int         // that draw on the bucket
	Return  func(n int) // gives back the last n
}

// timeFor returns how long it takes to earn tokens, which may be fewer than none.
func (r Rate) timeFor(tokens float64) time.Duration {
	const longest = float64(50 * 365 * 24 * time.Hour) // sums of such times do not overflow
	return time.Duration(max(-longest, min(math.Ceil(tokens/r.PerSecond*float64(time.Second)), longest)))
}

// A share is what one member may send while its Source fails.
type share struct {
	bucket    Bucket
	members   int
	peakAt    mono.Instant
	countedAt mono.Instant
}

// note learns from a grant. Its tokens come out of the share too, so that a Source
// that comes and goes does not give a new burst each time.
func (s *share) note(terms Terms, grant Grant, now mono.Instant) {
	if s.countedAt = now; grant.Members >= s.members || now.Sub(s.peakAt) > countLife {
		s.members, s.peakAt = grant.Members, now
	}
	s.take(terms, grant.Count)
}

// take takes up to n tokens. If there are fewer, it returns the wait for the next.
func (s *share) take(terms Terms, n int) (taken int, wait time.Duration) {
	perSecond := cmp.Or(terms.Alone, terms.PerSecond/float64(cmp.Or(s.members, assumedMembers)))
	burst := math.Round(float64(terms.Burst) * min(1, perSecond/terms.PerSecond))
	s.bucket.Set(Rate{PerSecond: perSecond, Burst: int(max(1, min(burst, math.MaxInt32)))})
	for ; taken < n; taken++ {
		if wait, _ = s.bucket.Take(); wait > 0 {
			break
		}
	}
	return taken, wait
}
