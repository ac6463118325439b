package keelotel

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/keel/keel"
)

// addSpanEvent tells e to the span in ctx. A span has no series to bound, so it
// gets every host and key by name.
func addSpanEvent(ctx context.Context, e *keel.Event) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	l := labelsOf(e)
	if l.reason, l.status = e.Reason, e.Status; e.Kind == keel.CircuitChanged {
		l.state = e.To.String()
	}
	attrs := l.attributes()
	if e.Attempt > 0 {
		attrs = append(attrs, attribute.Int("keel.attempt", e.Attempt))
	}
	if e.Duration > 0 {
		attrs = append(attrs, attribute.Float64("keel.duration", e.Duration.Seconds()))
	}
	if e.Limit > 0 {
		attrs = append(attrs, attribute.Int("keel.limit", e.Limit))
	}
	if e.Err != nil {
		attrs = append(attrs, text("keel.error", e.Err.Error()))
	}
	span.AddEvent("keel."+string(e.Kind), trace.WithAttributes(attrs...))
}

// CountResends returns a policy that sets http.request.resend_count on the span of
// each attempt after the first. Put it just inside whatever starts those spans,
// such as otelhttp, which cannot tell a retry from a new call.
func CountResends() keel.Policy {
	return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if resends := keel.Attempt(req) - 1; resends > 0 {
			trace.SpanFromContext(req.Context()).SetAttributes(semconv.HTTPRequestResendCount(resends))
		}
		return next.RoundTrip(req)
	})
}
