package failover_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keel/keel/failover"
)

func BenchmarkHealthyCall(b *testing.B) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	transport, err := (&failover.Policy{Endpoints: []string{"https://a.test/v1", "https://b.test/v1"}}).Wrap(
		transportFunc(func(*http.Request) (*http.Response, error) { return resp, nil }))
	require.NoError(b, err)
	req := requestFor(b, "https://a.test/v1/orders")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := transport.RoundTrip(req); err != nil {
			b.Fatal(err)
		}
	}
}
