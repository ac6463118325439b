package cache_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

// stubResponse is a response that may be cached for an hour.
func stubResponse(req *http.Request, body io.Reader, length int64) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, Request: req, Body: io.NopCloser(body), ContentLength: length,
		Header: http.Header{
			"Cache-Control": {"max-age=3600"}, "Content-Type": {"application/json"}, "Etag": {`"a"`},
			"Date": {time.Now().UTC().Format(http.TimeFormat)},
		},
	}
}

func overStub(t require.TestingT, policy *cache.Policy, respond func(*http.Request) *http.Response) http.RoundTripper {
	transport, err := policy.Wrap(roundTripFunc(func(req *http.Request) (*http.Response, error) { return respond(req), nil }))
	require.NoError(t, err)
	return transport
}

func newGet(t require.TestingT, path string) *http.Request {
	req, err := http.NewRequest(http.MethodGet, "https://api.test"+path, nil)
	require.NoError(t, err)
	return req
}

func fetch(t require.TestingT, transport http.RoundTripper, req *http.Request) (body string, cached bool) {
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(data), resp.Header.Get("X-From-Cache") == "1"
}

// thenPause sends text, and ends the body after a pause.
func thenPause(text string, pause time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		_, _ = io.WriteString(w, text)
		w.(http.Flusher).Flush()
		select {
		case <-time.After(pause):
		case <-req.Context().Done():
		}
	})
}

func TestADecoderThatStopsShortOfEOFStillStoresTheEntry(t *testing.T) {
	for pause, stored := range map[time.Duration]bool{0: true, 200 * time.Millisecond: true, time.Hour: false} {
		eachProtocol(t, func(t *testing.T, r *rig) {
			r.use(&keel.Timeout{Total: time.Minute}, &cache.Policy{})
			r.Script(thenPause(`{"a":1}`, pause), ok("{}"))
			start := time.Now()
			resp, err := r.open(t.Context(), "GET", "/")
			require.NoError(t, err)
			require.NoError(t, json.NewDecoder(resp.Body).Decode(&struct{}{}))
			assert.Zero(t, time.Since(start), "the body streams")
			require.NoError(t, resp.Body.Close())
			assert.LessOrEqual(t, time.Since(start), 50*time.Millisecond)
			_, err = resp.Body.Read(make([]byte, 1))
			assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)

			time.Sleep(time.Second)
			assert.Equal(t, stored, r.get().cached(), pause)
		})
	}
}

func TestACutBodyIsNeverStored(t *testing.T) {
	for _, whole := range []httptestutil.Reply{ok("whole", forAMinute), ok("whole", forAMinute, "Content-Length: 5")} {
		eachProtocol(t, func(t *testing.T, r *rig) {
			r.Script(httptestutil.CutBody(2, whole), whole)
			assert.Error(t, r.try(t.Context(), "GET", "/").err)
			assert.Equal(t, "whole", r.get().body)
		})
	}
}

func TestABodyThatMayHaveBeenCutQuietlyIsNeverStored(t *testing.T) {
	for name, edit := range map[string]func(*http.Response){
		"shorter than declared":    func(resp *http.Response) { resp.ContentLength = 9 },
		"ends with its connection": func(resp *http.Response) { resp.ProtoMajor, resp.Close = 1, true },
	} {
		transport := overStub(t, &cache.Policy{}, func(req *http.Request) *http.Response {
			resp := stubResponse(req, strings.NewReader("part"), -1)
			edit(resp)
			return resp
		})
		fetch(t, transport, newGet(t, "/"))
		_, cached := fetch(t, transport, newGet(t, "/"))
		assert.False(t, cached, name)
	}
}

func TestBodiesAroundTheLimitArriveWhole(t *testing.T) {
	const limit = 10000
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{MaxEntryBytes: limit})
		for _, size := range []int{0, 4096, limit - 200, limit, limit + 1, 20 * limit} {
			body, path := strings.Repeat("0123456789", size)[:size], "/"+strconv.Itoa(size)
			r.Script(httptestutil.DripBody(1000, time.Millisecond, ok(body, forAMinute).Trailer("X-Sum", "7")))
			for i := range 2 {
				a := r.do("GET", path)
				assert.True(t, body == a.body, size)
				assert.Equal(t, "7", a.Trailer.Get("X-Sum"), size)
				assert.Equal(t, i == 1 && size < limit, a.cached(), size)
			}
		}
		assert.Equal(t, "too_large", r.reasons(cache.NotStored)[0])
	})
}

