package call

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/keel/keel/internal/upload"
)

// A Handler is a layer that takes the record as it is. It has RoundTrip's
// contract, and must wait only through the Call, which knows the deadline.
type Handler interface {
	Serve(Call) (*http.Response, error)
}

// A Layer is embedded by every decorator, to reach the one below.
type Layer struct {
	Next    Handler
	wrapped http.RoundTripper
}

// Over returns the Layer for a decorator of next.
func Over(next http.RoundTripper) Layer {
	handler, ok := next.(Handler)
	if !ok {
		handler = &Edge{next}
	}
	return Layer{Next: handler, wrapped: next}
}

// Send passes req on, for a decorator that does not use the record. It returns
// an error or a response with a Body, Header and Request, never both.
func (l *Layer) Send(req *http.Request) (*http.Response, error) { return l.Next.Serve(Begin(req)) }

// WrappedRoundTripper returns the RoundTripper below, as client-go expects.
func (l *Layer) WrappedRoundTripper() http.RoundTripper { return l.wrapped }

// CloseIdleConnections passes http.Client's call of that name on.
func (l *Layer) CloseIdleConnections() { CloseIdle(l.wrapped) }

// CloseIdle closes rt's idle connections, and reports whether rt has a way to.
func CloseIdle(rt http.RoundTripper) bool {
	closer, ok := rt.(interface{ CloseIdleConnections() })
	if ok {
		closer.CloseIdleConnections()
	}
	return ok
}

// An Edge is where the record ends and a foreign RoundTripper takes over.
type Edge struct{ To http.RoundTripper }

var errNoResponse = errors.New("returned neither a response nor an error")

// Serve puts a pending deadline into effect, sends the request, and repairs the
// result as http.Client would.
func (e *Edge) Serve(c Call) (*http.Response, error) {
	if c.Req.Context().Err() != nil {
		upload.Close(c.Req)
		return nil, c.Err()
	}
	if c.owner != nil {
		return Watch(c, Limits{}, e)
	}

	req, body := upload.Follow(c.Req)
	resp, err := e.To.RoundTrip(req)
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
		return nil, body.Blame(err)
	case resp == nil:
		return nil, fmt.Errorf("keel: %T %w", e.To, errNoResponse)
	case resp.Body == nil && resp.ContentLength > 0 && req.Method != http.MethodHead:
		return nil, fmt.Errorf("keel: %T returned a response of %d bytes with a nil Body", e.To, resp.ContentLength)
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
