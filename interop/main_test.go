package interop_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// quickStandard is Standard with shorter waits between the same attempts.
func quickStandard() keel.Chain { return keel.Standard().Tune(&keel.Retry{Delay: time.Millisecond}) }

// eachPreset runs test under a fresh ForSDK and a fresh Standard.
func eachPreset(t *testing.T, test func(t *testing.T, chain keel.Chain)) {
	t.Run("ForSDK", func(t *testing.T) { test(t, keel.ForSDK()) })
	t.Run("Standard", func(t *testing.T) { test(t, quickStandard()) })
}

// impatient is ForSDK with limits on a stall that a test can wait for.
func impatient(limits keel.Timeout) keel.Chain { return keel.ForSDK().Tune(&limits) }

// isolated returns a chain that refuses every call.
func isolated() keel.Chain {
	breaker := &keel.Breaker{}
	breaker.Isolate()
	return keel.NewChain(breaker)
}

// counting returns chain, and how many calls an SDK has made to it. It is for
// calls that are made one at a time.
func counting(chain keel.Chain) (keel.Chain, *int) {
	calls := new(int)
	return chain.Outside(keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		*calls++
		return next.RoundTrip(req)
	})), calls
}

func jsonReply(status int, body string) httptestutil.Reply {
	return httptestutil.Status(status).Header("Content-Type", "application/json").Body(body)
}

func errorAs[E error](t *testing.T, err error) (target E) {
	t.Helper()
	require.ErrorAs(t, err, &target)
	return target
}

// fetch makes a GET and reads all of the response.
func fetch(client *http.Client, url string) (resp *http.Response, body string, err error) {
	if resp, err = client.Get(url); err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	return resp, string(content), err
}
