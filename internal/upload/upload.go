// Package upload follows a request body as the transport reads it, without
// buffering any of it.
package upload

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/keel/keel/internal/mono"
)

// tiny is the size up to which an in-memory body is left alone. It cannot
// block or fail, net/http has read all of it before the server can answer, and
// a wrapper would cost it a packet of its own.
const tiny = 2 << 10

// An Error is a failure to read the request body: the caller's fault, even
// when it looks like the network's.
type Error struct{ Err error }

func (e *Error) Error() string { return "reading the request body: " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Present reports whether req has a body.
func Present(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Close closes req's body, as a RoundTripper must when it does not pass req on.
func Close(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// A Body is a followed request body. Close may be called often, and during a
// Read. A nil *Body stands for one that needs no following.
type Body struct {
	src   io.ReadCloser
	first *Body // keeps the progress and failure of all the readers that GetBody gave

	progress atomic.Int64
	failure  atomic.Pointer[Error]

	mu      sync.Mutex
	idle    sync.Cond
	reading bool
	closed  bool
	later   []*Body // on first: the readers that GetBody gave, and that may be open
}

// Follow returns req, or a shallow copy of it, with a followed body.
func Follow(req *http.Request) (*http.Request, *Body) {
	if !Present(req) {
		return req, nil
	}
	if b, ok := req.Body.(*Body); ok {
		return req, b
	}
	if _, inMemory := req.Body.(io.WriterTo); inMemory && req.GetBody != nil &&
		req.ContentLength > 0 && req.ContentLength <= tiny {
		return req, nil
	}

	b := &Body{src: req.Body}
	b.first, b.idle.L = b, &b.mu
	followed := *req
	followed.Body = b
	if getBody := req.GetBody; getBody != nil {
		followed.GetBody = func() (io.ReadCloser, error) {
			src, err := getBody()
			if err != nil || src == nil || src == http.NoBody {
				return src, err
			}
			again := &Body{src: src, first: b}
			again.idle.L = &again.mu
			b.mu.Lock()
			defer b.mu.Unlock()
			b.later = append(b.later, again)
			return again, nil
		}
	}
	return &followed, b
}

func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	closed := b.closed
	b.reading = !closed
	b.mu.Unlock()
	if closed {
		return 0, http.ErrBodyReadAfterClose
	}

	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reading = false
		b.idle.Broadcast()
		if n > 0 {
			b.first.progress.Store(int64(mono.Now()))
		}
		if err != nil && err != io.EOF && !b.closed {
			b.first.failure.Store(&Error{err})
		}
	}()
	return b.src.Read(p)
}

// Close closes the caller's body once, and makes further reads fail.
func (b *Body) Close() error {
	b.mu.Lock()
	already := b.closed
	b.closed = true
	b.mu.Unlock()
	if already {
		return nil
	}
	return b.src.Close()
}

// Abort closes every reader of the body so far, and returns them.
func (b *Body) Abort() []*Body {
	if b == nil {
		return nil
	}
	first := b.first
	first.mu.Lock()
	readers := append([]*Body{first}, first.later...)
	first.mu.Unlock()
	for _, reader := range readers {
		_ = reader.Close()
	}
	return readers
}

// Retire is Abort, and waits for reads in progress. The transport can go on
// reading after the response has arrived, and some clients' GetBody rewinds the
// very reader that it reads from.
func (b *Body) Retire() {
	for _, reader := range b.Abort() {
		reader.mu.Lock()
		for reader.reading {
			reader.idle.Wait()
		}
		reader.mu.Unlock()

		b.first.mu.Lock()
		b.first.later = slices.DeleteFunc(b.first.later, func(other *Body) bool { return other == reader })
		b.first.mu.Unlock()
	}
}

// Progress returns when bytes were last read, or zero.
func (b *Body) Progress() mono.Instant {
	if b == nil {
		return 0
	}
	return mono.Instant(b.first.progress.Load())
}

// Blame returns the body's own failure if it had one, and otherwise err.
func (b *Body) Blame(err error) error {
	if b != nil {
		if failure := b.first.failure.Load(); failure != nil {
			return failure
		}
	}
	return err
}
