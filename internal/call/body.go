package call

import (
	"bytes"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// A Releaser gives back what a response holds. It is called once, with the
// error that cut the body short, or nil.
type Releaser interface{ Release(readErr error) }

// A Hold ties a Releaser to a response body. The Releaser embeds it, so that the
// two, and the body wrapper if this is the first, take one allocation.
type Hold struct {
	owner    Releaser
	inner    *Hold // attached earlier to the same body
	released atomic.Bool
	eager    bool // also released when a timeout passes
	body     body
}

// UntilBodyEnds releases owner at the first of EOF, a read error, a panic and
// Close; at once if there is nothing to read.
func (h *Hold) UntilBodyEnds(resp *http.Response, owner Releaser) {
	h.owner = owner
	h.attach(resp)
}

func (h *Hold) attach(resp *http.Response) {
	b, shared := resp.Body.(*body)
	if !shared {
		if !Streams(resp) {
			h.release(nil)
			return
		}
		b = &h.body
		b.src, resp.Body = resp.Body, b
	}
	h.inner = b.holds.Load()
	b.holds.Store(h)
	if h.eager && b.watch != nil && b.watch.state.Load() == expired {
		h.abandon()
	}
}

func (h *Hold) abandon() { h.release(nil) }

func (h *Hold) release(err error) {
	if !h.released.Load() && h.released.CompareAndSwap(false, true) {
		h.owner.Release(err)
	}
}

// end releases the holds innermost first, the order in which they were attached.
func (h *Hold) end(err error) {
	if h.inner == nil {
		h.release(err)
		return
	}
	defer h.release(err) // even if a user's hook panics in an inner one
	h.inner.end(err)
}

// A Detached body is already in memory, and so holds nothing.
type Detached interface{ Detached() }

// Streams reports whether resp has a body still to come over its connection.
// The connection of a 101 belongs to the caller and does not count.
func Streams(resp *http.Response) bool {
	if _, detached := resp.Body.(Detached); detached || resp.Body == http.NoBody {
		return false
	}
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		return false
	case resp.StatusCode == http.StatusNoContent, resp.StatusCode == http.StatusNotModified,
		resp.Request != nil && resp.Request.Method == http.MethodHead:
		_ = resp.Body.Close()
		resp.Body = http.NoBody
		return false
	}
	return true
}

// A body is the one wrapper around a response body that all layers share.
type body struct {
	src    io.ReadCloser
	unread *bytes.Reader // comes before src; nil if nothing was put back
	watch  *watch        // nil without a timeout
	holds  atomic.Pointer[Hold]
	closed atomic.Bool
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.unread != nil && b.unread.Len() > 0 {
		return b.unread.Read(p)
	}
	returned := false
	defer func() {
		if err != nil || !returned {
			b.end(err)
		}
	}()
	if b.watch != nil {
		n, err = b.watch.read(p)
	} else {
		n, err = b.src.Read(p)
	}
	returned = true
	return n, err
}

func (b *body) Close() error {
	if !b.settled() {
		b.closed.Store(true)
	}
	defer b.end(nil)
	return b.src.Close()
}

// settled reports whether the body has ended by itself, and all is released.
func (b *body) settled() bool {
	for h := b.holds.Load(); h != nil; h = h.inner {
		if !h.released.Load() {
			return false
		}
	}
	return b.watch == nil || b.watch.state.Load() == finished
}

func (b *body) end(err error) {
	if err == io.EOF || b.closed.Load() { // a Read that Close interrupted is no fault of the server's
		err = nil
	}
	if b.watch != nil {
		b.watch.finish()
	}
	if h := b.holds.Load(); h != nil {
		h.end(err)
	}
}

// abandon releases what must not wait for a caller who may never read again.
func (b *body) abandon() {
	for h := b.holds.Load(); h != nil; h = h.inner {
		if h.eager {
			h.abandon()
		}
	}
}

// Grace is how long a Read gets to end with its context before Close interrupts it.
// A Close during a Read has net/http wait on a mutex to drain an HTTP/1.1 body,
// which holds the connection, and stops the clock of a synctest bubble for good.
const Grace = 10 * time.Millisecond

// Cancel ends the context of a response's body, as Close would, and reports false
// if the body has none of its own. It must still be closed.
func Cancel(src io.ReadCloser) bool {
	b, shared := src.(*body)
	if !shared || b.watch == nil {
		return false
	}
	b.closed.Store(true)
	b.watch.finish()
	return true
}

// Unread returns src with head put back before it. It keeps a shared wrapper on
// top, where the layers above will look for it.
func Unread(src io.ReadCloser, head []byte) io.ReadCloser {
	b, shared := src.(*body)
	if !shared {
		b = &body{src: src}
	}
	if b.unread != nil {
		rest, _ := io.ReadAll(b.unread)
		head = append(head[:len(head):len(head)], rest...)
	}
	b.unread = bytes.NewReader(head)
	return b
}
