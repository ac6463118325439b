package config_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

func TestOnlyTheListedStatusesAreRetried(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		for status, attempts := range map[int]int{200: 1, 404: 2, 408: 1, 409: 2, 411: 2, 412: 1, 501: 2, 599: 2, 600: 1} {
			server := cfg.NewServer(t, httptestutil.Status(status))
			file := fileOf(t, withItem("retry: {max_attempts: 2, backoff: 0s, statuses: [404, 409-411, 5XX]}"))
			err := get(registryOf(t, server.Transport(), file).Client(), server.URL)
			require.NoError(t, err)
			assert.Equal(t, attempts, server.Count(), status)
		}
	})
}

type failing struct{ err error }

func (f failing) RoundTrip(*http.Request) (*http.Response, error) { return nil, f.err }

func TestAListOfStatusesLeavesErrorsToThePolicy(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	errs := []error{
		refused, errors.New("malformed"), &net.DNSError{IsNotFound: true}, &keel.Error{Err: keel.ErrCircuitOpen},
		&tls.CertificateVerificationError{Err: errors.New("expired")}, &keel.Error{Err: keel.ErrTimeout},
	}
	for item, reaction := range map[string]keel.Kind{
		"retry: {max_attempts: 2, backoff: 0s":                     keel.RetryScheduled,
		"breaker: {consecutive_failures: 1":                        keel.CircuitChanged,
		"fallback: {status: 200":                                   keel.FallbackServed,
		"failover: {endpoints: ['http://a.test', 'http://b.test']": failover.Switched,
	} {
		reactions := func(rest string, err error) int {
			var events httptestutil.Recorder
			file := fileOf(t, withItem(item+rest))
			file.Observer = events.Observe
			_ = get(registryOf(t, failing{err}, file).Client(), "http://a.test")
			return events.Count(reaction)
		}
		assert.Equal(t, 1, reactions(", statuses: [503]}", refused), item)
		for _, err := range errs {
			assert.Equal(t, reactions("}", err), reactions(", statuses: [503]}", err), "%s: %v", item, err)
		}
	}
}

func TestABreakerWithStatusesStillCountsHangsAndCutBodies(t *testing.T) {
	for _, step := range []http.Handler{httptestutil.Hang(), httptestutil.CutBody(1, httptestutil.OK("whole"))} {
		synctest.Test(t, func(t *testing.T) {
			server := httptestutil.Config{InMemory: true}.NewServer(t, step)
			client := registryOf(t, server.Transport(), fileOf(t, withItem("breaker: {consecutive_failures: 1, statuses: 503}"))).Client()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
			require.NoError(t, err)
			if resp, err := client.Do(req); err == nil {
				_, err = io.ReadAll(resp.Body)
				require.Error(t, err)
				resp.Body.Close()
			}
			err = get(client, server.URL)
			assert.ErrorIs(t, err, keel.ErrCircuitOpen)
		})
	}
}
