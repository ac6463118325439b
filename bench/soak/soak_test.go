package soak

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/bench/internal/page"
)

var full = flag.Bool("soak", false, "make a million calls, and rewrite the soak's table in docs/performance.md")

const (
	callers = 16

	// heapSlack covers the error of the estimate. In full it is about a byte a call.
	heapSlack = 512 << 10
)

// A plan is the size of the soak for one protocol.
type plan struct{ legs, callsPerLeg, callsPerFault int }

type result struct {
	*client
	calls, faults int
	before        gauge
	pauses        []gauge
}

func TestSoak(t *testing.T) {
	p := plan{legs: 2, callsPerLeg: 900, callsPerFault: 300}
	if *full {
		p = plan{legs: 10, callsPerLeg: 50_000, callsPerFault: 5_000}
	}
	var results []result
	var replaced time.Duration
	t.Run("HTTP1", func(t *testing.T) { results = append(results, p.soak(t, false)) })
	t.Run("HTTP2", func(t *testing.T) { results = append(results, p.soak(t, true)) })
	t.Run("dead HTTP2 connection", func(t *testing.T) { replaced = replaceDeadConnection(t) })
	if t.Failed() || len(results) < 2 || replaced == 0 {
		return
	}
	content := fmt.Sprintf("%v\nWith pings a hundred times as frequent as by default, a call on a silently dead HTTP/2 connection succeeded on a new one after %v.\n",
		table(results), replaced.Round(10*ms))
	t.Log("\n" + content)
	if *full {
		require.NoError(t, page.Replace("../../docs/performance.md", "soak", content))
	}
}

func (p plan) soak(t *testing.T, http2 bool) result {
	t.Helper()
	r := result{calls: p.legs * p.callsPerLeg}
	o := newOrigin(t, http2, r.calls)
	proxies := []*proxy{newProxy(t, o.Listener.Addr().String()), newProxy(t, o.Listener.Addr().String())}
	r.client = newClient(t, o, proxies[0].url, proxies[1].url)
	r.before = readGauge(t)

	var striking sync.Mutex
	// Each fault strikes both proxies in one turn, and only the preferred one in the next.
	nextFault := func() {
		striking.Lock()
		defer striking.Unlock()
		faults := []fault{reset, stall, restart}
		assert.NoError(t, strike(faults[r.faults%len(faults)], proxies[:2-r.faults/len(faults)%2]...))
		r.faults++
	}
	for leg := range p.legs {
		inParallel(leg*p.callsPerLeg, (leg+1)*p.callsPerLeg, func(number int, buffer *bytes.Buffer) {
			if number%p.callsPerFault == p.callsPerFault/2 {
				nextFault()
			}
			r.call(t, number, buffer)
		})
		r.pauses = append(r.pauses, r.settle(t))
		t.Logf("leg %d: %+v, %d failed", leg+1, r.pauses[leg], r.failed.Load())
	}

	assert.Zero(t, o.repeats.Load(), "POSTs that arrived twice")
	assert.Positive(t, r.retries.Load()+r.hedges.Load(), "the faults must be felt")
	assert.Greater(t, r.right.Load(), int64(r.calls/2), "most calls must succeed, or little was checked")
	for _, pause := range r.pauses {
		assert.Less(t, pause.heap, r.pauses[0].heap+heapSlack, "heap")
	}
	return r
}

// inParallel shares the numbers from one up to another among the callers.
func inParallel(from, to int, call func(number int, buffer *bytes.Buffer)) {
	var taken atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			var buffer bytes.Buffer
			for number := from + int(taken.Add(1)) - 1; number < to; number = from + int(taken.Add(1)) - 1 {
				call(number, &buffer)
			}
		})
	}
	all.Wait()
}

// settle waits until the process holds no more goroutines and descriptors than
// before the first call. Nothing but idle connections is closed for it.
func (r *result) settle(t *testing.T) gauge {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); ; time.Sleep(20 * ms) {
		r.http.CloseIdleConnections()
		if goroutines(t) <= r.before.goroutines && descriptors(t) <= r.before.descriptors {
			// net/http restarts the idle timer of an HTTP/2 connection that broke with
			// streams open, and the timer keeps its buffers alive until it fires.
			time.Sleep(idleConnTimeout)
			return readGauge(t)
		}
		if time.Now().After(deadline) {
			t.Fatalf("leak: from %+v to %+v\n%s", r.before, readGauge(t), strings.Join(stacks(t), "\n\n"))
		}
	}
}

// replaceDeadConnection returns how long a call takes once its HTTP/2 connection has
// gone silent. The same call without pings shows that they are what saves it.
func replaceDeadConnection(t *testing.T) time.Duration {
	t.Helper()
	o := newOrigin(t, true, 1)
	p := newProxy(t, o.Listener.Addr().String())
	afterDeath := func(base *http.Transport, patience time.Duration) (time.Duration, error) {
		client, err := keel.Standard().WrapClient(&http.Client{Transport: base, Timeout: 5 * time.Second})
		require.NoError(t, err)
		get := func() error {
			resp, err := client.Get(p.url + "/small/0")
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			require.Equal(t, 2, resp.ProtoMajor)
			content, err := io.ReadAll(resp.Body)
			require.Equal(t, o.content(0, smallSize), content)
			return err
		}
		require.NoError(t, get())
		require.NoError(t, strike(stall, p))
		client.Timeout = patience
		start := time.Now()
		err = get()
		return time.Since(start), err
	}

	took, err := afterDeath(o.transport(t), 5*time.Second)
	require.NoError(t, err)
	deaf := o.transport(t)
	deaf.HTTP2 = nil
	_, err = afterDeath(deaf, 2*took)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	return took
}

func table(results []result) page.Table {
	table := page.Table{Head: []string{"", "HTTP/1.1", "HTTP/2"}}
	add := func(name string, cell func(result) string) { table.Add(name, cell(results[0]), cell(results[1])) }
	count := func(name string, read func(result) int64) {
		add(name, func(r result) string { return fmt.Sprint(read(r)) })
	}
	trend := func(name string, read func(gauge) float64, format func(float64) string) {
		add(name+" added: first pause, highest, last", func(r result) string {
			var values []float64
			for _, pause := range r.pauses {
				values = append(values, read(pause)-read(r.before))
			}
			return format(values[0]) + ", " + format(slices.Max(values)) + ", " + format(values[len(values)-1])
		})
	}
	whole := func(n float64) string { return fmt.Sprint(n) }

	count("Calls", func(r result) int64 { return int64(r.calls) })
	count("Resets, stalls and restarts", func(r result) int64 { return int64(r.faults) })
	count("Retries", func(r result) int64 { return r.retries.Load() })
	count("Hedges", func(r result) int64 { return r.hedges.Load() })
	count("Calls with the right bytes", func(r result) int64 { return r.right.Load() })
	count("Calls with the wrong bytes", func(r result) int64 { return r.wrong.Load() })
	count("Calls that failed or fell back", func(r result) int64 { return r.failed.Load() })
	count("Calls that their caller gave up", func(r result) int64 { return r.abandoned.Load() })
	count("POSTs that arrived twice", func(r result) int64 { return r.origin.repeats.Load() })
	trend("Heap", func(g gauge) float64 { return g.heap }, page.MiB)
	trend("Goroutines", func(g gauge) float64 { return float64(g.goroutines) }, whole)
	trend("Descriptors", func(g gauge) float64 { return float64(g.descriptors) }, whole)
	return table
}
