package keel_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

type respond = func(*http.Request, *http.Response, error) (*http.Response, error)

var spare = keel.Static(200, "text/plain", "spare")

func TestFallbackStandsInForFailuresOnly(t *testing.T) {
	for name, c := range map[string]struct {
		answer step
		reason string // empty if it does not
	}{
		"503":           {reply(503), "status_503"},
		"network":       {fail(errReset), "network"},
		"timeout":       {fail(&keel.Error{Err: keel.ErrTimeout}), "timeout"},
		"refusal":       {fail(&keel.Error{Err: keel.ErrCircuitOpen}), "refused"},
		"404":           {reply(404), ""},
		"unknown error": {fail(errors.New("odd")), ""},
	} {
		client, events := observed(t, stubOf(c.answer), &keel.Fallback{Respond: spare})
		got := get(client, api)
		assert.Equal(t, c.reason != "", got.body == "spare", name)
		assert.Equal(t, c.reason, strings.Join(events.Reasons(keel.FallbackServed), ""), name)
	}
}

func TestStaticIsAWholeFreshResponse(t *testing.T) {
	client := over(t, stubOf(reply(503)), &keel.Fallback{Respond: spare})
	for range 2 {
		got := get(client, api)
		assert.Equal(t, "200 OK", got.resp.Status)
		assert.Equal(t, "spare", got.body)
		assert.EqualValues(t, 5, got.resp.ContentLength)
		assert.Equal(t, http.Header{"Content-Type": {"text/plain"}}, got.resp.Header)
		got.resp.Header.Set("X", "y")
	}
	assert.Empty(t, do(client, request(t.Context(), "HEAD", api, nil)).body)
}

func TestFallbackLeavesWritesAlone(t *testing.T) {
	client, events := observed(t, stubOf(reply(503)), &keel.Fallback{Respond: spare, When: always})
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
		assert.Equal(t, 503, do(client, request(t.Context(), method, api, nil, "Idempotency-Key", "k")).status)
	}
	assert.Equal(t, 4, events.Count(keel.FallbackDeclined))
}

func TestFallbackForWritesGetsAFreshBodyOrAnError(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Status(503))
		client := over(t, server.Transport(), &keel.Fallback{Writes: true, Respond: func(req *http.Request, _ *http.Response, _ error) (*http.Response, error) {
			body, err := io.ReadAll(req.Body)
			return &http.Response{StatusCode: http.StatusAccepted, Body: tracked("queued " + string(body))}, err
		}})
		assert.Equal(t, "queued order", post(client, server.URL, "order").body)
		require.ErrorContains(t, do(client, request(t.Context(), "POST", server.URL, tracked("order"))).err, "cannot be had again")
	})
}

func TestFallbackClosesWhatItReplaces(t *testing.T) {
	for name, c := range map[string]struct {
		respond respond
		want    string
	}{
		"static":  {spare, "spare"},
		"error":   {func(*http.Request, *http.Response, error) (*http.Response, error) { return nil, errReset }, ""},
		"nothing": {func(*http.Request, *http.Response, error) (*http.Response, error) { return nil, nil }, ""},
		"no body": {func(*http.Request, *http.Response, error) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK}, nil
		}, ""},
		"as it is": {func(_ *http.Request, resp *http.Response, _ error) (*http.Response, error) {
			return resp, nil
		}, "original"},
		"new body": {func(_ *http.Request, resp *http.Response, _ error) (*http.Response, error) {
			resp.Body = tracked("edited")
			return resp, nil
		}, "edited"},
		"built on it": {func(_ *http.Request, resp *http.Response, _ error) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.MultiReader(strings.NewReader("was "), resp.Body))}, nil
		}, "was original"},
	} {
		original := tracked("original")
		guarded := struct {
			io.Reader
			io.Closer
		}{readerFunc(func(p []byte) (int, error) {
			assert.False(t, original.closed.Load(), name)
			return original.Read(p)
		}), original}
		assert.Equal(t, c.want, get(over(t, stubOf(replyWith(503, guarded)), &keel.Fallback{Respond: c.respond}), api).body, name)
		assert.True(t, original.closed.Load(), name)
	}
}

func TestFallbackAndTheEndOfTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := get(over(t, stubOf(hang), &keel.Fallback{Respond: spare}, &keel.Timeout{Total: 2 * sec}), api)
		assert.Equal(t, outcome{got.resp, 200, "spare", nil, 2 * sec}, got)

		require.ErrorIs(t, getWith(within(t, sec), over(t, stubOf(hang), &keel.Fallback{Respond: spare}), api).err, context.DeadlineExceeded)
		anyError := over(t, stubOf(hang), &keel.Fallback{Respond: spare, When: keel.OnError()})
		assert.Equal(t, "spare", getWith(within(t, sec), anyError, api).body)
		require.ErrorIs(t, getWith(cancelledAfter(t, sec), anyError, api).err, context.Canceled)

		backup := &keel.Fallback{Respond: func(req *http.Request, _ *http.Response, _ error) (*http.Response, error) { return hang(req) }}
		got = get(over(t, stubOf(reply(503)), &keel.Timeout{Total: sec}, backup), api)
		require.ErrorIs(t, got.err, keel.ErrTimeout)
		assert.Equal(t, sec, got.took)
	})
}
