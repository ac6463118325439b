package cache_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestKeepsTheContract(t *testing.T) {
	for name, newPolicy := range map[string]func(string) keel.Policy{
		"ByHeaders": func(string) keel.Policy { return &cache.Policy{} },
		"Fixed":     func(string) keel.Policy { return &cache.Policy{TTL: time.Minute, StaleIfError: time.Hour} },
		"Shared":    func(string) keel.Policy { return &cache.Policy{TTL: time.Minute, Store: newStore()} },
	} {
		t.Run(name, func(t *testing.T) { httptestutil.CheckPolicy(t, newPolicy) })
	}
}

// A rig is a client with a cache, and the server behind it.
type rig struct {
	*httptestutil.Server
	t      *testing.T
	client *http.Client

	mu     sync.Mutex
	events []keel.Event
}

// eachProtocol runs test in virtual time, with a server that has no script yet.
func eachProtocol(t *testing.T, test func(t *testing.T, r *rig)) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		test(t, newRig(t, cfg.NewServer(t), &cache.Policy{}))
	})
}

// inBubble is eachProtocol for what the protocol has no bearing on.
func inBubble(t *testing.T, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newRig(t, httptestutil.Config{InMemory: true}.NewServer(t), &cache.Policy{}))
	})
}

func newRig(t *testing.T, server *httptestutil.Server, policies ...keel.Policy) *rig {
	r := &rig{Server: server, t: t}
	r.use(policies...)
	return r
}

// use replaces the client's chain.
func (r *rig) use(policies ...keel.Policy) {
	transport, err := keel.NewChain(policies...).Observe(func(_ context.Context, e keel.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}).Wrap(r.Transport())
	require.NoError(r.t, err)
	r.client = &http.Client{Transport: transport}
	r.t.Cleanup(r.client.CloseIdleConnections)
}

// reasons lists those of the events of one kind so far.
func (r *rig) reasons(kind keel.Kind) (reasons []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			reasons = append(reasons, e.Reason)
		}
	}
	return reasons
}

// open sends a request with headers written as "Name: value".
func (r *rig) open(ctx context.Context, method, path string, headers ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, r.URL+path, nil)
	if err != nil {
		return nil, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header[name] = append(req.Header[name], value)
	}
	return r.client.Do(req)
}

// An answer is a call that has been read to its end.
type answer struct {
	*http.Response
	body string
	err  error
}

func (a answer) cached() bool { return a.Header.Get("X-From-Cache") == "1" }

func (r *rig) try(ctx context.Context, method, path string, headers ...string) answer {
	resp, err := r.open(ctx, method, path, headers...)
	if err != nil {
		return answer{Response: &http.Response{}, err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp, string(body), err}
}

func (r *rig) do(method, path string, headers ...string) answer {
	r.t.Helper()
	a := r.try(r.t.Context(), method, path, headers...)
	assert.NoError(r.t, a.err)
	return a
}

func (r *rig) get(headers ...string) answer {
	r.t.Helper()
	return r.do(http.MethodGet, "/", headers...)
}

// start begins a GET, and returns once it is blocked or done.
func (r *rig) start(ctx context.Context, headers ...string) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- r.try(ctx, http.MethodGet, "/", headers...) }()
	synctest.Wait()
	return done
}

// together makes n calls at once.
func together(n int, call func(i int) answer) []answer {
	answers := make([]answer, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { answers[i] = call(i) })
	}
	wg.Wait()
	return answers
}

func reply(status int, body string, headers ...string) httptestutil.Reply {
	step := httptestutil.Status(status).Body(body)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		step = step.Header(name, value)
	}
	return step
}

func ok(body string, headers ...string) httptestutil.Reply {
	return reply(http.StatusOK, body, headers...)
}

const forAMinute = "Cache-Control: max-age=60"

// echo answers with a request header, cacheably.
func echo(name string, headers ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ok(req.Header.Get(name), append(slices.Clip(headers), forAMinute)...).ServeHTTP(w, req)
	})
}

// date is an offset from the time at which every bubble starts.
func date(offset time.Duration) string {
	return time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(offset).Format(http.TimeFormat)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A mapStore is a Store as its contract describes it.
type mapStore struct {
	mu      sync.Mutex
	entries map[[2]string]cache.Entry
	expires map[[2]string]time.Time
	dropped map[string]time.Time
	trips   int
	err     error
}

func newStore() *mapStore {
	return &mapStore{
		entries: map[[2]string]cache.Entry{}, expires: map[[2]string]time.Time{}, dropped: map[string]time.Time{},
	}
}

func (s *mapStore) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

func (s *mapStore) trip(do func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trips++; s.err == nil {
		do()
	}
	return s.err
}

func (s *mapStore) GetEntry(_ context.Context, resource, variant string) (value []byte, err error) {
	err = s.trip(func() {
		if name := [2]string{resource, variant}; time.Now().Before(s.expires[name]) {
			value = s.entries[name].Value
		}
	})
	return value, err
}

func (s *mapStore) SetEntry(_ context.Context, e cache.Entry) error {
	return s.trip(func() {
		if name := [2]string{e.Resource, e.Variant}; time.Since(s.dropped[e.Resource]) >= e.Elapsed {
			s.entries[name], s.expires[name] = e, time.Now().Add(e.TTL)
		}
	})
}

func (s *mapStore) DropEntries(_ context.Context, resources ...string) error {
	return s.trip(func() {
		for _, resource := range resources {
			s.dropped[resource] = time.Now()
		}
		for name := range s.entries {
			if slices.Contains(resources, name[0]) {
				delete(s.entries, name)
			}
		}
	})
}
