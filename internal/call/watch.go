package call

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/later"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/upload"
)

// A Limit names one of a timeout's settings.
type Limit uint32

// The limits that can pass.
const (
	Total Limit = iota
	Headers
	Idle
	StreamIdle // stands in for Idle on a text/event-stream
)

// A Timekeeper is a policy that sets limits.
type Timekeeper interface {
	// Allowance returns how long limit gives c, or zero if it is off.
	Allowance(c Call, limit Limit) time.Duration

	// Batch returns where the timer for c may be put off, or nil if its limits are too short.
	Batch(c Call) *later.Batch

	// Expired reports that limit has passed, and returns the error for the
	// caller. below is what the layers below returned, if anything.
	Expired(c Call, limit Limit, below error) error
}

// A watch enforces limits on one call. It is also the call's context, request
// copy and body wrapper, so that they take one allocation.
type watch struct {
	Lifetime
	req    http.Request
	body   body
	upload *upload.Body
	call   Call       // as it came, with the caller's context
	keeper Timekeeper // of the limits other than Total; may be nil

	batch  *later.Batch
	ticket later.Ticket
	alarm  atomic.Pointer[alarm] // nil while it is put off

	waiting atomic.Uint32 // the Limit on the wait in progress; Total if there is none
	idle    Limit         // the one on a Read
	unsized bool          // the response did not state its length
	readErr error         // for every Read once the call has ended early
}

// Watch serves c through next, and ends it when its deadline or one of keeper's
// limits passes. keeper may be nil if c is Pending.
func Watch(c Call, keeper Timekeeper, next Handler) (resp *http.Response, err error) {
	w, a := newWatch(c, keeper)
	w.Begin(c.Req.Context())
	req, followed := upload.Follow(c.Req)
	w.req, w.upload = *req.WithContext(w), followed

	streaming := false
	defer func() {
		if !streaming {
			w.finish()
		}
	}()
	if a != nil {
		w.arm(a)
	} else {
		w.batch.Add(&w.ticket, w)
	}
	resp, err = next.Serve(Call{Req: &w.req, Scope: c.Scope, Above: c.Above})
	if err == nil && Streams(resp) {
		w.wrap(resp)
	}
	w.waiting.Store(uint32(Total)) // which also shows the body to the alarm

	switch {
	case w.state.Load() == expired:
		if err == nil {
			_ = resp.Body.Close()
		}
		return nil, w.expiry(err)
	case err != nil && w.overran():
		return nil, c.owner.Expired(c, Total, err)
	}
	streaming = w.body.src != nil
	return resp, err
}

func (w *watch) wrap(resp *http.Response) {
	w.body.src, w.body.watch, resp.Body = resp.Body, w, &w.body
	w.unsized = resp.ContentLength < 0
	if w.keeper != nil && w.keeper.Allowance(w.call, Idle) > 0 {
		if w.idle = Idle; isEventStream(resp) {
			w.idle = StreamIdle
		}
	}
}

// newWatch returns a watch, with its alarm in the same allocation if that cannot be put off.
func newWatch(c Call, keeper Timekeeper) (w *watch, a *alarm) {
	var batch *later.Batch
	if c.Pending() {
		batch = c.owner.Batch(c)
	}
	if keeper != nil && (batch != nil || !c.Pending()) {
		batch = keeper.Batch(c)
	}
	if batch != nil {
		w = new(watch)
	} else {
		both := new(struct {
			watch
			alarm
		})
		w, a = &both.watch, &both.alarm
	}
	w.call, w.keeper, w.batch = c, keeper, batch
	w.waiting.Store(uint32(Headers))
	return w, a
}

// overran reports whether a failure is the total timeout's doing, although the
// timer is yet to fire: a layer below can see the deadline pass first.
func (w *watch) overran() bool {
	return w.call.Pending() && mono.Now() >= w.call.deadline && w.Err() == nil
}

func isEventStream(resp *http.Response) bool {
	const mediaType = "text/event-stream"
	values := resp.Header["Content-Type"]
	return len(values) > 0 && len(values[0]) >= len(mediaType) && strings.EqualFold(values[0][:len(mediaType)], mediaType)
}

// Deadline shows the total timeout to the layers below.
func (w *watch) Deadline() (time.Time, bool) {
	parent, ok := w.Context.Deadline()
	if w.call.Pending() {
		if own := w.call.deadline.Time(); !ok || own.Before(parent) {
			return own, true
		}
	}
	return parent, ok
}

func (w *watch) read(p []byte) (n int, err error) {
	if w.readErr == nil && w.state.Load() == expired {
		w.readErr = w.expiry(nil)
	}
	if w.readErr != nil {
		return 0, w.readErr
	}
	if w.idle != Total {
		w.beginWait(w.idle)
	}
	if n, err = w.body.src.Read(p); err != nil {
		return n, w.lastRead(err)
	}
	if w.idle != Total {
		w.waiting.Store(uint32(Total))
	}
	return n, nil
}

// lastRead returns the error for the Read that met err. A server that sees us
// leave may end a body of unknown length politely, so once the call has ended,
// for whatever reason, EOF proves nothing.
func (w *watch) lastRead(err error) error {
	overran := err != io.EOF && w.overran()
	doubtful := err == io.EOF && w.unsized && w.state.Load() == running && w.Context.Err() != nil
	switch w.finish(); {
	case w.state.Load() == expired:
		w.readErr = w.expiry(nil)
	case overran:
		w.readErr = w.call.owner.Expired(w.call, Total, err)
	case doubtful:
		w.readErr = w.call.Err()
	default:
		return err
	}
	return w.readErr
}

func (w *watch) beginWait(limit Limit) {
	a := w.alarm.Load()
	if a == nil {
		// The alarm, when it comes, times a wait that it finds from then.
		w.waiting.Store(uint32(limit))
		if a = w.alarm.Load(); a == nil {
			return
		}
	}
	a.beginWait(limit)
}

func (w *watch) expiry(below error) error {
	if limit := w.alarm.Load().passed; limit != Total {
		return w.keeper.Expired(w.call, limit, below)
	}
	return w.call.owner.Expired(w.call, Total, below)
}

// finish frees the timer and the context.
func (w *watch) finish() {
	if w.end(finished) && !w.batch.Withdraw(&w.ticket) {
		w.alarm.Load().stop()
	}
}
