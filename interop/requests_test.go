package interop_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// A call makes one SDK call to a server that plays fault, and returns how many
// requests it took to fail. With a nil chain the SDK is alone.
type call func(t *testing.T, chain *keel.Chain, fault http.Handler) int

func plain(do func(t *testing.T, chain *keel.Chain, url string) error) call {
	return func(t *testing.T, chain *keel.Chain, fault http.Handler) int {
		srv := httptestutil.NewServer(t, fault)
		require.Error(t, do(t, chain, srv.URL))
		return srv.Count()
	}
}

func secure(do func(t *testing.T, chain *keel.Chain, srv *httptestutil.Server) error) call {
	return func(t *testing.T, chain *keel.Chain, fault http.Handler) int {
		srv := tlsServer(t, fault)
		require.Error(t, do(t, chain, srv))
		return srv.Count()
	}
}

// counts is how many requests one failing call becomes.
type counts struct{ alone, forSDK, standard int }

// The counts are those in docs/sdks.md.
func TestRequestsForOneFailingCall(t *testing.T) {
	var (
		unavailable = jsonReply(http.StatusServiceUnavailable, `{"error":{"type":"api_error","message":"down"}}`)
		throttled   = jsonReply(http.StatusTooManyRequests, `{"error":{"type":"rate_limit_error","message":"slow down"}}`)
		slowDown    = s3Error(http.StatusServiceUnavailable, "SlowDown")
		dropped     = httptestutil.Drop()
	)
	for _, c := range []struct {
		name          string
		call          call
		fault         http.Handler
		attemptHeader bool
		want          counts
	}{
		{"S3 GetObject/503", plain(getObject), slowDown, true, counts{3, 3, 3}},
		{"S3 GetObject/dropped", plain(getObject), dropped, true, counts{3, 3, 3}},
		{"S3 PutObject/503", plain(putObject), slowDown, true, counts{3, 3, 3}},
		{"S3 PutObject/dropped", plain(putObject), dropped, true, counts{3, 3, 3}},
		{"OpenAI GET/503", secure(getModel), unavailable, true, counts{3, 3, 3}},
		{"OpenAI GET/dropped", secure(getModel), dropped, true, counts{3, 3, 3}},
		{"OpenAI POST/503", secure(completeChat), unavailable, true, counts{3, 3, 3}},
		{"OpenAI POST/429", secure(completeChat), throttled, true, counts{3, 3, 3}},
		{"OpenAI POST/dropped", secure(completeChat), dropped, true, counts{3, 3, 3}},
		{"Stripe POST/503", plain(createCustomer), unavailable, false, counts{3, 3, 15}},
		{"Stripe POST/dropped", plain(createCustomer), dropped, false, counts{3, 3, 15}},
		{"GitHub GET/503", plain(getRepository), unavailable, false, counts{1, 1, 5}},
		{"GitHub GET/dropped", plain(getRepository), dropped, false, counts{1, 1, 5}},
		{"GitHub POST/503", plain(createIssue), unavailable, false, counts{1, 1, 1}},
		{"GitHub POST/dropped", plain(createIssue), dropped, false, counts{1, 1, 1}},
		{"connect POST/503", plain(callUnary), unavailable, false, counts{1, 1, 1}},
		{"connect POST/dropped", plain(callUnary), dropped, false, counts{1, 1, 1}},
		{"connect GET/503", plain(callUnaryByGET), unavailable, false, counts{1, 1, 5}},
		{"connect GET/dropped", plain(callUnaryByGET), dropped, false, counts{1, 1, 5}},
		{"WebSocket/503", plain(shakeHands), unavailable, false, counts{1, 1, 5}},
		{"WebSocket/dropped", plain(shakeHands), dropped, false, counts{1, 1, 5}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := counts{c.call(t, nil, c.fault), c.call(t, new(keel.ForSDK()), c.fault), c.call(t, new(quickStandard()), c.fault)}

			assert.LessOrEqual(t, got.forSDK, got.alone, "under ForSDK")
			if c.attemptHeader {
				assert.LessOrEqual(t, got.standard, got.alone, "under Standard")
			}
			assert.Equal(t, c.want, got)
		})
	}
}
