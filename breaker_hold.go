package keel

import (
	"net/http"

	"github.com/keel/keel/internal/call"
)

// holderIn returns the outermost Breaker with a Hold among transport's layers, or nil.
func holderIn(transport http.RoundTripper) *breakerTransport {
	for layer := range call.Layers(transport) {
		if breaker, ok := layer.(*breakerTransport); ok && breaker.rules.Hold > 0 {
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
