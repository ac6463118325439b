package keel

import (
	"net/http"

	"github.com/keel/keel/internal/call"
)

// breakerIn returns the outermost Breaker among transport's layers, or nil.
func breakerIn(transport http.RoundTripper) *breakerTransport {
	for layer := range call.Layers(transport) {
		if breaker, ok := layer.(*breakerTransport); ok {
			return breaker
		}
	}
	return nil
}

// holding reports whether req's circuit is making calls wait for it to close.
func (t *breakerTransport) holding(req *http.Request) bool {
	entry := t.circuits.Get().Find(t.settings.Key.of(req))
	return entry != nil && entry.Value.Holding(&t.rules)
}
