package keelredis_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/keelredis"
)

const (
	ms  = time.Millisecond
	sec = time.Second

	api       = "https://api.test/"
	apiOrigin = "https://api.test:443"
)

// A fleet is a Redis whose scripts read the clock of a synctest bubble. That clock
// stands still during a round trip, so a busy machine changes no result.
type fleet struct {
	t      *testing.T
	server *server
	admin  *redis.Client
	host   host
}

func inFleet(t *testing.T, test func(t *testing.T, f *fleet)) {
	t.Parallel()
	onServer(t, startRedis(t), test)
}

func onServer(t *testing.T, s *server, test func(t *testing.T, f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, server: s}
		f.admin = f.connect()
		f.flush()
		test(t, f)
		synctest.Sleep(10 * ms) // for round trips that nobody awaits
	})
}

func (f *fleet) connect() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: f.server.addr, ReadTimeout: time.Hour, PoolSize: 64})
	f.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (f *fleet) flush() { require.NoError(f.t, f.admin.FlushAll(context.Background()).Err()) }

// A wire is one member's way to Redis.
type wire struct {
	trips   atomic.Int64
	cut     atomic.Bool
	latency atomic.Int64
	skew    atomic.Int64 // of Redis's clock
}

var errCut = errors.New("the wire is cut")

func (f *fleet) store(options ...keelredis.Option) (*keelredis.Store, *wire) {
	client, w := f.connect(), new(wire)
	client.AddHook(w)
	return keelredis.New(client, options...), w
}

func (w *wire) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if name := cmd.Name(); name == "evalsha" || name == "mget" {
			w.trips.Add(1)
			time.Sleep(time.Duration(w.latency.Load()))
		} else if name == "eval" && strings.HasSuffix(cmd.Args()[3].(string), ":probe") {
			time.Sleep(time.Duration(w.latency.Load()))
		}
		if w.cut.Load() {
			cmd.SetErr(errCut)
			return errCut
		}
		w.setClock(cmd)
		return next(context.WithoutCancel(ctx), cmd)
	}
}

func (w *wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if w.cut.Load() {
			return errCut
		}
		for _, cmd := range cmds {
			w.setClock(cmd)
		}
		return next(context.WithoutCancel(ctx), cmds)
	}
}

// setClock has each script sent whole, with the bubble's time in place of Redis's.
func (w *wire) setClock(cmd redis.Cmder) {
	switch args, now := cmd.Args(), time.Now().Add(time.Duration(w.skew.Load())); cmd.Name() {
	case "evalsha":
		args[1] = strings.Repeat("0", 40)
	case "eval":
		args[1] = strings.Replace(args[1].(string), "redis.call('TIME')", fmt.Sprintf("{%d, %d}", now.Unix(), now.Nanosecond()/1000), 1)
	}
}

// A host answers every request with its reply, or with 200.
type host struct {
	calls atomic.Int64
	reply atomic.Pointer[http.Response]
}

func (h *host) answer(status int, header ...string) {
	reply := &http.Response{StatusCode: status, Header: http.Header{}}
	for i := 0; i < len(header); i += 2 {
		reply.Header.Set(header[i], header[i+1])
	}
	h.reply.Store(reply)
}

func (h *host) RoundTrip(req *http.Request) (*http.Response, error) {
	body := fmt.Sprint("answer ", h.calls.Add(1))
	resp := &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{}, Request: req,
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}
	if reply := h.reply.Load(); reply != nil {
		resp.StatusCode, resp.Header = reply.StatusCode, reply.Header.Clone()
	}
	return resp, nil
}

// A member is one process's client.
type member struct {
	*wire
	transport http.RoundTripper
	events    httptestutil.Recorder
}

func newMember(tb testing.TB, w *wire, base http.RoundTripper, policies ...keel.Policy) *member {
	tb.Helper()
	m := &member{wire: w}
	var err error
	m.transport, err = keel.NewChain(policies...).Observe(m.events.Observe).Wrap(base)
	require.NoError(tb, err)
	return m
}

func (m *member) do(ctx context.Context, method, url string, header ...string) (body string, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", err
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := m.transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func (m *member) get(url string, header ...string) error {
	_, err := m.do(context.Background(), http.MethodGet, url, header...)
	return err
}

// timed returns how long a call takes, which must succeed.
func (m *member) timed(t *testing.T, header ...string) time.Duration {
	t.Helper()
	began := time.Now()
	require.NoError(t, m.get(api, header...))
	return time.Since(began)
}
