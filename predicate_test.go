package keel_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func TestTransientErrors(t *testing.T) {
	live := request(t.Context(), "GET", api, nil)
	ended := request(within(t, 0), "GET", api, nil)
	for _, err := range []error{
		errReset, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNREFUSED, os.ErrDeadlineExceeded, context.DeadlineExceeded,
		&net.DNSError{IsTemporary: true}, &keel.Error{Err: keel.ErrTimeout}, &keel.Error{Err: errReset},
		&net.OpError{Op: "remote error", Err: errors.New("tls: internal error")},
		&url.Error{Op: "Get", Err: errReset},
		errors.New("http2: server sent GOAWAY and closed the connection"),
		errors.New("http2: client connection lost"),
		errors.New("http: server closed idle connection"),
		errors.New("Service Unavailable"),
	} {
		assert.True(t, keel.Transient(live, nil, err), "%v", err)
		assert.False(t, keel.Transient(ended, nil, err), "%v", err)
	}
	for _, err := range []error{
		nil, errors.New("odd"), context.Canceled, &os.PathError{Op: "open", Err: syscall.ENOENT},
		&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}},
		&net.OpError{Op: "dial", Err: &net.AddrError{Err: "invalid port"}},
		&net.OpError{Op: "remote error", Err: errors.New("tls: certificate required")},
		&net.OpError{Op: "proxyconnect", Err: &tls.CertificateVerificationError{Err: io.EOF}},
		tls.RecordHeaderError{},
		&url.Error{Op: "Get", URL: "https://api.test/GOAWAY", Err: errors.New("stopped after 10 redirects")},
		&keel.Error{Err: keel.ErrCircuitOpen}, fmt.Errorf("wrapped: %w", &keel.Error{Err: keel.ErrRateLimited}),
	} {
		assert.False(t, keel.Transient(live, nil, err), "%v", err)
	}
}

// net/http gives some of these errors no type, so a change in it must show here.
func TestTransientKnowsARealServersDeath(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t)
		crash := http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			go server.Stop()
			<-req.Context().Done()
			panic(http.ErrAbortHandler)
		})
		server.Script(sim.Drop(), sim.Reset(), sim.CutBody(1, sim.OK("body")), crash)
		for range 5 {
			err := post(server.Client(), server.URL, "data").err
			assert.True(t, keel.Transient(nil, nil, err), "%v", err)
		}
	})
}

func TestAFailingUploadIsNotTheNetworksFault(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.OK("stored"))
		breaker := &keel.Breaker{ConsecutiveFailures: 1}
		client := over(t, server.Transport(), breaker, &keel.Timeout{Headers: time.Minute})
		relayed := io.MultiReader(strings.NewReader("from a peer that then went"), iotest.ErrReader(errReset))

		err := do(client, request(t.Context(), "PUT", server.URL, relayed)).err
		require.ErrorIs(t, err, errReset)
		assert.False(t, keel.Transient(nil, nil, err))
		assert.Equal(t, "stored", get(client, server.URL).body, "the circuit stays closed")
	})
}

func TestOnStatusAndOnError(t *testing.T) {
	teapot := &http.Response{StatusCode: http.StatusTeapot}
	assert.True(t, keel.OnStatus(409, 418)(nil, teapot, nil))
	assert.False(t, keel.OnStatus(409)(nil, teapot, nil))
	assert.False(t, keel.OnStatus(409)(nil, nil, io.EOF))
	assert.True(t, keel.OnError(io.EOF, syscall.ECONNRESET)(nil, nil, errReset))
	assert.False(t, keel.OnError(io.EOF)(nil, nil, errReset))
	assert.False(t, keel.OnError()(nil, teapot, nil))
}

func TestPeekLeavesTheBodyAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, end := rapid.StringN(0, 50, 50).Draw(t, "body"), rapid.SampledFrom([]error{nil, errReset}).Draw(t, "end")
		body := tracked(text)
		if end != nil {
			body.Reader = io.MultiReader(strings.NewReader(text), iotest.ErrReader(end))
		}
		resp := &http.Response{Body: body}
		for _, n := range rapid.SliceOfN(rapid.IntRange(-1, 60), 1, 3).Draw(t, "peeks") {
			head := keel.Peek(resp, n)
			assert.Equal(t, text[:max(0, min(n, len(text)))], string(head))
			clear(head)
		}
		read, err := io.ReadAll(resp.Body)
		assert.Equal(t, text, string(read))
		assert.Equal(t, end, err)
		require.NoError(t, resp.Body.Close())
		assert.True(t, body.closed.Load())
	})
	assert.Nil(t, keel.Peek(nil, 10))
	assert.Equal(t, 1, keel.Attempt(nil))
}

func TestErrorMadeByHand(t *testing.T) {
	assert.Equal(t, "keel: own: failed", (&keel.Error{Policy: "own"}).Error())
	var timeout net.Error = &keel.Error{Err: &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}}
	assert.True(t, timeout.Timeout())
	assert.True(t, timeout.(*keel.Error).Temporary())
	assert.False(t, os.IsTimeout(&keel.Error{Err: keel.ErrCircuitOpen}))
}
