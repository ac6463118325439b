package call

import (
	"sync"
	"time"

	"github.com/keel/keel/internal/mono"
)

// An alarm is the one timer for all of a watch's limits. Progress never resets
// it: when it fires early, it sets itself again.
type alarm struct {
	watch     *watch
	allowance [StreamIdle + 1]time.Duration

	mu      sync.Mutex
	timer   *time.Timer
	firesAt mono.Instant // Never while the timer is not set
	since   mono.Instant // when the wait in progress began

	passed Limit // once the watch has expired
}

// Run implements later.Task: the call has lasted long enough to need a timer.
func (w *watch) Run() { w.arm(new(alarm)) }

func (w *watch) arm(a *alarm) {
	a.watch, a.firesAt, a.since = w, mono.Never, mono.Now()
	if w.keeper != nil {
		for limit := Headers; limit <= StreamIdle; limit++ {
			a.allowance[limit] = w.keeper.Allowance(w.call, limit)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	w.alarm.Store(a)
	a.set(a.since)
}

func (a *alarm) beginWait(limit Limit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.since = mono.Now()
	a.watch.waiting.Store(uint32(limit))
	a.set(a.since)
}

// due returns the next limit to pass, and when. mu is held.
func (a *alarm) due() (mono.Instant, Limit) {
	w := a.watch
	due, limit := mono.Never, Limit(w.waiting.Load())
	if allowance := a.allowance[limit]; allowance > 0 {
		since := a.since
		if limit == Headers {
			since = max(since, w.upload.Progress())
		}
		due = since.Add(allowance)
	}
	if w.call.Pending() && w.call.deadline <= due {
		return w.call.deadline, Total
	}
	return due, limit
}

// set makes sure that the timer fires in time. mu is held.
func (a *alarm) set(now mono.Instant) {
	due, _ := a.due()
	if due >= a.firesAt || a.watch.state.Load() != running {
		return
	}
	if a.firesAt = due; a.timer == nil {
		a.timer = time.AfterFunc(due.Sub(now), a.fire)
	} else {
		a.timer.Reset(due.Sub(now))
	}
}

func (a *alarm) fire() {
	if !a.overdue() {
		return
	}
	w, how := a.watch, expired
	if w.Context.Err() != nil { // the caller was first, and the error is theirs
		how = finished
	}
	if w.end(how) {
		w.body.abandon()
		if how == expired && Limit(w.waiting.Load()) != Headers {
			time.AfterFunc(Grace, w.interrupt)
		}
		w.upload.Abort() // HTTP/1 does not return while a Read of the upload blocks
	}
}

// interrupt closes a body that has not ended with its context. The others get a
// moment to, so that the layers below see a stall and not a Close.
func (w *watch) interrupt() {
	if w.body.src != nil && !w.body.closed.Load() {
		_ = w.body.src.Close()
	}
}

// overdue reports whether a limit has passed, and otherwise sets the timer again.
func (a *alarm) overdue() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.firesAt == 0 {
		return false
	}
	now := mono.Now()
	if due, limit := a.due(); due <= now {
		a.passed, a.firesAt = limit, 0 // never to be set again
		return true
	}
	a.firesAt = mono.Never
	a.set(now)
	return false
}

// stop frees the timer. a is nil if it is yet to be made, and then sets none.
func (a *alarm) stop() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
	}
}
