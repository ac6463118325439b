package keel

import (
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/pace"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// RateLimit spaces calls out. They wait their turn, first come, first served. One
// that cannot go within MaxWait and its deadline gets an error that matches
// ErrRateLimited, as soon as that is known.
type RateLimit struct {
	// Name tells this policy from others in events and across registry updates.
	Name string

	// PerSecond is the steady rate. It is required unless FollowServer is set.
	PerSecond float64

	// Burst is how many calls may go at once. Zero means one second's worth, at least 1.
	Burst int

	// MaxWait is how long a call may wait. Zero means 30s. It may be NoWait.
	MaxWait time.Duration

	// FollowServer also keeps to what the server says of its quota, in rate-limit
	// headers and Retry-After, and learns the rate from 429s where it says nothing.
	// Each credential has a quota of its own within a key.
	FollowServer bool

	// Key says which calls share a rate. Nil means the origin.
	Key KeyFunc

	// Store makes PerSecond and Burst those of a whole fleet: of the RateLimits of the
	// same Name in all processes. They also share the pauses that a server asks for.
	// Nil shares nothing.
	Store RateStore

	// LocalPerSecond is this process's rate while the Store fails. Zero means
	// PerSecond divided by the number of processes that were last seen to use the
	// key, or by 10 if the Store has never said.
	LocalPerSecond float64

	limits state.Cell[rateLimits]
}

// rateLimits are a RateLimit's state.
type rateLimits struct {
	buckets table.Table[bucketLine]
	quotas  table.Table[quotaLine]
	fleet   rateFleet
}

type bucketLine struct {
	pace.Line
	pace.Bucket
}

type quotaLine struct {
	pace.Line
	pace.Quota
}

func (r *RateLimit) effective() *RateLimit {
	defaults := &RateLimit{MaxWait: 30 * time.Second}
	if r.PerSecond > 0 {
		defaults.Burst = int(max(1, min(r.PerSecond, math.MaxInt32)))
	}
	return settings.Copy(defaults, r)
}

// String returns the effective settings.
func (r *RateLimit) String() string { return settings.Describe("RateLimit", r.effective()) }

// Wrap implements Policy.
func (r *RateLimit) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("RateLimit", next)
	check.That(r.PerSecond != 0 || r.FollowServer, "PerSecond", "is required unless FollowServer is set")
	check.Number("PerSecond", r.PerSecond)
	check.Count("Burst", r.Burst)
	check.That(r.MaxWait >= NoWait, "MaxWait", fmt.Sprintf("is %v, but cannot be negative, except for NoWait", r.MaxWait))
	check.That(r.Store == nil || !settings.IsNil(r.Store), "Store", "holds a nil pointer")
	check.Number("LocalPerSecond", r.LocalPerSecond)
	check.That(r.LocalPerSecond == 0 || r.PerSecond != 0, "LocalPerSecond", "needs PerSecond to be set")
	if err := check.Err(); err != nil {
		return nil, err
	}
	e := r.effective()
	return &rateLimitTransport{
		Layer:    call.Over(next),
		settings: e,
		rate:     pace.Rate{PerSecond: e.PerSecond, Burst: e.Burst},
		limits:   &r.limits,
		events:   NewReporter(next, "ratelimit", r.Name),
	}, nil
}

type rateLimitTransport struct {
	call.Layer
	settings *RateLimit
	rate     pace.Rate
	limits   *state.Cell[rateLimits]
	events   Reporter
}

func (t *rateLimitTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *rateLimitTransport) Serve(c call.Call) (*http.Response, error) {
	if c.Ended() { // it must not use up a token
		upload.Close(c.Req)
		return nil, c.Err()
	}
	key, maxWait := t.settings.Key.of(c.Req), t.settings.MaxWait
	if !c.Scope.MayQueue() {
		maxWait = NoWait
	}
	if t.settings.FollowServer {
		return t.follow(c, key, maxWait)
	}
	if err := t.takeToken(c, key, maxWait); err != nil {
		return nil, err
	}
	return t.Next.Serve(c)
}

func (t *rateLimitTransport) takeToken(c call.Call, key table.Key, maxWait time.Duration) error {
	if t.rate.PerSecond == 0 {
		return nil
	}
	if t.settings.Store != nil {
		return t.takeSharedToken(c, key, maxWait)
	}
	entry := t.limits.Get().buckets.Pin(key)
	defer entry.Unpin()
	entry.Value.Set(t.rate)
	return t.verdict(c, entry.Name, "rate", entry.Value.Pass(c, &entry.Value.Bucket, maxWait))
}

// verdict reports a call's time in a line, and returns its error if it did not pass.
func (t *rateLimitTransport) verdict(c call.Call, key, reason string, result pace.Result) (err error) {
	if result == (pace.Result{}) {
		return nil
	}
	if result.RetryAfter > 0 {
		limited := &Error{Policy: "ratelimit", Key: key, Err: ErrRateLimited, RetryAfter: result.RetryAfter}
		if limited.detail = "no turn in time (RateLimit.PerSecond, RateLimit.MaxWait)"; reason == "quota" {
			limited.detail = "the server's quota allows no call in time (RateLimit.FollowServer, RateLimit.MaxWait)"
		}
		if result.Ended != nil {
			err = t.events.interrupted(c, result.Ended, limited)
		} else {
			err = t.events.refuse(c, reason, limited)
		}
	}
	t.events.reportWait(c, key, result.Waited, err)
	return err
}

func (t *rateLimitTransport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*rateLimitTransport); ok {
		t.limits.Inherit(old.limits)
		t.limits.Get().fleet.heir.Store(t)
		if t.rate.PerSecond > 0 { // those who wait now get the new rate
			for _, entry := range t.limits.Get().buckets.Entries() {
				entry.Value.Set(t.rate)
			}
		}
	}
}

func (t *rateLimitTransport) status() []KeyStatus {
	limits := t.limits.Peek()
	if limits == nil {
		return nil
	}
	buckets := statusRows(&t.events, &limits.buckets, func(entry *table.Entry[bucketLine], row *KeyStatus) {
		row.Rate = &RateStatus{PerSecond: t.rate.PerSecond, Available: entry.Value.Tokens(), Waiting: entry.Value.Waiting()}
	})
	if t.settings.Store != nil {
		buckets = t.sharedStatus(limits)
	}
	return append(buckets, statusRows(&t.events, &limits.quotas, func(entry *table.Entry[quotaLine], row *KeyStatus) {
		known := entry.Value.Status()
		row.Rate = &RateStatus{
			Learned: true, PerSecond: known.PerSecond, Available: float64(known.Remaining),
			Waiting: entry.Value.Waiting(), PausedFor: known.PausedFor,
		}
	})...)
}
