package nginx_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

const usualCallers = 32

// page is small enough to leave nginx in one write with its headers, so it
// arrives whole or not at all.
func page() file { return oldFile("page", 1<<10, 1) }

// slowFile is throttled, so its readers are nearly always partway through the body.
func slowFile() file { return oldFile("slow", mib/2, 1) }

// A load is callers that each GET one file again and again, and check its content.
type load struct {
	t       *testing.T
	callers int
	events  httptestutil.Recorder
	stop    func() // waits for the GETs in flight

	mu     sync.Mutex
	served map[string]int // by server name
	lost   []error
}

// startLoad publishes f, and returns once s is serving it.
func startLoad(t *testing.T, chain keel.Chain, s *server, f file, callers int) *load {
	want := f.publish(t, s.root)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	l := &load{t: t, callers: callers, served: map[string]int{}, stop: func() { cancel(); wg.Wait() }}
	client, url := newClient(t, chain.Observe(l.events.Observe)), s.url()+"/"+f.name
	t.Cleanup(l.stop)
	for range callers {
		wg.Go(func() {
			for ok := true; ok && ctx.Err() == nil; {
				ok = l.record(get(client, url, want))
			}
		})
	}
	l.awaitService(s)
	return l
}

func get(client *http.Client, url, want string) (servedBy string, err error) {
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	got, size, err := digest(resp.Body)
	if err == nil && got != want {
		err = fmt.Errorf("status %d with %d wrong bytes", resp.StatusCode, size)
	}
	return resp.Header.Get("Served-By"), err
}

func (l *load) record(servedBy string, err error) (ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.lost = append(l.lost, err)
	} else {
		l.served[servedBy]++
	}
	return err == nil
}

// awaitService waits until s, under its current config, has served as many GETs
// as there are callers, or until one is lost.
func (l *load) awaitService(s *server) {
	await(l.t, "GETs from "+s.name(), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.served[s.name()] >= l.callers || len(l.lost) > 0
	})
}

// requireNoLoss ends the load, and checks that every GET succeeded.
func (l *load) requireNoLoss() {
	l.stop()
	l.t.Logf("served %v; lost %d; %d retries, declined %v, %d switches, %d resumptions", l.served, len(l.lost),
		l.events.Count(keel.RetryScheduled), slices.Compact(l.events.Reasons(keel.RetryDeclined)), l.events.Count(failover.Switched), l.events.Count(resume.Resumed))
	require.NoError(l.t, cmp.Or(l.lost...))
}

// restart keeps s down until the outage has opened the circuit.
func (l *load) restart(s *server) {
	s.stop()
	await(l.t, "the circuit to open", func() bool { return l.events.Count(keel.CircuitChanged) > 0 })
	s.start()
	l.awaitService(s)
}

// pauseDownload begins a download that no socket's buffers can hold, so that it
// is sure to be in flight. finish checks that it was cut, and still arrives whole.
func pauseDownload(t *testing.T, chain keel.Chain, s *server) (finish func()) {
	want := oldFile("archive", 64*mib, 1).publish(t, s.root)
	var events httptestutil.Recorder
	body := download(t, chain.Observe(events.Observe), s.url()+"/archive")
	return func() {
		got, _, err := digest(body)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Positive(t, events.Count(resume.Resumed))
	}
}

func TestReloadLosesNoGET(t *testing.T) {
	for _, f := range []file{page(), slowFile()} {
		t.Run(f.name, func(t *testing.T) {
			s := startServer(t, t.TempDir())
			l := startLoad(t, keel.Standard(), s, f, usualCallers)

			for range 2 {
				s.reload()
				l.awaitService(s)
			}

			l.requireNoLoss()
		})
	}
}

func TestStopLosesGETsWithoutAChain(t *testing.T) {
	s := startServer(t, t.TempDir())
	l := startLoad(t, keel.NewChain(), s, page(), usualCallers)

	s.stop()

	await(t, "every caller to lose a GET", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.lost) == l.callers
	})
}

func TestStopAndStartLosesNoGET(t *testing.T) {
	for _, callers := range []int{usualCallers, 256} { // the second is more than a retry budget's balance
		t.Run(fmt.Sprint(callers, " callers"), func(t *testing.T) {
			s := startServer(t, t.TempDir())
			l := startLoad(t, keel.Standard(), s, page(), callers)

			l.restart(s)

			l.requireNoLoss()
			assert.Positive(t, l.events.Count(keel.RetryScheduled))
		})
	}
}

// A Retry cannot take back a response that its caller has begun to read.
func TestStopAndStartLosesNoBodyWithResume(t *testing.T) {
	s := startServer(t, t.TempDir())
	l := startLoad(t, resuming(), s, slowFile(), usualCallers)
	finish := pauseDownload(t, resuming(), s)

	l.restart(s)

	l.requireNoLoss()
	finish()
}

func TestKillingAReplicaLosesNoGET(t *testing.T) {
	root := t.TempDir()
	preferred, spare := startServer(t, root), startServer(t, root)
	// With no Retry, failover alone has to save each GET.
	l := startLoad(t, keel.NewChain(&failover.Policy{Endpoints: []string{preferred.url(), spare.url()}}), preferred, page(), usualCallers)

	preferred.kill()
	l.awaitService(spare)
	preferred.start()
	l.awaitService(preferred)

	l.requireNoLoss()
	assert.Positive(t, l.events.Count(failover.Switched))
}

func TestKillingAReplicaLosesNoBodyWithResume(t *testing.T) {
	root := t.TempDir()
	preferred, spare := startServer(t, root), startServer(t, root)
	chain := keel.NewChain(&resume.Policy{}, &failover.Policy{Endpoints: []string{preferred.url(), spare.url()}})
	l := startLoad(t, chain, preferred, slowFile(), usualCallers)
	finish := pauseDownload(t, chain, preferred)

	preferred.kill()
	l.awaitService(spare)

	l.requireNoLoss()
	finish()
}
