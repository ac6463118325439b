package reauth

import (
	"sync"
	"time"

	"github.com/keel/keel/internal/schedule"
)

// A keeper holds a Policy's token, and decides when Token is called.
type keeper struct {
	mu      sync.Mutex
	current *token
	renewal *renewal // in flight, or nil

	// Since Token last succeeded:
	failure error
	retryAt time.Time
	pauses  *schedule.Backoff
}

// A renewal is one call of Token, which any number of calls wait for.
type renewal struct {
	reason string
	done   chan struct{} // closed once token or err is set
	token  *token
	err    error
}

// An offer is what the keeper has for a call.
type offer struct {
	token   *token   // that has not expired or been rejected, if any
	await   *renewal // that the call should wait for, if any
	start   *renewal // that the call must set going, if any
	failure error    // of the last renewal
	retryAt time.Time
}

// ask returns the offer for a call, which may start a renewal if mayRenew.
func (k *keeper) ask(mayRenew bool) offer {
	k.mu.Lock()
	defer k.mu.Unlock()
	o := offer{failure: k.failure, retryAt: k.retryAt}
	stage, reason := k.current.stage()
	if mayRenew && stage > fresh && k.renewal == nil && !time.Now().Before(k.retryAt) {
		k.renewal = &renewal{reason: reason, done: make(chan struct{})}
		o.start = k.renewal
	}
	if stage < spent {
		o.token = k.current
	}
	if stage > ageing {
		o.await = k.renewal
	}
	return o
}

// settle ends the renewal in flight with a token or an error.
func (k *keeper) settle(t *token, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.renewal.token, k.renewal.err = t, err
	k.renewal, k.failure = nil, err
	if err != nil {
		if k.pauses == nil {
			k.pauses = schedule.New(500*time.Millisecond, 2, 10*time.Second)
		}
		k.retryAt = time.Now().Add(k.pauses.Next())
		return
	}
	if k.current != nil && k.current.rejected && !k.current.accepted.Load() {
		t.trialEnds = time.Now().Add(grace)
	}
	k.current, k.retryAt, k.pauses = t, time.Time{}, nil
}

// reject notes a 401 for t, and reports whether another token is worth trying.
// If t has been replaced already, its successor is not affected.
func (k *keeper) reject(t *token) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if t == k.current && !t.accepted.Load() && time.Now().Before(t.trialEnds) {
		return false
	}
	t.rejected = true
	return true
}
