package keel

import (
	"errors"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
)

// NewClient returns a client with the Standard chain on NewTransport. It needs no closing.
func NewClient() *http.Client {
	client, err := Standard().Client()
	if err != nil {
		panic(err) // unreachable: Standard's settings are constant and valid
	}
	return client
}

// Standard returns the chain to start from, with fresh state. It retries quickly
// at first, for a flaky host, and then slowly enough to outlast a restart. Once
// the circuit opens it holds calls for 5s in case that is all it is, and after
// that fails them at once. Change it with Tune, Outside and Inside.
func Standard() Chain {
	return NewChain(
		&Retry{Delay: 40 * time.Millisecond, Multiplier: 4, MaxElapsed: 30 * time.Second},
		&Breaker{Hold: 5 * time.Second},
		&Timeout{Headers: 10 * time.Second, Idle: time.Minute, Patient: 5 * time.Minute},
	)
}

// ForSDK returns a chain, with fresh state, to go under an SDK that retries by
// itself. It never sends a request of its own, and its timeouts catch only a
// connection that is dead, not a model that is thinking or a watch that is quiet.
func ForSDK() Chain {
	return NewChain(
		&Breaker{},
		&Timeout{Headers: 10 * time.Minute, Idle: 30 * time.Minute},
	)
}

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
	transport, err := c.Wrap(doerTransport{doer})
	if err != nil {
		return nil, err
	}
	return transportDoer{transport}, nil
}

type doerTransport struct{ doer Doer }

func (t doerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Unlike a RoundTripper, a Doer may change the request: a cookie jar does.
	return t.doer.Do(req.Clone(req.Context()))
}

func (t doerTransport) CloseIdleConnections() {
	if closer, ok := t.doer.(call.IdleCloser); ok {
		closer.CloseIdleConnections()
	}
}

type transportDoer struct{ transport http.RoundTripper }

func (d transportDoer) Do(req *http.Request) (*http.Response, error) {
	return d.transport.RoundTrip(req)
}
func (d transportDoer) CloseIdleConnections() { call.CloseIdle(d.transport) }
