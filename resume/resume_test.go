package resume_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const digits = "0123456789"

// file serves content as net/http does, ranges and all.
func file(etag, content string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", etag)
		http.ServeContent(w, req, "", time.Unix(1e6, 0), bytes.NewReader([]byte(content)))
	})
}

func v1() http.Handler { return file(`"v1"`, digits) }

// A download is a GET through a chain, by default of the policy alone.
type download struct {
	t        *testing.T
	server   *httptestutil.Server
	policies []keel.Policy
	header   http.Header
	events   httptestutil.Recorder
}

func newDownload(t *testing.T, cfg httptestutil.Config, steps ...http.Handler) *download {
	return &download{t: t, server: cfg.NewServer(t, steps...), policies: []keel.Policy{&resume.Policy{}}, header: http.Header{}}
}

func (d *download) open(ctx context.Context) io.ReadCloser {
	client, err := keel.NewChain(d.policies...).Observe(d.events.Observe).WrapClient(&http.Client{Transport: d.server.Transport()})
	require.NoError(d.t, err)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, d.server.URL+"/file?key=secret", nil)
	require.NoError(d.t, err)
	req.Header = d.header
	resp, err := client.Do(req)
	require.NoError(d.t, err)
	d.t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func (d *download) read() (string, error) {
	content, err := io.ReadAll(d.open(d.t.Context()))
	return string(content), err
}

func (d *download) mustGive(want string) {
	got, err := d.read()
	require.NoError(d.t, err)
	assert.Equal(d.t, want, got)
}

func (d *download) ranges() (asked []string) {
	for _, req := range d.server.Requests() {
		asked = append(asked, req.Header.Get("Range"))
	}
	return asked
}

func TestKeepsTheContract(t *testing.T) {
	httptestutil.CheckPolicy(t, func(string) keel.Policy { return &resume.Policy{} })
}

func TestADownloadCutTwentyTimesArrivesWhole(t *testing.T) {
	content := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		d := newDownload(t, cfg, httptestutil.CutBody(100_000, file(`"v1"`, string(content))))
		got, err := d.read()
		require.NoError(t, err)
		assert.True(t, got == string(content))
		assert.GreaterOrEqual(t, d.events.Count(resume.Resumed), 20)
		assert.Equal(t, `"v1"`, d.server.Requests()[1].Header.Get("If-Range"))
		assert.Empty(t, d.header, "the caller's request is unchanged")
	})
}

func TestTheCallersRangeIsRespected(t *testing.T) {
	for spec, c := range map[string]struct {
		want   string
		ranges []string
	}{
		"bytes=2-6":  {"23456", []string{"bytes=2-6", "bytes=5-6"}},
		"bytes=5-":   {"56789", []string{"bytes=5-", "bytes=8-"}},
		"bytes=-4":   {"6789", []string{"bytes=-4", "bytes=9-"}},
		"bytes=6-99": {"6789", []string{"bytes=6-99", "bytes=9-"}},
	} {
		t.Run(spec, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				d := newDownload(t, cfg, httptestutil.CutBody(3, v1()), v1())
				d.header["range"] = []string{spec}
				d.mustGive(c.want)
				assert.Equal(t, c.ranges, d.ranges())
			})
		})
	}
}

func TestAStallIsResumedOverAnIdleTimeout(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		d := newDownload(t, cfg, httptestutil.StallBody(4, v1()), httptestutil.StallBody(4, v1()), v1())
		d.policies = append(d.policies, keel.Standard(), &keel.Bulkhead{Limit: 1})
		d.mustGive(digits)
		assert.Equal(t, []string{"stalled", "stalled"}, d.events.Reasons(resume.Resumed))
	})
}

func TestInjectedCutsAreResumed(t *testing.T) {
	d := newDownload(t, httptestutil.Config{}, v1())
	d.policies = append(d.policies, &chaos.Policy{Rate: 1, Fault: chaos.Cut(4)})
	d.mustGive(digits)
	assert.Equal(t, []string{"", "bytes=4-", "bytes=8-"}, d.ranges())
}

