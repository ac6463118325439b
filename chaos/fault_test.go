package chaos_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/httptestutil"
)

func always(fault chaos.Fault) *chaos.Policy { return &chaos.Policy{Rate: 1, Fault: fault} }

func onFirstAttempt(fault chaos.Fault) *chaos.Policy {
	return &chaos.Policy{Rate: 1, Fault: fault, Enabled: func(req *http.Request) bool { return keel.Attempt(req) == 1 }}
}

func TestRetryTreatsFaultsLikeRealOnes(t *testing.T) {
	for _, c := range []struct {
		fault    chaos.Fault
		method   string
		succeeds bool
		arrivals int
	}{
		{chaos.Status(503), "GET", true, 1},
		{chaos.Status(503), "POST", false, 0},
		{chaos.Status(404), "GET", false, 0},
		{chaos.Refuse(), "POST", true, 1},
		{chaos.Reset(), "GET", true, 2},
		{chaos.Reset(), "POST", false, 1},
		{chaos.Latency(time.Hour), "GET", true, 1},
		{chaos.Error(io.ErrUnexpectedEOF), "GET", true, 1},
		{chaos.Error(errors.New("boom")), "GET", false, 0},
	} {
		t.Run(c.method+" "+c.fault.String(), func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				server := cfg.NewServer(t)
				client, events := clientFor(t, server, &keel.Retry{}, &keel.Timeout{Headers: time.Second}, onFirstAttempt(c.fault))
				req, err := http.NewRequest(c.method, server.URL, strings.NewReader("payload"))
				require.NoError(t, err)
				resp, err := client.Do(req)
				if err == nil {
					defer resp.Body.Close()
				}
				assert.Equal(t, c.succeeds, err == nil && resp.StatusCode == http.StatusOK, "%v", err)
				assert.Equal(t, c.arrivals, server.Count())
				assert.Equal(t, 1, events.Count(chaos.Injected))
			})
		})
	}
}

func TestFaultsOpenACircuit(t *testing.T) {
	for _, fault := range []chaos.Fault{chaos.Status(500), chaos.Refuse(), chaos.Reset(), chaos.Cut(2), chaos.Stall(2), chaos.Latency(time.Hour)} {
		t.Run(fault.String(), func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				server := cfg.NewServer(t, httptestutil.OK("0123456789"))
				client, _ := clientFor(t, server, &keel.Breaker{ConsecutiveFailures: 1}, &keel.Timeout{Headers: time.Second, Idle: time.Second}, always(fault))
				_, _ = get(t.Context(), client, server.URL)
				_, err := get(t.Context(), client, server.URL)
				assert.ErrorIs(t, err, keel.ErrCircuitOpen)
			})
		})
	}
}

func TestErrorsMatchTheRealOnes(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		server := cfg.NewServer(t, httptestutil.OK("0123456789"))
		for _, c := range []struct {
			fault        chaos.Fault
			real         error
			body, reason string
		}{
			{chaos.Refuse(), syscall.ECONNREFUSED, "", "refuse"},
			{chaos.Reset(), syscall.ECONNRESET, "", "reset"},
			{chaos.Cut(0), io.ErrUnexpectedEOF, "", "cut"},
			{chaos.Cut(9), io.ErrUnexpectedEOF, "012345678", "cut"},
		} {
			client, events := clientFor(t, server, always(c.fault))
			body, err := get(t.Context(), client, server.URL)
			assert.Equal(t, c.body, body)
			assert.ErrorIs(t, err, c.real)
			assert.ErrorIs(t, err, chaos.ErrInjected)
			assert.Equal(t, []string{c.reason}, events.Reasons(chaos.Injected))
		}
	})
}

func TestAFaultThatCannotStrikeIsNoEvent(t *testing.T) {
	server := httptestutil.NewServer(t, httptestutil.OK("0123456789"))
	client, events := clientFor(t, server, always(chaos.OneOf(chaos.Cut(10), chaos.Stall(11))))
	for range 10 {
		body, err := get(t.Context(), client, server.URL)
		require.NoError(t, err)
		assert.Equal(t, "0123456789", body)
	}
	assert.Zero(t, events.Count(chaos.Injected))

	server.Stop()
	client, events = clientFor(t, server, always(chaos.Reset()))
	_, err := get(t.Context(), client, server.URL)
	require.Error(t, err)
	assert.NotErrorIs(t, err, chaos.ErrInjected)
	assert.Zero(t, events.Count(chaos.Injected))
}

func TestWaitsEndWithTheCall(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		server := cfg.NewServer(t, httptestutil.OK("0123456789"))
		for _, c := range []struct {
			fault chaos.Fault
			took  time.Duration
			body  string
			err   error
		}{
			{chaos.Latency(time.Second), time.Second, "0123456789", nil},
			{chaos.Latency(time.Hour), time.Minute, "", context.DeadlineExceeded},
			{chaos.Stall(4), time.Minute, "0123", context.DeadlineExceeded},
		} {
			client, _ := clientFor(t, server, always(c.fault))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			began := time.Now()
			body, err := get(ctx, client, server.URL)
			cancel()
			assert.ErrorIs(t, err, c.err)
			assert.Equal(t, c.body, body)
			assert.Equal(t, c.took, time.Since(began))
		}
	})
}

func TestCloseEndsAStall(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		server := cfg.NewServer(t, httptestutil.OK("0123456789"))
		client, _ := clientFor(t, server, always(chaos.Stall(0)))
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		time.AfterFunc(time.Hour, func() { _ = resp.Body.Close() })
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
	})
}

type closeCounter struct {
	io.Reader
	closes atomic.Int32
}

func (c *closeCounter) Close() error { c.closes.Add(1); return nil }

func TestARequestThatIsNotSentHasItsBodyClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, fault := range []chaos.Fault{chaos.Status(204), chaos.Error(io.EOF), chaos.Refuse(), chaos.Latency(time.Hour)} {
			transport, err := always(fault).Wrap(healthy{})
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			body := &closeCounter{Reader: strings.NewReader("payload")}
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test", body)
			require.NoError(t, err)
			_, _ = transport.RoundTrip(req)
			cancel()
			assert.EqualValues(t, 1, body.closes.Load(), fault.String())
		}
	})
}

func TestFuncCanEditTheRealResponse(t *testing.T) {
	server := httptestutil.NewServer(t, httptestutil.OK("real"))
	client, events := clientFor(t, server, always(chaos.Func(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil {
			resp.StatusCode = http.StatusTeapot
		}
		return resp, err
	})))
	resp, err := client.Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusTeapot, resp.StatusCode)
	assert.Equal(t, []string{"func"}, events.Reasons(chaos.Injected))
}
