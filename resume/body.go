package resume

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"

	"github.com/keel/keel"
)

var errOverlong = errors.New("the server sent more than its Content-Range")

// A body reads one response after another, as if they were one.
type body struct {
	*transport
	req      *http.Request
	obstacle string // why it cannot be resumed, if it cannot

	// Only Read uses these.
	rest    remainder
	recheck *recheck // nil once the ETag can be trusted
	srcEnd  int64    // where src is to end
	cut     error    // what ended src too soon, until it is replaced
	gap     *gap     // nil while bytes arrive
	err     error    // final

	mu     sync.Mutex
	src    io.ReadCloser      // Read alone changes it, so Read needs no lock to use it
	cancel context.CancelFunc // ends the work on the latest gap, and the src that it found
	closed bool
}

func (b *body) Read(p []byte) (n int, err error) {
	for n == 0 && b.err == nil && len(p) > 0 {
		if b.cut != nil {
			b.err = b.reconnect()
		} else {
			n, b.err = b.read(p)
		}
	}
	if b.err != nil {
		b.release()
	}
	return n, b.err
}

// read reads from src. An error that can be mended goes in cut, for the next Read:
// the bytes that came with it should not wait.
func (b *body) read(p []byte) (int, error) {
	n, err := b.src.Read(b.recheck.limit(p))
	if b.obstacle != "" {
		if b.mendable(err) {
			b.decline(b.obstacle, err)
		}
		return n, err
	}

	if int64(n) > b.srcEnd-b.rest.start {
		return 0, b.giveUp("mismatch", io.ErrUnexpectedEOF, errOverlong)
	}
	if n > 0 {
		b.rest.start, b.gap = b.rest.start+int64(n), nil
	}
	n, changed := b.sift(p[:n])
	if changed {
		return 0, b.giveUp("changed", io.ErrUnexpectedEOF, ErrChanged)
	}
	if err == io.EOF && b.rest.end != unknown && b.rest.start < b.rest.end {
		err = io.ErrUnexpectedEOF
	}
	switch {
	case !b.mendable(err):
		return n, err
	case b.rest.start == b.rest.end:
		return n, io.EOF // only the framing was lost
	}
	b.cut = err
	return n, nil
}

func (b *body) mendable(err error) bool {
	return err != nil && err != io.EOF && !b.isClosed() && keel.Transient(b.req, nil, err)
}

func (b *body) decline(reason string, err error) {
	b.events.Report(b.req, keel.Event{Kind: Declined, Level: slog.LevelWarn, Reason: reason, Err: err})
}

// Close may be called during a Read, which it interrupts.
func (b *body) Close() error {
	b.mu.Lock()
	b.closed = true
	src := b.src
	b.mu.Unlock()
	defer b.release()
	return src.Close()
}

func (b *body) isClosed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.closed
}

// release ends the context of the latest Range request.
func (b *body) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancel != nil {
		b.cancel()
	}
}

// retire closes src, and returns the context in which to look for the next. It
// ends when the body is closed.
func (b *body) retire() context.Context {
	_ = b.src.Close()
	b.release()
	ctx, cancel := context.WithCancel(b.req.Context())
	b.mu.Lock()
	defer b.mu.Unlock()
	b.src, b.cancel = http.NoBody, cancel
	if b.closed {
		cancel()
	}
	return ctx
}

// adopt makes src the next to be read, and reports false if it is too late.
func (b *body) adopt(src io.ReadCloser) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.src = src
	}
	return !b.closed
}
