package chaos

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
)

// Cut ends the response body with io.ErrUnexpectedEOF after so many bytes, as a
// lost connection does. A body that ends sooner is left whole.
func Cut(after int64) Fault {
	return bodyFault("Cut", "cut", after, func(b *faultyBody) error {
		err := injected(io.ErrUnexpectedEOF)
		b.report(keel.Event{Err: err})
		return err
	})
}

// Stall blocks the response body after so many bytes, until the call ends or the
// body is closed. A body that ends sooner is left whole.
func Stall(after int64) Fault {
	return bodyFault("Stall", "stall", after, func(b *faultyBody) error {
		b.report(keel.Event{})
		if _, err := call.Begin(b.req).Wait(b.closed, call.Forever); err != nil {
			return err
		}
		return http.ErrBodyReadAfterClose
	})
}

func bodyFault(name, reason string, after int64, strike func(*faultyBody) error) Fault {
	inject := func(in injection) (*http.Response, error) {
		resp, err := in.Send(in.req)
		if err == nil && call.Streams(resp) && (resp.ContentLength <= 0 || resp.ContentLength > after) {
			resp.Body = &faultyBody{injection: in, src: resp.Body, left: after, strike: strike, closed: make(chan struct{})}
		}
		return resp, err
	}
	return Fault{text: fmt.Sprintf("%s(%d)", name, after), reason: reason, inject: inject}.
		requiring(after >= 0, "the count of bytes cannot be negative")
}

// A faultyBody gives its first bytes, and then the error that strike returns.
type faultyBody struct {
	injection
	src    io.ReadCloser
	left   int64
	strike func(*faultyBody) error
	err    error

	closing atomic.Bool
	closed  chan struct{}
}

func (b *faultyBody) Read(p []byte) (n int, err error) {
	switch {
	case b.err != nil:
	case b.left > 0:
		n, b.err = b.src.Read(p[:min(int64(len(p)), b.left)])
		b.left -= int64(n)
	default:
		b.err = b.strike(b)
		_ = b.Close()
	}
	return n, b.err
}

func (b *faultyBody) Close() error {
	if b.closing.Swap(true) {
		return nil
	}
	close(b.closed)
	return b.src.Close()
}
