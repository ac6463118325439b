package keel_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func always(*http.Request, *http.Response, error) bool { return true }

func TestUnkeyedPostArrivesOnce(t *testing.T) {
	for name, fault := range map[string]http.Handler{
		"500": sim.Status(500), "503": sim.Status(503), "drop": sim.Drop(), "reset": sim.Reset(), "hang": sim.Hang(),
	} {
		t.Run(name, func(t *testing.T) {
			sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
				server := cfg.NewServer(t, fault)
				client, events := observed(t, server.Transport(),
					&keel.Retry{When: always}, &keel.Hedge{Delay: ms, When: always}, &keel.Timeout{Headers: sec})
				post(client, server.URL, "pay")
				post(client, server.URL, "pay", "Idempotency-Key", "")
				do(client, request(t.Context(), "PATCH", server.URL, nil))
				assert.Equal(t, 3, server.Count())
				assert.Equal(t, []string{"unsafe", "unsafe", "unsafe"}, events.Reasons(keel.RetryDeclined))
			})
		})
	}
}

func TestSafePostIsSentAgainWhole(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		mark   func(*http.Request, *keel.Retry)
	}{
		"key":         {503, func(req *http.Request, _ *keel.Retry) { req.Header.Set("Idempotency-Key", "k1") }},
		"x-key":       {503, func(req *http.Request, _ *keel.Retry) { req.Header.Set("X-Idempotency-Key", "k1") }},
		"nil key":     {503, func(req *http.Request, _ *keel.Retry) { req.Header["Idempotency-Key"] = nil }},
		"named":       {503, func(_ *http.Request, r *keel.Retry) { r.Idempotent = func(*http.Request) bool { return true } }},
		"DELETE":      {503, func(req *http.Request, _ *keel.Retry) { req.Method = http.MethodDelete }},
		"turned away": {429, func(*http.Request, *keel.Retry) {}},
	} {
		for _, body := range []string{"pay", strings.Repeat("pay", 1e4)} {
			t.Run(name, func(t *testing.T) {
				sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
					server := cfg.NewServer(t, sim.Status(c.status), sim.Status(c.status), sim.OK("done"))
					base := server.Transport()
					base.DisableKeepAlives = true // on a warm connection net/http would hide a consumed body
					req, retry := request(t.Context(), "POST", server.URL, strings.NewReader(body)), atOnce(3)
					c.mark(req, retry)

					assert.Equal(t, "done", do(over(t, base, retry), req).body)
					require.Equal(t, 3, server.Count())
					for _, arrived := range server.Requests() {
						assert.Equal(t, body, arrived.Body)
						assert.Equal(t, req.Header.Get("Idempotency-Key"), arrived.Header.Get("Idempotency-Key"))
					}
				})
			})
		}
	}
}

func TestPostThatNeverLeftIsRetried(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.OK("done"))
		server.Stop()
		time.AfterFunc(2*sec, func() { assert.NoError(t, server.Restart()) })
		assert.Equal(t, "done", post(over(t, server.Transport(), keel.Standard()), server.URL, "pay").body)
		require.Equal(t, 1, server.Count())
		assert.Equal(t, "pay", server.Requests()[0].Body)
	})
}

func TestDialErrorAloneProvesNothing(t *testing.T) {
	base := stubOf(fail(&net.OpError{Op: "dial", Err: io.EOF}))
	post(over(t, base, atOnce(3)), api, "pay")
	assert.Equal(t, 1, base.count())
}

func TestPostThatWasRefusedMayBeRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := over(t, stubOf(reply(200)), &keel.Retry{When: keel.OnError(keel.ErrRateLimited)}, &keel.RateLimit{PerSecond: 1, MaxWait: keel.NoWait})
		get(client, api)
		got := post(client, api, "pay")
		assert.Equal(t, 200, got.status)
		assert.Equal(t, sec, got.took)
	})
}

