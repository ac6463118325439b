package keel

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/pace"
	"github.com/keel/keel/internal/table"
)

// samePause is how far apart two ends of one pause may seem, after their round trips.
const samePause = 100 * time.Millisecond

// A rateFleet is what a RateLimit keeps for its dealings with a Store.
type rateFleet struct {
	membership
	pulse
	heir    atomic.Pointer[rateLimitTransport] // put in charge by a registry update
	buckets table.Table[pace.Shared]

	mu    sync.Mutex
	heard map[string]mono.Instant // the ends of the fleet's pauses
	own   map[string]mono.Instant // the ends of those that a server asked of this member
}

func (t *rateLimitTransport) takeSharedToken(c call.Call, key table.Key, maxWait time.Duration) error {
	entry := t.limits.Get().fleet.buckets.Pin(key)
	defer entry.Unpin()
	terms := pace.Terms{Rate: t.rate, Alone: t.settings.LocalPerSecond}
	return t.verdict(c, entry.Name, "rate", entry.Value.Pass(c, storedBucket{t, entry.Name}, terms, maxWait))
}

// A storedBucket is one key's bucket in the Store.
type storedBucket struct {
	*rateLimitTransport
	key string
}

// Take implements pace.Source.
func (b storedBucket) Take(want pace.Claim) (pace.Grant, error) {
	fleet, store := &b.limits.Get().fleet, b.settings.Store
	claim := TokenClaim{
		Policy: b.settings.Name, Key: table.FleetID(b.key), Member: fleet.id(),
		PerSecond: want.PerSecond, Burst: want.Burst, Count: want.Count, Ahead: want.Ahead, Within: want.Within,
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	grant, err := store.TakeTokens(ctx, claim)
	fleet.report(&b.events, err, err == nil && want.Known && !grant.Known)

	giveBack := func(n int) {
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		defer cancel()
		_ = store.ReturnTokens(ctx, claim, grant, n) // at worst, a turn goes unused
	}
	return pace.Grant{Count: grant.Count, Balance: grant.Balance, Members: grant.Members, Return: giveBack}, err
}

// heedFleet applies any pause that the fleet knows of to a tenant's quota.
// After an idle time, it waits briefly for the news.
func (t *rateLimitTransport) heedFleet(c call.Call, key table.Key, tenant *table.Entry[quotaLine]) {
	if t.settings.Store == nil {
		return
	}
	f := &t.limits.Get().fleet
	if first := f.use(t); first != nil && !f.away.Load() {
		timer := time.NewTimer(min(pace.Patience, c.Left()/2))
		defer timer.Stop()
		select {
		case <-first:
		case <-timer.C:
		case <-c.Req.Context().Done():
		}
	}
	pause := f.pauseOf(tenant.Name)
	if pause > 0 && tenant.Value.Pause(pause) && pause > samePause { // not the echo of one just ended
		t.events.reportOutcome(c, nil, nil, Event{Kind: QuotaPaused, Reason: "fleet", Key: key.String(), Duration: pause})
	}
}

func (f *rateFleet) pauseOf(tenant string) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.heard)+len(f.own) == 0 {
		return 0
	}
	id := table.FleetID(tenant)
	return max(f.heard[id], f.own[id]).Sub(mono.Now())
}

// sharePause tells the fleet if an answer has left a tenant paused for longer than it knows.
func (t *rateLimitTransport) sharePause(tenant *table.Entry[quotaLine]) {
	if t.settings.Store == nil {
		return
	}
	f, pause := &t.limits.Get().fleet, tenant.Value.Status().PausedFor
	if pause == 0 {
		return
	}
	if known := f.pauseOf(tenant.Name); known > 0 && pause <= known+samePause {
		return
	}
	f.mu.Lock()
	if f.own == nil {
		f.own = map[string]mono.Instant{}
	}
	if len(f.own) < table.Capacity {
		f.own[table.FleetID(tenant.Name)] = mono.Now().Add(pause)
	}
	f.mu.Unlock()
	f.hurry(t)
}

func (t *rateLimitTransport) exchange() (linger time.Duration) {
	f := &t.limits.Get().fleet
	if heir := f.heir.Load(); heir != nil && heir.settings.Store != nil {
		t = heir
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	pauses, err := t.settings.Store.ExchangePauses(ctx, t.settings.Name, f.untold())
	if err == nil {
		now, heard := mono.Now(), make(map[string]mono.Instant, len(pauses))
		for id, left := range pauses {
			heard[id] = now.Add(left)
		}
		f.mu.Lock()
		f.heard = heard
		f.mu.Unlock()
	}
	f.report(&t.events, err, false)
	return idleAfter
}

// untold returns this member's pauses that the Store has not had, or has lost.
func (f *rateFleet) untold() map[string]time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, untold := mono.Now(), map[string]time.Duration{}
	maps.DeleteFunc(f.own, func(_ string, end mono.Instant) bool { return end <= now })
	for id, end := range f.own {
		if end.Sub(f.heard[id]) > samePause && len(untold) < mostNews {
			untold[id] = end.Sub(now)
		}
	}
	return untold
}

func (t *rateLimitTransport) sharedStatus(limits *rateLimits) []KeyStatus {
	return statusRows(&t.events, &limits.fleet.buckets, func(entry *table.Entry[pace.Shared], row *KeyStatus) {
		waiting, tokens := entry.Value.Status()
		row.Rate = &RateStatus{PerSecond: t.rate.PerSecond, Available: tokens, Waiting: waiting}
	})
}
