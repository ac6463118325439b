package keelotel_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/keelotel"
)

func valueOf(attrs []attribute.KeyValue, key attribute.Key) attribute.Value {
	set := attribute.NewSet(attrs...)
	value, _ := set.Value(key)
	return value
}

func TestOtelhttpInsideGivesASpanPerAttempt(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		server := cfg.NewServer(t, httptestutil.Drop(), httptestutil.Status(503).Body("busy"), httptestutil.OK("done"))
		client := newRig(t, keelotel.Options{}).client(server,
			&keel.Retry{Backoff: keel.Every(time.Millisecond)},
			&keel.Timeout{Headers: time.Minute},
			keel.Middleware(func(next http.RoundTripper) http.RoundTripper {
				return otelhttp.NewTransport(next, otelhttp.WithTracerProvider(provider), otelhttp.WithPropagators(propagation.TraceContext{}))
			}),
			keelotel.CountResends())

		ctx, parent := provider.Tracer("test").Start(t.Context(), "checkout")
		require.NoError(t, get(ctx, client, server.URL+"/secret?secret"))
		parent.End()

		ended := spans.Ended()
		require.Len(t, ended, 4, "discarded attempts end their spans too")
		for i, attempt := range ended[:3] {
			assert.Equal(t, parent.SpanContext().SpanID(), attempt.Parent().SpanID())
			assert.Equal(t, int64(i), valueOf(attempt.Attributes(), "http.request.resend_count").AsInt64())
			assert.Contains(t, server.Requests()[i].Header.Get("Traceparent"), attempt.SpanContext().SpanID().String())
		}

		events := ended[3].Events()
		require.Len(t, events, 2)
		for i, reason := range []string{"network", "status_503"} {
			assert.Equal(t, "keel.retry_scheduled", events[i].Name)
			assert.Equal(t, reason, valueOf(events[i].Attributes, "keel.reason").AsString())
			assert.Equal(t, int64(i+1), valueOf(events[i].Attributes, "keel.attempt").AsInt64())
			assert.InDelta(t, 0.001, valueOf(events[i].Attributes, "keel.duration").AsFloat64(), 1e-9)
			for _, attr := range events[i].Attributes {
				assert.NotContains(t, attr.Value.String(), "secret")
			}
		}
		assert.NotEmpty(t, valueOf(events[0].Attributes, "keel.error").AsString())
	})
}

func TestSpanEventsNameEveryHost(t *testing.T) {
	spans, r := tracetest.NewSpanRecorder(), newRig(t, keelotel.Options{MaxHosts: 1})
	ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "crawl")
	r.observer(ctx, keel.Event{Kind: keel.LimitChanged, Origin: "http://a.test:80", Limit: 7})
	r.observer(ctx, keel.Event{Kind: keel.CircuitChanged, Origin: "http://b.test:80", To: keel.Open})
	span.End()

	events := spans.Ended()[0].Events()
	require.Len(t, events, 2)
	assert.Equal(t, int64(7), valueOf(events[0].Attributes, "keel.limit").AsInt64())
	assert.Equal(t, "b.test", valueOf(events[1].Attributes, "server.address").AsString())
	assert.Equal(t, "open", valueOf(events[1].Attributes, "keel.circuit.state").AsString())
}
