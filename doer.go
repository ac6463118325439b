package keel

import (
	"errors"
	"net/http"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/table"
)

// A Doer sends requests as an *http.Client does. Many SDKs take one.
type Doer interface {
	Do(*http.Request) (*http.Response, error)
}

// WrapDoer builds the chain around doer, which keeps its own transport and
// redirect rules. A call and its redirects are then one attempt.
func (c Chain) WrapDoer(doer Doer) (Doer, error) {
	if settings.IsNil(doer) {
		return nil, errors.New("keel: WrapDoer needs a Doer, and was given nil")
	}
	transport, err := c.Wrap(&doerTransport{doer})
	if err != nil {
		return nil, err
	}
	return transportDoer{transport}, nil
}

type doerTransport struct{ doer Doer }

func (t *doerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Unlike a RoundTripper, a Doer may change the request: a cookie jar does.
	return t.doer.Do(req.Clone(req.Context()))
}

func (t *doerTransport) CloseIdleConnections() {
	if closer, ok := t.doer.(call.IdleCloser); ok {
		closer.CloseIdleConnections()
	}
}

// ConfineAuthorization implements call.Redirector. By itself, an http.Client keeps
// the header across ports, schemes and subdomains.
func (t *doerTransport) ConfineAuthorization() bool {
	client, ok := t.doer.(*http.Client)
	if !ok {
		return false
	}
	confined := *client
	confined.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if table.Origin(next.URL) != table.Origin(via[0].URL) {
			next.Header.Del("Authorization")
		}
		if client.CheckRedirect != nil {
			return client.CheckRedirect(next, via)
		}
		if len(via) >= 10 { // net/http's own rule
			return errors.New("stopped after 10 redirects")
		}
		return nil
	}
	t.doer = &confined
	return true
}

type transportDoer struct{ transport http.RoundTripper }

func (d transportDoer) Do(req *http.Request) (*http.Response, error) {
	return d.transport.RoundTrip(req)
}
func (d transportDoer) CloseIdleConnections() { call.CloseIdle(d.transport) }
