package keel

import (
	"net/http"
	"time"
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
