package call

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/keel/keel/internal/later"
)

// A Lease is a Hold that also ends with the call, so that a caller who abandons
// the body leaks nothing.
type Lease struct {
	hold     Hold
	owner    Releaser
	ctx      context.Context
	batch    *later.Batch
	ticket   later.Ticket
	stop     func() bool // forgets ctx
	watching atomic.Bool // stop is set
}

// UntilCallEnds is UntilBodyEnds, and also releases owner when ctx ends or a
// timeout passes. With a batch, it may notice the end of ctx up to later.Delay late.
func (l *Lease) UntilCallEnds(ctx context.Context, resp *http.Response, owner Releaser, batch *later.Batch) {
	l.hold.eager = true
	if ctx.Done() == nil || !Streams(resp) {
		l.hold.UntilBodyEnds(resp, owner)
		return
	}
	l.owner, l.ctx, l.batch = owner, ctx, batch
	l.hold.UntilBodyEnds(resp, (*leaseWatcher)(l))
	batch.Add(&l.ticket, (*leaseWatcher)(l))
}

// A leaseWatcher is a Lease under a context that can end.
type leaseWatcher Lease

// Run implements later.Task.
func (l *leaseWatcher) Run() {
	l.stop = context.AfterFunc(l.ctx, l.hold.abandon)
	if l.watching.Store(true); l.hold.released.Load() {
		l.stop()
	}
}

func (l *leaseWatcher) Release(readErr error) {
	if !l.batch.Withdraw(&l.ticket) && l.watching.Load() {
		l.stop()
	}
	l.owner.Release(readErr)
}
