package call

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/upload"
)

// A Limit names one of a timeout's settings.
type Limit uint8

// The limits that can pass.
const (
	Total Limit = iota
	Headers
	Idle
	StreamIdle
)

// A Timekeeper is the policy that set a limit.
type Timekeeper interface {
	// Expired reports that limit has passed, and returns the error for the
	// caller. below is what the layers below returned, if anything.
	Expired(c Call, limit Limit, below error) error
}

// Limits are what Watch enforces besides the call's own deadline. Zero is off.
type Limits struct {
	Headers    time.Duration
	Idle       time.Duration
	StreamIdle time.Duration // stands in for Idle on a text/event-stream
	Owner      Timekeeper
}

// A watch enforces limits on one call with one timer. It is also the call's
// context, request copy and body wrapper, so that they take one allocation.
//
// Progress never resets the timer: when it fires early, it sets itself again.
type watch struct {
	context.Context
	cancel context.CancelCauseFunc
	req    http.Request
	body   body
	upload *upload.Body
	call   Call // as it came, with the caller's context
	owner  Timekeeper

	expired atomic.Bool

	mu       sync.Mutex
	timer    *time.Timer
	firesAt  mono.Instant  // Never while the timer is not set
	blocked  mono.Instant  // when the wait for headers or for a Read began; 0 if there is none
	patience time.Duration // how long such a wait may last
	limit    Limit         // what patience stands for; once expired, what passed
	finished bool
	err      error // made by the first Read that meets the expiry
}

// Watch serves c through next, and ends it when its deadline or a limit passes.
func Watch(c Call, limits Limits, next Handler) (resp *http.Response, err error) {
	w := &watch{call: c, owner: limits.Owner, firesAt: mono.Never, patience: limits.Headers, limit: Headers}
	w.Context, w.cancel = context.WithCancelCause(c.Req.Context())
	req, followed := upload.Follow(c.Req)
	w.req, w.upload = *req.WithContext(w), followed

	streaming := false
	defer func() {
		if !streaming {
			w.finish()
		}
	}()

	w.mu.Lock()
	w.block()
	w.mu.Unlock()
	resp, err = next.Serve(Call{Req: &w.req, Scope: c.Scope, Above: c.Above})

	w.mu.Lock()
	if w.expired.Load() {
		w.mu.Unlock()
		if err == nil {
			_ = resp.Body.Close()
		}
		return nil, w.expiry(err)
	}
	w.blocked = 0
	w.mu.Unlock()
	if err != nil {
		// A layer below can see the deadline pass before our timer does.
		if c.owner != nil && mono.Now() >= c.deadline && w.Context.Err() == nil {
			err = c.owner.Expired(c, Total, err)
		}
		return nil, err
	}

	if streaming = Streams(resp); streaming {
		w.body.src, w.body.watch, resp.Body = resp.Body, w, &w.body
		w.awaitBody(resp, limits)
	}
	return resp, nil
}

func (w *watch) awaitBody(resp *http.Response, limits Limits) {
	patience, limit := limits.Idle, Idle
	if limits.StreamIdle != limits.Idle && isEventStream(resp) {
		patience, limit = limits.StreamIdle, StreamIdle
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.expired.Load() {
		w.patience, w.limit = patience, limit
	}
}

func isEventStream(resp *http.Response) bool {
	const mediaType = "text/event-stream"
	values := resp.Header["Content-Type"]
	return len(values) > 0 && len(values[0]) >= len(mediaType) && strings.EqualFold(values[0][:len(mediaType)], mediaType)
}

// Deadline shows the total timeout to the layers below.
func (w *watch) Deadline() (time.Time, bool) {
	parent, ok := w.Context.Deadline()
	if w.call.owner != nil {
		if own := w.call.deadline.Time(); !ok || own.Before(parent) {
			return own, true
		}
	}
	return parent, ok
}

// Err tells a timeout from a cancellation, as a context with a deadline would.
func (w *watch) Err() error {
	err := w.Context.Err()
	if err != nil && w.expired.Load() {
		return context.DeadlineExceeded
	}
	return err
}

func (w *watch) read(p []byte) (int, error) {
	w.mu.Lock()
	if w.expired.Load() {
		w.mu.Unlock()
		return 0, w.readExpiry()
	}
	w.block()
	w.mu.Unlock()

	n, err := w.body.src.Read(p)

	w.mu.Lock()
	w.blocked = 0
	w.finished = w.finished || err != nil
	w.mu.Unlock()
	if err != nil && w.expired.Load() {
		// Even for EOF: a server that sees us leave may end the body politely.
		err = w.readExpiry()
	}
	return n, err
}

func (w *watch) readExpiry() error {
	if w.err == nil { // only Read gets here, and reads are not concurrent
		w.err = w.expiry(nil)
	}
	return w.err
}

func (w *watch) expiry(below error) error {
	if w.limit == Total {
		return w.call.owner.Expired(w.call, Total, below)
	}
	return w.owner.Expired(w.call, w.limit, below)
}

// block begins a wait, and makes sure that the timer fires in time. mu is held.
func (w *watch) block() {
	if w.finished || (w.patience == 0 && w.timer != nil) {
		return
	}
	now := mono.Now()
	if w.patience > 0 {
		w.blocked = now
	}
	if due, _ := w.due(); due < w.firesAt {
		w.set(due, now)
	}
}

// due returns the next limit to pass, and when. mu is held.
func (w *watch) due() (mono.Instant, Limit) {
	due, limit := mono.Never, w.limit
	if w.blocked != 0 {
		since := w.blocked
		if limit == Headers {
			since = max(since, w.upload.Progress())
		}
		due = since.Add(w.patience)
	}
	if w.call.owner != nil && w.call.deadline <= due {
		return w.call.deadline, Total
	}
	return due, limit
}

func (w *watch) set(due, now mono.Instant) {
	w.firesAt = due
	if w.timer == nil {
		w.timer = time.AfterFunc(due.Sub(now), w.fire)
	} else {
		w.timer.Reset(due.Sub(now))
	}
}

func (w *watch) fire() {
	if w.expire() {
		w.cancel(context.DeadlineExceeded)
		w.body.abandon()
		// HTTP/1 does not return while a Read of the upload blocks.
		_ = w.upload.Close()
	}
}

// expire reports whether a limit has passed, and otherwise sets the timer again.
func (w *watch) expire() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.firesAt = mono.Never
	now := mono.Now()
	due, limit := w.due()
	switch {
	case w.finished || due == mono.Never:
		return false
	case due > now:
		w.set(due, now)
		return false
	}
	w.finished = true
	if w.Context.Err() == nil { // otherwise the caller was first, and the error is theirs
		w.limit = limit
		w.expired.Store(true)
	}
	return true
}

// finish frees the timer and the context.
func (w *watch) finish() {
	w.mu.Lock()
	w.finished = true
	if w.firesAt != mono.Never {
		w.firesAt = mono.Never
		w.timer.Stop()
	}
	w.mu.Unlock()
	if !w.expired.Load() { // otherwise fire cancels, with the right cause
		w.cancel(nil)
	}
}
