package httptestutil_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel/httptestutil"
)

func TestSlowStepsTakeTheirTime(t *testing.T) {
	const s = time.Second
	hello := httptestutil.OK("hello")
	for name, tc := range map[string]struct {
		step         http.Handler
		headers, end time.Duration
		body         string
		err          error
	}{
		"Delay":           {httptestutil.Delay(s, hello), s, s, "hello", nil},
		"Delay, too long": {httptestutil.Delay(time.Hour, hello), 60 * s, 60 * s, "", context.DeadlineExceeded},
		"Hang":            {httptestutil.Hang(), 60 * s, 60 * s, "", context.DeadlineExceeded},
		"LateBody":        {httptestutil.LateBody(s, hello), 0, s, "hello", nil},
		"DripBody":        {httptestutil.DripBody(2, s, hello), 0, 3 * s, "hello", nil},
		"StallBody":       {httptestutil.StallBody(2, hello), 0, 60 * s, "he", context.DeadlineExceeded},
		"composed": {
			httptestutil.Delay(s, httptestutil.StallBody(3, httptestutil.DripBody(1, s, hello))),
			s, 60 * s, "hel", context.DeadlineExceeded,
		},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				srv := cfg.NewServer(t, tc.step)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				req, err := http.NewRequestWithContext(ctx, http.MethodPost, srv.URL, strings.NewReader("x"))
				require.NoError(t, err)

				start := time.Now()
				resp, err := srv.Client().Do(req)
				assert.Equal(t, tc.headers, time.Since(start))
				var body []byte
				if err == nil {
					defer resp.Body.Close()
					body, err = io.ReadAll(resp.Body)
				}
				assert.Equal(t, tc.end, time.Since(start))
				assert.Equal(t, tc.body, string(body))
				assert.ErrorIs(t, err, tc.err)
			})
		})
	}
}

func TestCutBodyDeliversExactlyThePrefixAndAnError(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t)
		for _, n := range []int{0, 3, 5, 9} {
			srv.Script(httptestutil.CutBody(n, httptestutil.OK("hello")))
			got := get(t, srv)
			require.NotNil(t, got.Response, got.err)
			require.Error(t, got.err)
			assert.Equal(t, "hello"[:min(n, 5)], got.body)
		}
	})
}

func TestDripBodyNeverChangesTheBody(t *testing.T) {
	srv := httptestutil.NewServer(t)
	rapid.Check(t, func(rt *rapid.T) {
		body := rapid.String().Draw(rt, "body")
		srv.Script(httptestutil.DripBody(rapid.IntRange(-1, 20).Draw(rt, "size"), 0, httptestutil.OK(body)))
		got := get(t, srv)
		require.NoError(rt, got.err)
		assert.Equal(rt, body, got.body)
	})
}

func TestRepliesDoNotShareHeaders(t *testing.T) {
	base := httptestutil.OK("").Header("A", "1").Header("B", "1").Header("C", "1")
	srv := httptestutil.NewServer(t, base.Header("D", "first"), base.Header("D", "second"))
	assert.Equal(t, "first", get(t, srv).Header.Get("D"))
}

func TestFlakyFailsItsShareInASeededOrder(t *testing.T) {
	srv := httptestutil.NewServer(t)
	play := func(seed uint64) string {
		srv.Script(httptestutil.Flaky(0.3, seed, httptestutil.OK("x"), httptestutil.OK(".")))
		var order strings.Builder
		for range 200 {
			order.WriteString(get(t, srv).body)
		}
		return order.String()
	}
	order := play(1)
	assert.InDelta(t, 60, strings.Count(order, "x"), 20)
	assert.Equal(t, order, play(1))
	assert.NotEqual(t, order, play(2))
}

func TestQuotaAllowsItsLimitInEachWindow(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		quota := httptestutil.Quota{Limit: 2, Window: 5 * time.Second, Headers: true, RetryAfter: true}
		srv := cfg.NewServer(t, quota.Guard(httptestutil.OK("")))
		start := time.Now().Unix()
		expect := func(status int, remaining string, reset int64, retryAfter string) {
			t.Helper()
			got := get(t, srv)
			assert.Equal(t, status, got.StatusCode)
			assert.Equal(t, "2", got.Header.Get("X-RateLimit-Limit"))
			assert.Equal(t, remaining, got.Header.Get("X-RateLimit-Remaining"))
			assert.Equal(t, strconv.FormatInt(start+reset, 10), got.Header.Get("X-RateLimit-Reset"))
			assert.Equal(t, retryAfter, got.Header.Get("Retry-After"))
		}
		expect(200, "1", 5, "")
		expect(200, "0", 5, "")
		time.Sleep(1500 * time.Millisecond)
		expect(429, "0", 5, "4")
		time.Sleep(3500 * time.Millisecond)
		expect(200, "1", 10, "")
		time.Sleep(12 * time.Second)
		expect(200, "1", 20, "")

		srv.Script(httptestutil.Quota{}.Guard(httptestutil.OK("")))
		silent := get(t, srv)
		assert.Equal(t, 429, silent.StatusCode)
		assert.Empty(t, silent.Header.Get("Retry-After")+silent.Header.Get("X-RateLimit-Limit"))
	})
}

func TestUpgradeEchoes(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t, httptestutil.Upgrade())
		if cfg.HTTP2 {
			assert.Equal(t, 505, get(t, srv).StatusCode)
			return
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, srv.URL, nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := srv.Client().Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, 101, resp.StatusCode)

		_, err = io.WriteString(resp.Body.(io.Writer), "ping")
		require.NoError(t, err)
		echo, err := io.ReadAll(io.LimitReader(resp.Body, 4))
		require.NoError(t, err)
		assert.Equal(t, "ping", string(echo))
	})
}