func TestBodiesOnTheirWayAreBoundedToo(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{MaxBytes: 100 << 10})
		body := strings.Repeat("x", 40<<10)
		r.Script(httptestutil.LateBody(time.Second, ok(body, forAMinute, "Content-Length: "+strconv.Itoa(len(body)))))
		for _, a := range together(5, func(i int) answer { return r.do("GET", "/"+strconv.Itoa(i)) }) {
			assert.Len(t, a.body, len(body))
		}
		synctest.Wait()
		assert.Equal(t, []string{"busy", "busy", "busy"}, r.reasons(cache.NotStored))
	})
}

func memStats() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAHugeResponseAddsLittleMemory(t *testing.T) {
	const size = 200 << 20
	for _, declared := range []int64{size, -1} {
		transport := overStub(t, &cache.Policy{}, func(req *http.Request) *http.Response {
			return stubResponse(req, io.LimitReader(endless{}, size), declared)
		})
		before := memStats().TotalAlloc
		resp, err := transport.RoundTrip(newGet(t, "/"))
		require.NoError(t, err)
		n, err := io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		allocated := memStats().TotalAlloc - before
		t.Logf("length %d: %d KiB allocated", declared, allocated>>10)
		assert.EqualValues(t, size, n)
		assert.Less(t, allocated, uint64(16<<20))
	}
}

func TestManyURLsStayWithinMaxBytes(t *testing.T) {
	const maxBytes = 4 << 20
	for _, c := range []struct{ urls, body, headers int }{{50000, 10, 0}, {3000, 5000, 0}, {1000, 10, 100}} {
		body := strings.Repeat("x", c.body)
		transport := overStub(t, &cache.Policy{MaxBytes: maxBytes}, func(req *http.Request) *http.Response {
			resp := stubResponse(req, strings.NewReader(body), int64(len(body)))
			for i := range c.headers {
				resp.Header.Set("X-"+strconv.Itoa(i), strings.Repeat("v", i))
			}
			return resp
		})
		query := "?" + strings.Repeat("q", 500)
		before := memStats().HeapAlloc
		for i := range c.urls {
			fetch(t, transport, newGet(t, "/"+strconv.Itoa(i)+query))
		}
		held := int64(memStats().HeapAlloc - before)
		t.Logf("%+v: %d KiB held", c, held>>10)
		assert.LessOrEqual(t, held, int64(maxBytes))
		_, cached := fetch(t, transport, newGet(t, "/"+strconv.Itoa(c.urls-1)+query))
		assert.True(t, cached, "a full cache still takes new entries")
	}
}

// hitter returns a function that makes one hit of 1 KiB, and reads it.
func hitter(tb testing.TB, header http.Header) func() {
	tb.Helper()
	body := bytes.Repeat([]byte("x"), 1<<10)
	transport := overStub(tb, &cache.Policy{}, func(req *http.Request) *http.Response {
		resp := stubResponse(req, bytes.NewReader(body), int64(len(body)))
		resp.Header.Set("Age", "1000")
		if header != nil {
			resp.Header.Set("Vary", "Accept, Authorization")
			for i := range 12 {
				resp.Header.Set("X-"+strconv.Itoa(i), "v")
			}
		}
		return resp
	})
	req := newGet(tb, "/items/42?full=1")
	req.Header = header
	fetch(tb, transport, req)
	return func() {
		resp, err := transport.RoundTrip(req)
		if err != nil || len(resp.Header["X-From-Cache"]) == 0 {
			tb.Error("not a hit", err)
			return
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

func apiHeader() http.Header {
	return http.Header{"Authorization": {"Bearer 0123456789"}, "Accept": {"application/json"}, "X-Request-Id": {"1"}}
}

func TestAHitTakesFewAllocations(t *testing.T) {
	for _, header := range []http.Header{nil, apiHeader()} {
		assert.LessOrEqual(t, testing.AllocsPerRun(200, hitter(t, header)), 10.0)
	}
}

func BenchmarkHit(b *testing.B) {
	for name, header := range map[string]http.Header{"Plain": nil, "CredentialsAndVary": apiHeader()} {
		b.Run(name, func(b *testing.B) {
			hit := hitter(b, header)
			b.ReportAllocs()
			for b.Loop() {
				hit()
			}
		})
	}
}
