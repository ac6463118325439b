package bench

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/bench/internal/page"
	"github.com/keel/keel/httptestutil"
)

func socketSection(t *testing.T, p plan) string {
	t.Helper()
	table := page.Table{Head: []string{"Work", keelName, failsafeName, retryableName, "Best peer ÷ keel"}}
	add := func(name string, figures []float64, format func(float64) string, showRatio bool) {
		result := ""
		if showRatio {
			result = ratio(figures[0], slices.Min(figures[1:]))
		}
		table.Add(name, format(figures[0]), format(figures[1]), format(figures[2]), result)
	}
	took, dials := bursts(t, p)
	add(fmt.Sprintf("A burst of %d calls, HTTP/1.1 with TLS", p.burst), took, seconds, true)
	add("New connections in each burst", dials, func(n float64) string { return fmt.Sprintf("%.0f", n) }, false)

	upload := fmt.Sprintf("Heap added by a %d MiB upload from a ", p.upload>>20)
	add(upload+"stream", uploads(t, p, func(f *os.File) io.Reader { return struct{ io.ReadCloser }{f} }), page.MiB, false)
	add(upload+"file", uploads(t, p, func(f *os.File) io.Reader { return f }), page.MiB, false)

	reading := page.Table{Head: []string{"Work", "Bare client", "Under `Timeout.Idle`", "Difference"}}
	bare, idle := downloads(t, p)
	reading.Add(fmt.Sprintf("Reading a %d MiB body", p.download>>20), seconds(bare), seconds(idle), fmt.Sprintf("%+.1f%%", 100*(idle/bare-1)))
	return table.String() + "\n" + reading.String()
}

// shipped returns keel, failsafe-go and go-retryablehttp, each on the transport that
// it uses when given none, changed only by adjust.
func shipped(t *testing.T, adjust func(*http.Transport)) []*http.Client {
	t.Helper()
	return []*http.Client{
		clientOf(t, keel.Standard(), keel.NewTransport(), adjust),
		clientOf(t, failsafeStandard(), http.DefaultTransport.(*http.Transport).Clone(), adjust),
		clientOf(t, plainRetryable(), retryablehttp.NewClient().HTTPClient.Transport.(*http.Transport), adjust),
	}
}

func clientOf(t *testing.T, policy keel.Policy, base *http.Transport, adjust func(*http.Transport)) *http.Client {
	t.Helper()
	adjust(base)
	t.Cleanup(base.CloseIdleConnections)
	transport, err := policy.Wrap(base)
	require.NoError(t, err)
	return &http.Client{Transport: transport}
}

func unchanged(*http.Transport) {}

// fetch makes a call that must bring a 200 and size bytes.
func fetch(client *http.Client, method, url string, content io.Reader, size int64) error {
	req, err := http.NewRequest(method, url, content)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || n != size) {
		err = fmt.Errorf("got %s and %d bytes, want 200 and %d", resp.Status, n, size)
	}
	return err
}

// bursts returns each library's seconds and new connections for a burst, after a first.
func bursts(t *testing.T, p plan) (took, dials []float64) {
	t.Helper()
	// An answer takes a moment, as a real one does, so that the calls overlap.
	server := httptestutil.Config{TLS: true}.NewServer(t, httptestutil.Delay(ms, httptestutil.OK("ok")))
	clients := shipped(t, func(base *http.Transport) { base.TLSClientConfig = server.Transport().TLSClientConfig })
	dials = make([]float64, len(clients))
	var rounds []func() float64
	for i, client := range clients {
		rounds = append(rounds, func() float64 {
			errs, connections, start := make([]error, p.burst), server.Connections(), time.Now()
			var calls sync.WaitGroup
			for call := range p.burst {
				calls.Go(func() { errs[call] = fetch(client, http.MethodGet, server.URL, nil, 2) })
			}
			calls.Wait()
			elapsed := time.Since(start)
			require.NoError(t, errors.Join(errs...))
			time.Sleep(elapsed / 2) // dials that a burst no longer needs must not run into the next
			dials[i] += float64(server.Connections()-connections) / float64(p.socketRounds)
			return elapsed.Seconds()
		})
	}
	interleave(1, rounds)
	clear(dials)
	return interleave(p.socketRounds, rounds), dials
}

// uploads returns the most heap that each library adds while it sends a file, which
// it sees through open.
func uploads(t *testing.T, p plan, open func(*os.File) io.Reader) []float64 {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != p.upload {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	var added []float64
	for _, client := range shipped(t, unchanged) {
		file, err := os.Create(filepath.Join(t.TempDir(), "upload"))
		require.NoError(t, err)
		require.NoError(t, file.Truncate(p.upload))
		added = append(added, peakHeap(func() { err = fetch(client, http.MethodPut, server.URL, open(file), 0) }))
		_ = file.Close() // not every library does
		require.NoError(t, err)
	}
	return added
}

// peakHeap returns how far the heap rises while work runs.
func peakHeap(work func()) float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() float64 {
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64())
	}
	debug.FreeOSMemory()
	before, done := heap(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for peak, tick := before, time.Tick(ms); ; {
		select {
		case <-tick:
			peak = max(peak, heap())
		case <-done:
			return max(peak, heap()) - before
		}
	}
}

// downloads returns the seconds that a large body takes to read, without and with Idle.
func downloads(t *testing.T, p plan) (bare, idle float64) {
	t.Helper()
	chunk := make([]byte, 1<<20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.FormatInt(p.download, 10))
		for range p.download / int64(len(chunk)) {
			_, _ = w.Write(chunk) // the client checks the length
		}
	}))
	defer server.Close()
	defer server.CloseClientConnections() // or Close would wait for a body that a failure left open
	// The clients take turns within a body, since a whole one is too long for a round.
	const pieces, bodies = 128, 4
	buffer := make([]byte, 32<<10) // io.Copy's
	through := func(policy keel.Policy) func() float64 {
		client := clientOf(t, policy, keel.NewTransport(), unchanged)
		var resp *http.Response
		read := 0
		return func() float64 {
			if read%pieces == 0 {
				var err error
				resp, err = client.Get(server.URL)
				require.NoError(t, err)
			}
			start := time.Now()
			n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(resp.Body, p.download/pieces), buffer)
			took := time.Since(start)
			require.NoError(t, err)
			require.Equal(t, p.download/pieces, n)
			if read++; read%pieces == 0 {
				resp.Body.Close()
			}
			return pieces * took.Seconds()
		}
	}
	none := decorator(func(next http.RoundTripper) http.RoundTripper { return next })
	took := interleave(pieces*bodies, []func() float64{through(none), through(&keel.Timeout{Idle: time.Minute})})
	return took[0], took[1]
}
