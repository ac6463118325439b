package interop_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// A call makes one SDK call to url. With a nil chain the SDK uses its own client.
type call func(t *testing.T, chain *keel.Chain, url string) error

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
		{"S3 GetObject/503", getObject, slowDown, true, counts{3, 3, 3}},
		{"S3 GetObject/dropped", getObject, dropped, true, counts{3, 3, 3}},
		{"S3 PutObject/503", putObject, slowDown, true, counts{3, 3, 3}},
		{"S3 PutObject/dropped", putObject, dropped, true, counts{3, 3, 3}},
		{"OpenAI GET/503", getModel, unavailable, true, counts{3, 3, 3}},
		{"OpenAI GET/dropped", getModel, dropped, true, counts{3, 3, 3}},
		{"OpenAI POST/503", completeChat, unavailable, true, counts{3, 3, 3}},
		{"OpenAI POST/429", completeChat, throttled, true, counts{3, 3, 3}},
		{"OpenAI POST/dropped", completeChat, dropped, true, counts{3, 3, 3}},
		{"Stripe POST/503", createCustomer, unavailable, false, counts{1, 1, 5}},
		{"Stripe POST/dropped", createCustomer, dropped, false, counts{3, 3, 15}},
		{"GitHub GET/503", getRepository, unavailable, false, counts{1, 1, 5}},
		{"GitHub GET/dropped", getRepository, dropped, false, counts{1, 1, 5}},
		{"GitHub POST/503", createIssue, unavailable, false, counts{1, 1, 1}},
		{"GitHub POST/dropped", createIssue, dropped, false, counts{1, 1, 1}},
		{"connect POST/503", callUnary, unavailable, false, counts{1, 1, 1}},
		{"connect POST/dropped", callUnary, dropped, false, counts{1, 1, 1}},
		{"connect GET/503", callUnaryByGET, unavailable, false, counts{1, 1, 5}},
		{"connect GET/dropped", callUnaryByGET, dropped, false, counts{1, 1, 5}},
		{"WebSocket/503", shakeHands, unavailable, false, counts{1, 1, 5}},
		{"WebSocket/dropped", shakeHands, dropped, false, counts{1, 1, 5}},
	} {
		t.Run(c.name, func(t *testing.T) {
			requests := func(chain *keel.Chain) int {
				srv := httptestutil.NewServer(t, c.fault)
				require.Error(t, c.call(t, chain, srv.URL))
				return srv.Count()
			}

			got := counts{requests(nil), requests(new(keel.ForSDK())), requests(new(quickStandard()))}

			assert.LessOrEqual(t, got.forSDK, got.alone, "under ForSDK")
			if c.attemptHeader {
				assert.LessOrEqual(t, got.standard, got.alone, "under Standard")
			}
			assert.Equal(t, c.want, got)
		})
	}
}
