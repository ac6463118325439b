package keelotel_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/keelotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is an observer on the real SDK, read in memory.
type rig struct {
	tb       testing.TB
	reader   *sdkmetric.ManualReader
	observer keel.Observer
}

func newRig(tb testing.TB, options keelotel.Options) *rig {
	tb.Helper()
	r := &rig{tb: tb, reader: sdkmetric.NewManualReader()}
	options.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	var err error
	r.observer, err = keelotel.New(options)
	require.NoError(tb, err)
	return r
}

func (r *rig) client(server *httptestutil.Server, policies ...keel.Policy) *http.Client {
	client, err := keel.NewChain(policies...).Observe(r.observer).WrapClient(server.Client())
	require.NoError(r.tb, err)
	return client
}

func (r *rig) metrics() map[string]metricdata.Metrics {
	var data metricdata.ResourceMetrics
	require.NoError(r.tb, r.reader.Collect(context.Background(), &data))
	all := map[string]metricdata.Metrics{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			all[m.Name] = m
		}
	}
	return all
}

// totals are a metric's values, or a histogram's counts, by "key=value,...".
type totals map[string]int64

// read sums a metric by the attributes named, or by all.
func (r *rig) read(name string, by ...attribute.Key) totals {
	sums := totals{}
	add := func(set attribute.Set, n int64) {
		if len(by) > 0 {
			set, _ = set.Filter(attribute.NewAllowKeysFilter(by...))
		}
		sums[set.Encoded(attribute.DefaultEncoder())] += n
	}
	switch data := r.metrics()[name].Data.(type) {
	case metricdata.Sum[int64]:
		for _, point := range data.DataPoints {
			add(point.Attributes, point.Value)
		}
	case metricdata.Histogram[float64]:
		for _, point := range data.DataPoints {
			add(point.Attributes, int64(point.Count))
		}
	}
	return sums
}

func get(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
