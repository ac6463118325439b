package call

import (
	"errors"
	"iter"
	"net/http"

	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/upload"
)

// A Handler is a layer that takes the record as it is. It has RoundTrip's
// contract, and must wait only through the Call, which knows the deadline.
type Handler interface {
	Serve(Call) (*http.Response, error)
}

// A HandlerFunc is a Handler.
type HandlerFunc func(Call) (*http.Response, error)

// Serve implements Handler.
func (f HandlerFunc) Serve(c Call) (*http.Response, error) { return f(c) }

// A Layer is embedded by every decorator, to reach the one below.
type Layer struct {
	Next    Handler
	wrapped http.RoundTripper
}

// Over returns the Layer for a decorator of next.
func Over(next http.RoundTripper) Layer {
	switch below := next.(type) {
	case interface{ bypass() Layer }:
		return below.bypass()
	case Handler:
		return Layer{Next: below, wrapped: next}
	default:
		return Layer{Next: &edge{next}, wrapped: next}
	}
}

// A Link is a RoundTripper that only passes requests on. It carries something to
// the Wrap method of the policy above, whose Layer then skips it.
type Link struct{ Layer }

// RoundTrip implements http.RoundTripper.
func (l *Link) RoundTrip(req *http.Request) (*http.Response, error) { return l.Send(req) }

func (l *Link) bypass() Layer { return l.Layer }

// Send passes req on, for a decorator that does not use the record. It returns
// an error or a response with a Body, Header and Request, never both.
func (l *Layer) Send(req *http.Request) (*http.Response, error) { return l.Next.Serve(Begin(req)) }

// WrappedRoundTripper returns the RoundTripper below, as client-go expects.
func (l *Layer) WrappedRoundTripper() http.RoundTripper { return l.wrapped }

// CloseIdleConnections passes http.Client's call of that name on.
func (l *Layer) CloseIdleConnections() { CloseIdle(l.wrapped) }

// An IdleCloser has connections that http.Client.CloseIdleConnections can close.
type IdleCloser interface{ CloseIdleConnections() }

// CloseIdle closes rt's idle connections, and reports whether rt has a way to.
func CloseIdle(rt http.RoundTripper) bool {
	closer, ok := rt.(IdleCloser)
	if ok {
		closer.CloseIdleConnections()
	}
	return ok
}

// A Redirector is a base that follows redirects itself, unseen by the layers above.
type Redirector interface {
	// ConfineAuthorization, called while the chain is built, keeps the
	// Authorization header from any hop to another origin, if it can.
	ConfineAuthorization() bool
}

// Layers yields rt and each RoundTripper below it, down to the base.
func Layers(rt http.RoundTripper) iter.Seq[http.RoundTripper] {
	return func(yield func(http.RoundTripper) bool) {
		for layer := rt; !settings.IsNil(layer) && yield(layer); {
			wrapper, ok := layer.(Wrapper)
			if !ok {
				return
			}
			layer = wrapper.WrappedRoundTripper()
		}
	}
}

// A Wrapper is a layer that shows what is below it.
type Wrapper interface{ WrappedRoundTripper() http.RoundTripper }

// An edge is where the record ends and a foreign RoundTripper takes over.
type edge struct{ to http.RoundTripper }

func (e *edge) Serve(c Call) (*http.Response, error) {
	if c.Req.Context().Err() != nil {
		upload.Close(c.Req)
		return nil, c.Err()
	}
	if c.Pending() {
		return Watch(c, nil, e)
	}
	req, body := upload.Follow(c.Req)
	resp, err := e.to.RoundTrip(req)
	if resp, err = Repair(req, resp, err); err != nil {
		return nil, body.Blame(err)
	}
	return resp, nil
}

var (
	errNoResponse = errors.New("keel: got neither a response nor an error")
	errNoBody     = errors.New("keel: got a response with a ContentLength and a nil Body")
)

// Repair makes of a foreign result what http.Client would: an error, or a
// response with a Body, Header and Request, never both.
func Repair(req *http.Request, resp *http.Response, err error) (*http.Response, error) {
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
		return nil, err
	case resp == nil:
		return nil, errNoResponse
	case resp.Body == nil && resp.ContentLength > 0 && req.Method != http.MethodHead:
		return nil, errNoBody
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Request == nil {
		resp.Request = req
	}
	return resp, nil
}

// Guard runs a user's code, and closes resp, which may be nil, if that panics.
func Guard(resp *http.Response, run func()) {
	returned := false
	defer func() {
		if !returned && resp != nil {
			_ = resp.Body.Close()
		}
	}()
	run()
	returned = true
}