func TestAShortOutageIsWaitedOut(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		d := newDownload(t, cfg, httptestutil.StallBody(4, v1()), httptestutil.Status(502), v1())
		d.policies = append(d.policies, &keel.Breaker{ConsecutiveFailures: 3, BreakFor: 200 * time.Millisecond})
		time.AfterFunc(time.Second, d.server.Stop)
		time.AfterFunc(2*time.Second, func() { assert.NoError(t, d.server.Restart()) })
		d.mustGive(digits)
	})
}

func TestRetryAfterIsObeyedWithinPatience(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		busy := func(seconds string) http.Handler { return httptestutil.Status(503).Header("Retry-After", seconds) }
		d := newDownload(t, cfg, httptestutil.CutBody(4, v1()), busy("3"), httptestutil.CutBody(4, v1()), busy("3600"))
		began := time.Now()
		got, err := d.read()
		assert.Equal(t, "01234567", got)
		assert.ErrorContains(t, err, "status 503")
		assert.InDelta(t, 3, time.Since(began).Seconds(), 0.1)
	})
}

func TestWithoutProgressItGivesUpInBoundedTimeAndTries(t *testing.T) {
	for name, step := range map[string]http.Handler{
		"empty parts": httptestutil.CutBody(0, v1()), "drops": httptestutil.Drop(), "503s": httptestutil.Status(503),
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				d := newDownload(t, cfg, httptestutil.CutBody(4, v1()), step)
				began := time.Now()
				got, err := d.read()
				assert.Equal(t, "0123", got)
				require.ErrorContains(t, err, "no progress within 5s (Patience)")
				assert.NotErrorIs(t, err, io.EOF)
				assert.NotContains(t, err.Error(), "secret")
				assert.InDelta(t, 5, time.Since(began).Seconds(), 0.1)
				assert.LessOrEqual(t, d.server.Count(), 9)
				assert.Equal(t, []string{"no_progress"}, d.events.Reasons(resume.Declined))
			})
		})
	}
}

func TestACircuitThatStaysOpenIsNotTheBodysError(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		d := newDownload(t, cfg, httptestutil.CutBody(4, v1()))
		d.policies = append(d.policies, &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour})
		_, err := d.read()
		require.ErrorContains(t, err, "circuit open")
		assert.False(t, keel.IsRefusal(err))
	})
}

func TestABlockedReadEndsWithCloseOrTheCall(t *testing.T) {
	for name, steps := range map[string][]http.Handler{
		"in the first body": {httptestutil.StallBody(4, v1())},
		"in a pause":        {httptestutil.CutBody(4, v1()), httptestutil.Status(503).Header("Retry-After", "4")},
		"in a request":      {httptestutil.CutBody(4, v1()), httptestutil.Hang()},
		"in a later body":   {httptestutil.CutBody(4, v1()), httptestutil.StallBody(1, v1())},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				blockedUntilASecond := func(d *download, body io.Reader) error {
					began := time.Now()
					_, err := io.ReadAll(body)
					assert.InDelta(t, 1, time.Since(began).Seconds(), 0.1)
					time.Sleep(time.Minute)
					_, again := body.Read(make([]byte, 1))
					assert.Equal(t, err, again)
					assert.Equal(t, len(steps), d.server.Count())
					return err
				}

				d := newDownload(t, cfg, steps...)
				body := d.open(t.Context())
				time.AfterFunc(time.Second, func() { body.Close() })
				assert.Error(t, blockedUntilASecond(d, body))
				assert.Zero(t, d.events.Count(resume.Declined))

				d = newDownload(t, cfg, steps...)
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, cancel)
				assert.ErrorIs(t, blockedUntilASecond(d, d.open(ctx)), context.Canceled)

				d = newDownload(t, cfg, steps...)
				d.policies = []keel.Policy{&keel.Timeout{Total: time.Second}, &resume.Policy{}}
				assert.ErrorIs(t, blockedUntilASecond(d, d.open(t.Context())), keel.ErrTimeout)
			})
		})
	}
}

func TestSettings(t *testing.T) {
	assert.Equal(t, "resume.Policy{Patience: 5s}", new(resume.Policy).String())
	_, err := (&resume.Policy{Patience: -time.Second}).Wrap(http.DefaultTransport)
	assert.EqualError(t, err, "keel: resume.Policy.Patience is -1s, but cannot be negative")
}