func TestOneShotBodyIsSentOnce(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Status(503).Body("busy"))
		client, events := observed(t, server.Transport(), &keel.Retry{When: always})
		assert.Equal(t, "busy", do(client, request(t.Context(), "PUT", server.URL, tracked("data"))).body)

		for _, broken := range []error{errors.New("file gone"), nil} {
			req := request(t.Context(), "PUT", server.URL, tracked("data"))
			req.GetBody = func() (io.ReadCloser, error) { return nil, broken }
			assert.Equal(t, "busy", do(client, req).body)
		}
		assert.Equal(t, 3, server.Count())
		assert.Equal(t, []string{"one_shot_body", "one_shot_body", "one_shot_body"}, events.Reasons(keel.RetryDeclined))
	})
}

func TestGetBodyThatRewindsOneReaderIsSafe(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		data := bytes.Repeat([]byte("0123456789abcdef"), 1<<18)
		early := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		server := cfg.NewServer(t, early, early, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if arrived, _ := io.ReadAll(req.Body); !bytes.Equal(arrived, data) {
				w.WriteHeader(http.StatusBadRequest)
			}
		}))
		shared := bytes.NewReader(data)
		req := request(t.Context(), "PUT", server.URL, io.NopCloser(shared))
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return io.NopCloser(shared), err
		}
		assert.Equal(t, 200, do(over(t, server.Transport(), atOnce(5)), req).status)
	})
}

func TestUploadStreams(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		const size = 64 << 20
		started := make(chan struct{})
		server := cfg.NewServer(t, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			close(started)
			_, _ = io.Copy(io.Discard, req.Body)
		}))
		body, producer := io.Pipe()
		go func() {
			chunk := make([]byte, 64<<10)
			for range size / len(chunk) {
				_, _ = producer.Write(chunk)
				<-started // only the first chunk is written before the server has the request
			}
			_ = producer.Close()
		}()

		var before, afterwards runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, do(over(t, server.Transport(), keel.Standard()), request(t.Context(), "PUT", server.URL, body)).err)
		runtime.ReadMemStats(&afterwards)
		assert.EqualValues(t, size, server.Requests()[0].BodySize)
		assert.Less(t, afterwards.TotalAlloc-before.TotalAlloc, uint64(size/2))
	})
}

func TestCallersFaultsAreNeitherRetriedNorCounted(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		cfg.TLS = true
		server := cfg.NewServer(t)
		untrusting := server.Transport()
		untrusting.TLSClientConfig.RootCAs = nil

		brokenBody := func() (io.ReadCloser, error) {
			return io.NopCloser(readerFunc(func([]byte) (int, error) { return 0, errReset })), nil
		}
		upload := request(t.Context(), "PUT", server.URL, nil)
		upload.Body, _ = brokenBody()
		upload.GetBody = brokenBody

		for name, c := range map[string]struct {
			base  *http.Transport
			req   *http.Request
			check func(error)
		}{
			"untrusted certificate": {untrusting, request(t.Context(), "GET", server.URL, nil), func(err error) {
				assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
			}},
			"unknown host": {server.Transport(), request(t.Context(), "GET", "https://nowhere.test", nil), func(err error) {
				assert.ErrorAs(t, err, new(*net.DNSError))
			}},
			"bad scheme":   {server.Transport(), request(t.Context(), "GET", "gopher://api.test", nil), func(err error) { assert.Error(t, err) }},
			"bad header":   {server.Transport(), request(t.Context(), "GET", server.URL, nil, "X", "a\nb"), func(err error) { assert.Error(t, err) }},
			"failing body": {server.Transport(), upload, func(err error) { assert.ErrorIs(t, err, errReset) }},
		} {
			client, events := observed(t, c.base, atOnce(3), &keel.Breaker{ConsecutiveFailures: 1})
			c.check(do(client, c.req).err)
			assert.Equal(t, 1, events.Count(keel.AttemptDone), name)
			assert.Zero(t, events.Count(keel.CircuitChanged, keel.RetryScheduled), name)
		}
	})
}
