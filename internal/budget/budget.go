// Package budget limits extra attempts to a share of the calls made.
package budget

import (
	"sync"
	"sync/atomic"

	"github.com/keel/keel/internal/mono"
)

// Rules say how an Account fills.
type Rules struct {
	Max       float64 // the balance at first, and at most
	PerCall   float64
	PerSecond float64
}

// An Account is one key's balance of attempts. The zero Account is full.
type Account struct {
	drawn atomic.Bool // spent is above zero; lets calls to a healthy host skip the lock

	mu      sync.Mutex
	spent   float64
	settled mono.Instant
}

// Earn credits one call.
func (a *Account) Earn(r Rules) {
	if a.drawn.Load() {
		a.change(r, -r.PerCall)
	}
}

// Charge takes one attempt from the balance, if there is one.
func (a *Account) Charge(r Rules) bool {
	_, ok := a.change(r, 1)
	return ok
}

// Refund undoes a Charge.
func (a *Account) Refund(r Rules) { a.change(r, -1) }

// Balance returns how many attempts are left.
func (a *Account) Balance(r Rules) float64 {
	balance, _ := a.change(r, 0)
	return balance
}

func (a *Account) change(r Rules, cost float64) (balance float64, ok bool) {
	const rounding = 1e-9 // ten calls that earn 0.1 each must pay for one attempt

	a.mu.Lock()
	defer a.mu.Unlock()
	now := mono.Now()
	a.spent = max(0, a.spent-now.Sub(a.settled).Seconds()*r.PerSecond)
	a.settled = now
	if ok = a.spent+cost <= r.Max+rounding; ok {
		a.spent = max(0, a.spent+cost)
	}
	a.drawn.Store(a.spent > 0)
	return max(0, r.Max-a.spent), ok
}
