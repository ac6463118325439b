package keel_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func kinds(events *sim.Recorder) (all []keel.Kind) {
	for _, e := range events.Events() {
		all = append(all, e.Kind)
	}
	return all
}

func TestEventsTellACallsStory(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		synctest.Test(t, func(t *testing.T) {
			base := stubOf(after(10*ms, reply(503)), after(20*ms, reply(200)))
			client, chain := observed(t, base, &keel.Retry{Name: "main", Backoff: keel.Every(sec)}, seam)
			var story, also sim.Recorder
			ctx := keel.WithObserver(keel.WithObserver(keel.WithObserver(t.Context(), story.Observe), also.Observe), nil)
			getWith(ctx, client, api+"path")

			want := []keel.Event{
				{Kind: keel.AttemptDone, Level: slog.LevelDebug, Policy: "chain", Attempt: 1, Status: 503, Duration: 10 * ms},
				{Kind: keel.RetryScheduled, Reason: "status_503", Policy: "retry", Name: "main", Attempt: 1, Status: 503, Duration: sec},
				{Kind: keel.AttemptDone, Level: slog.LevelDebug, Policy: "chain", Attempt: 2, Status: 200, Duration: 20 * ms},
				{Kind: keel.CallDone, Level: slog.LevelDebug, Policy: "chain", Attempt: 2, Status: 200, Duration: 1030 * ms},
			}
			for i := range want {
				want[i].Key, want[i].Origin, want[i].Method = apiKey, apiKey, "GET"
			}
			assert.Equal(t, want, chain.Events())
			assert.Equal(t, want, story.Events())
			assert.Equal(t, want, also.Events())

			getWith(cancelledAfter(t, ms), client, api)
			assert.Len(t, story.Events(), 4, "the story is of one call")
			assert.Equal(t, "cancelled", chain.Events(keel.CallDone)[1].Reason)
		})
	})
}

func TestObserverHearsItsOwnChain(t *testing.T) {
	var inner, second, outer sim.Recorder
	retrying := keel.NewChain().Observe(inner.Observe).Observe(second.Observe).Inside(atOnce(2))
	chain := keel.NewChain(&keel.Fallback{Respond: spare}, retrying).Observe(outer.Observe)
	get(over(t, stubOf(reply(503)), chain), api)

	retries := []keel.Kind{keel.AttemptDone, keel.RetryScheduled, keel.AttemptDone, keel.RetryDeclined}
	assert.Equal(t, append(retries, keel.CallDone), kinds(&inner))
	assert.Equal(t, kinds(&inner), kinds(&second))
	assert.Equal(t, append(retries, keel.FallbackServed, keel.CallDone), kinds(&outer))
}

// A wrapping policy is a user's own, built on one of keel's.
type wrapping struct{ keel.Policy }

func (w wrapping) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	events := keel.NewReporter(next, "own", "mine")
	inner, err := w.Policy.Wrap(next)
	return step(func(req *http.Request) (*http.Response, error) {
		if events.Listening(req.Context()) {
			events.Report(req, keel.Event{Kind: "custom"})
		}
		return inner.RoundTrip(req)
	}), err
}

func TestOwnPolicyReportsToItsChain(t *testing.T) {
	for _, inner := range []keel.Policy{atOnce(2), keel.NewChain(atOnce(2))} {
		client, events := observed(t, stubOf(reply(503), reply(200)), wrapping{inner})
		get(client, api)
		assert.Equal(t, []keel.Kind{"custom", keel.AttemptDone, keel.RetryScheduled, keel.AttemptDone, keel.CallDone}, kinds(events))
		assert.Equal(t, keel.Event{Kind: "custom", Policy: "own", Name: "mine", Key: apiKey, Origin: apiKey, Method: "GET", Attempt: 1}, events.Events()[0])
	}
}

func TestObserverMayMakeCallsOfItsOwn(t *testing.T) {
	sink := stubOf(reply(200))
	shipper := over(t, sink, keel.Standard())
	ctx := keel.WithObserver(t.Context(), func(ctx context.Context, _ keel.Event) { getWith(context.WithoutCancel(ctx), shipper, api) })
	getWith(ctx, over(t, stubOf(reply(200)), keel.Standard()), api)
	assert.Equal(t, 2, sink.count(), "they are not part of the story")
}

func TestLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}}))
		breaker := &keel.Breaker{Name: "b", ConsecutiveFailures: 1, Key: func(*http.Request) string { return "line\nbreak" }}
		client := over(t, stubOf(reply(200), reply(503)), keel.NewChain(breaker).Observe(keel.Log(logger)))
		for range 3 {
			get(client, api)
		}
		assert.Equal(t, `level=WARN msg="keel: circuit_changed" reason=consecutive_failures policy=breaker name=b key="line\nbreak" origin=https://api.test:443 method=GET attempt=1 from=closed to=open
level=WARN msg="keel: refused" reason=open policy=breaker name=b key="line\nbreak" origin=https://api.test:443 method=GET attempt=1 duration=1s error="keel: breaker for \"line\\nbreak\": circuit open: 1 in a row failed (Breaker.ConsecutiveFailures), the last with a 503; try again in 1s"
`, out.String())

		defer slog.SetDefault(slog.Default())
		slog.SetDefault(logger)
		out.Reset()
		keel.Log(nil)(t.Context(), keel.Event{Kind: keel.LimitChanged, Route: "*", Status: 200, InFlight: 1, Limit: 2})
		assert.Equal(t, "level=INFO msg=\"keel: limit_changed\" route=* status=200 in_flight=1 limit=2\n", out.String())
	})
}

func TestSecretsStayOutOfErrorsAndEventsUnderADoer(t *testing.T) {
	events := new(sim.Recorder)
	doer, err := keel.NewChain(atOnce(2)).Observe(events.Observe).WrapDoer(&http.Client{Transport: stubOf(fail(errReset))})
	require.NoError(t, err)
	err = get(doer, "https://user:secret@api.test/secret?secret").err
	require.ErrorIs(t, err, errReset)
	assert.Equal(t, 2, events.Count(keel.AttemptDone))
	assert.NotContains(t, fmt.Sprint(err, events.Events()), "secret")
}
