package promises_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
)

// plain returns three careful callers of a slow server, through layers.
func plain(method string, status int, layers ...layer) *scenario {
	server := replica{answers: []answer{{status: status, latency: 100 * ms}}}
	c := caller{method: method, ending: background, habit: careful}
	if method == http.MethodPost {
		c.upload, c.uploadSize = rewindable, 100
	}
	return &scenario{observed: true, layers: layers, replicas: [2]replica{server, server}, callers: []caller{c, c, c}}
}

func middleware(f keel.PolicyFunc) layer { return layer{build: fixed(f)} }

// beforehand returns a layer that meddles with a copy of each request.
func beforehand(meddle func(*http.Request)) layer {
	return middleware(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		req = req.WithContext(req.Context())
		meddle(req)
		return next.RoundTrip(req)
	})
}

// afterwards returns a layer that replaces each response's body.
func afterwards(replace func(io.ReadCloser) io.ReadCloser) layer {
	return middleware(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil {
			resp.Body = replace(resp.Body)
		}
		return resp, err
	})
}

// claiming returns p as a layer that is held to limits that it does not keep.
func claiming(l limits, p keel.Policy) layer { return layer{build: fixed(p), limits: l, probed: true} }

type splitBody struct {
	io.Reader
	io.Closer
}

type failingReader struct{ error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.error }

type pauseReader time.Duration

func (d pauseReader) Read([]byte) (int, error) {
	time.Sleep(time.Duration(d))
	return 0, io.EOF
}

// prefixed returns a layer whose response bodies start with head, which they share.
func prefixed(head io.Reader) layer {
	return afterwards(func(body io.ReadCloser) io.ReadCloser { return splitBody{io.MultiReader(head, body), body} })
}

// lingering returns a layer that hands f something that blocks until the goroutines have been counted.
func lingering(f func(wait func())) layer {
	return layer{build: func(w *world) keel.Policy {
		return beforehand(func(*http.Request) { f(func() { <-w.t.Context().Done() }) }).build(w)
	}}
}

func TestEachCheckCanFail(t *testing.T) {
	get := func(layers ...layer) *scenario { return plain(http.MethodGet, 0, layers...) }
	post := func(layers ...layer) *scenario { return plain(http.MethodPost, 0, layers...) }
	always := func(*http.Request) bool { return true }
	byPath := layer{build: fixed(&keel.Bulkhead{Limit: 9, Key: func(req *http.Request) string { return req.URL.Path }})}
	hoards := afterwards(func(io.ReadCloser) io.ReadCloser { return http.NoBody })
	impatient := get(beforehand(func(req *http.Request) { *req = *req.WithContext(context.WithoutCancel(req.Context())) }))
	impatient.callers[0].ending, impatient.callers[0].endsAfter = cancelled, ms
	tellsStore := func(e cache.Entry) layer {
		return layer{build: func(w *world) keel.Policy {
			assert.NoError(t, (&store{world: w, entries: map[string]map[string][]byte{}}).SetEntry(w.traced, e))
			return keel.Chain{}
		}}
	}

	for _, tc := range []struct {
		name     string
		scenario *scenario
		breaks   promise
		saying   string
	}{
		{"a resent POST", plain(http.MethodPost, 500, layer{build: fixed(&keel.Retry{Idempotent: always})}), atMostOnce, "processed again"},
		{"a wrong byte", get(afterwards(func(b io.ReadCloser) io.ReadCloser {
			return splitBody{io.MultiReader(strings.NewReader("?"), b), b}
		})), rightBytes, "they are wrong"},
		{"a silent cut", get(afterwards(func(b io.ReadCloser) io.ReadCloser { return splitBody{io.LimitReader(b, 9), b} })), rightBytes, "no error"},
		{"a partial response", get(beforehand(func(req *http.Request) { req.Header.Set("Range", "bytes=0-5") })), rightBytes, "did not ask for"},
		{"a short upload", post(beforehand(func(req *http.Request) {
			req.Body, req.ContentLength = splitBody{io.LimitReader(req.Body, 9), req.Body}, 9
		})), rightBytes, "uploaded 9"},
		{"an edited header", get(beforehand(func(req *http.Request) { req.Header.Set("X-Edit", "1") })), requestUnchanged, "changed"},
		{"an open response", get(hoards), bodiesClosed, "a 200"},
		{"an open upload", post(beforehand(func(req *http.Request) { req.Body = io.NopCloser(req.Body) })), bodiesClosed, "request body"},
		{"a lost slot", get(hoards, layer{build: fixed(&keel.Bulkhead{Limit: 9})}), slotsReturned, "InFlight:3"},
		{"a goroutine", get(lingering(func(wait func()) { go wait() })), noGoroutineLeft, "lingering"},
		{"a stuck call", get(lingering(func(wait func()) { wait() })), callsEnd, "stuck"},
		{"a panic", get(beforehand(func(*http.Request) { panic("oops") })), noPanic, "oops"},
		{"late headers", get(claiming(limits{total: 99 * ms}, &keel.Timeout{Total: time.Second})), onTime, "Timeout.Total"},
		{"a late read", get(claiming(limits{total: time.Second}, keel.Chain{}), prefixed(pauseReader(time.Second))), onTime, "from 100ms"},
		{"an unheard cancellation", impatient, onTime, "its context"},
		{"a slot too many", get(claiming(limits{inFlight: 2}, &keel.Bulkhead{Limit: 3})), slotLimit, "3 calls"},
		{"a faster rate", get(claiming(limits{perSecond: 2, burst: 1}, &keel.RateLimit{PerSecond: 2.1, Burst: 1})), rateLimit, "2 calls"},
		{"an attempt too many", plain(http.MethodGet, 503, claiming(limits{attempts: 4}, &keel.Retry{})), attemptLimit, "5 of 4"},
		{"requests beyond the sum", plain(http.MethodGet, 503, layer{build: fixed(&keel.Retry{}), attempts: 4}), noMultiplying, "sent 5"},
		{"a telling error", get(middleware(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
			return nil, errors.New(req.URL.RawQuery)
		})), secretsKept, "an error shows"},
		{"a telling read error", get(prefixed(failingReader{errors.New(secret)})), secretsKept, "a body's error shows"},
		{"a telling event", get(byPath), secretsKept, "an event shows"},
		{"a telling log", get(byPath), secretsKept, "the log shows"},
		{"a telling status", get(byPath), secretsKept, "the status shows"},
		{"a telling metric", get(byPath), secretsKept, "a metric shows"},
		{"a telling span", get(layer{build: fixed(&keel.Bulkhead{Limit: 1, Name: secret})}), secretsKept, "a span shows"},
		{"a telling key", get(tellsStore(cache.Entry{Resource: secret})), secretsKept, "a store's key shows"},
		{"a telling fleet", get(layer{build: func(w *world) keel.Policy {
			return &keel.Breaker{Name: secret, Store: fleetStore{world: w}}
		}}), secretsKept, "a store's key shows"},
		{"a telling value", get(tellsStore(cache.Entry{Value: []byte(secret)})), secretsKept, "a store's value shows"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			assert.Contains(t, strings.Join(play(t, tc.scenario).violations[tc.breaks], "\n"), tc.saying)

			tc.scenario.layers = nil
			require.Empty(t, play(t, tc.scenario).report(), "without the sabotage")
		})
	}
}
