package keel

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
)

// A Policy decorates an http.RoundTripper.
type Policy interface {
	// Wrap returns next with the policy around it, or every problem with the
	// policy's settings. Later changes to the settings do not affect the result.
	Wrap(next http.RoundTripper) (http.RoundTripper, error)
}

// Values for the settings that say they take them.
const (
	Unlimited = -1 // no limit
	NoWait    = -1 // refuse at once instead of waiting
)

// A PolicyFunc is a Policy written as one function, which has the duties of
// RoundTrip: it must not change req, and closes its body unless it passes it on.
type PolicyFunc func(req *http.Request, next http.RoundTripper) (*http.Response, error)

// Wrap implements Policy.
func (f PolicyFunc) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("PolicyFunc", next)
	check.That(f != nil, "", "is nil")
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &foreignTransport{call.Over(next), roundTripFunc(func(req *http.Request) (*http.Response, error) {
		return f(req, next)
	})}, nil
}

// A Middleware is a Policy in the shape that most Go packages offer.
type Middleware func(http.RoundTripper) http.RoundTripper

// Wrap implements Policy.
func (m Middleware) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Middleware", next)
	check.That(m != nil, "", "is nil")
	if err := check.Err(); err != nil {
		return nil, err
	}
	wrapped := m(next)
	if settings.IsNil(wrapped) {
		return nil, errors.New("keel: Middleware returned a nil RoundTripper")
	}
	return &foreignTransport{call.Over(next), wrapped}, nil
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A foreignTransport gives a decorator from elsewhere the forwarding methods
// that it may lack.
type foreignTransport struct {
	call.Layer
	http.RoundTripper
}

func (t *foreignTransport) CloseIdleConnections() {
	if !call.CloseIdle(t.RoundTripper) {
		t.Layer.CloseIdleConnections()
	}
}

// NewTransport returns the default base transport: cleanhttp's pooled one, with
// room to keep the connections of a burst, and with pings that find a dead
// HTTP/2 connection before retries and hedges are spent on it.
func NewTransport() *http.Transport {
	t := cleanhttp.DefaultPooledTransport()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 256
	// A dial outlives the call that started it, so it needs a short limit of its own.
	t.DialContext = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 10 * time.Second}
	return t
}
