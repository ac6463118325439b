// Package keelotel turns keel's events into OpenTelemetry metrics and span events.
// It uses only the OpenTelemetry API; the program supplies the SDK.
package keelotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/keel/keel"
)

// Options say where metrics go, and how many series there may be.
type Options struct {
	// MeterProvider makes the instruments. Nil means the global one.
	MeterProvider metric.MeterProvider

	// MaxHosts is how many origins, and how many custom keys, appear by name. Those
	// that are seen later count as "_OTHER". Zero means 100.
	MaxHosts int

	// MaxSeries is how many sets of attributes one metric may have. Later ones count
	// under otel.metric.overflow. Zero means 2000.
	MaxSeries int
}

// New returns an Observer that records metrics, and adds events to the span in each
// call's context. Make one for the program, and give it to every chain.
func New(options Options) (keel.Observer, error) {
	if options.MaxHosts < 0 || options.MaxSeries < 0 {
		return nil, fmt.Errorf("keelotel: MaxHosts is %d and MaxSeries is %d, but neither can be negative", options.MaxHosts, options.MaxSeries)
	}
	provider := options.MeterProvider
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter("github.com/keel/keel/keelotel", metric.WithSchemaURL(semconv.SchemaURL))
	o, err := newObserver(meter, cmp.Or(options.MaxHosts, 100), cmp.Or(options.MaxSeries, 2000))
	if err != nil {
		return nil, fmt.Errorf("keelotel: %w", err)
	}
	return o.observe, nil
}

type observer struct {
	namer                     *namer
	calls, attempts, waits    instrument[metric.Float64Histogram]
	retries, refusals, others instrument[metric.Int64Counter]
	slots                     instrument[metric.Int64UpDownCounter]
	circuits                  *gauge[keel.State]
	limits                    *gauge[int]
}

// An instrument is a metric with the series that it has so far.
type instrument[Metric any] struct {
	metric Metric
	*series
}

func newObserver(meter metric.Meter, maxHosts, maxSeries int) (*observer, error) {
	var errs []error
	seconds := func(name, description string) instrument[metric.Float64Histogram] {
		// The conventions' buckets for HTTP requests, and more for calls that retry and wait.
		m, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60))
		errs = append(errs, err)
		return instrument[metric.Float64Histogram]{m, newSeries(maxSeries)}
	}
	counter := func(name, unit, description string) instrument[metric.Int64Counter] {
		m, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return instrument[metric.Int64Counter]{m, newSeries(maxSeries)}
	}
	o := &observer{
		namer:    newNamer(maxHosts),
		calls:    seconds("keel.call.duration", "Time from the start of a call to its response headers or error."),
		attempts: seconds("keel.attempt.duration", "Time from sending one request to its response headers or error."),
		waits:    seconds("keel.wait.duration", "Time that a policy held a call."),
		retries:  counter("keel.retries", "{retry}", "Retries scheduled."),
		refusals: counter("keel.refusals", "{call}", "Calls that a policy did not pass on."),
		others:   counter("keel.events", "{event}", "Decisions that have no metric of their own."),
		circuits: newGauge(maxSeries, circuitSeries),
		limits:   newGauge(maxSeries, limitSeries),
	}

	slots, slotsErr := meter.Int64UpDownCounter("keel.bulkhead.usage",
		metric.WithUnit("{slot}"), metric.WithDescription("Bulkhead slots in use."))
	o.slots = instrument[metric.Int64UpDownCounter]{slots, newSeries(maxSeries)}
	_, limitsErr := meter.Int64ObservableUpDownCounter("keel.bulkhead.limit", metric.WithInt64Callback(o.limits.collect),
		metric.WithUnit("{slot}"), metric.WithDescription("Bulkhead slots allowed."))
	_, circuitsErr := meter.Int64ObservableUpDownCounter("keel.circuit.status", metric.WithInt64Callback(o.circuits.collect),
		metric.WithUnit("{circuit}"), metric.WithDescription("Circuits in each state other than closed."))
	return o, errors.Join(append(errs, slotsErr, limitsErr, circuitsErr)...)
}

func (o *observer) observe(ctx context.Context, e keel.Event) {
	l := o.namer.labelsFor(&e)
	o.track(&e, l)
	switch e.Kind {
	case keel.CallDone:
		o.calls.metric.Record(ctx, e.Duration.Seconds(), o.calls.of(l.withOutcome(&e)))
		return
	case keel.AttemptDone:
		o.attempts.metric.Record(ctx, e.Duration.Seconds(), o.attempts.of(l.withOutcome(&e)))
		return
	case keel.SlotTaken:
		o.slots.metric.Add(ctx, 1, o.slots.of(l))
		return
	case keel.SlotFreed:
		o.slots.metric.Add(ctx, -1, o.slots.of(l))
		return
	case keel.Waited:
		o.waits.metric.Record(ctx, e.Duration.Seconds(), o.waits.of(l))
	case keel.RetryScheduled:
		l.reason = e.Reason
		o.retries.metric.Add(ctx, 1, o.retries.of(l))
	case keel.Refused:
		l.reason = e.Reason
		o.refusals.metric.Add(ctx, 1, o.refusals.of(l))
	default:
		if l.kind, l.reason = e.Kind, e.Reason; e.Kind == keel.CircuitChanged {
			l.state = e.To.String()
		}
		o.others.metric.Add(ctx, 1, o.others.of(l))
	}
	addSpanEvent(ctx, &e)
}

// track keeps the gauges up to date.
func (o *observer) track(e *keel.Event, l labels) {
	switch e.Kind {
	case keel.CircuitChanged:
		o.circuits.set(e, l, e.To)
	case keel.Refused: // a breaker's reason is its state
		for _, state := range troubledStates() {
			if e.Policy == "breaker" && e.Reason == state.String() {
				o.circuits.set(e, l, state)
			}
		}
	case keel.SlotTaken, keel.LimitChanged:
		o.limits.set(e, l, e.Limit)
	}
}
