package cache

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzDirectives(f *testing.F) {
	for _, seed := range []string{`max-age=60, private`, `a="b\", max-age=9`, `max-stale, min-fresh="99999999999999999999"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		d := parseDirectives([]string{line})
		for _, n := range []time.Duration{d.maxAge, d.maxStale, d.minFresh, d.staleIfError, d.staleWhileRevalidate} {
			require.True(t, n == unset || n >= 0 && n <= longest, n)
		}
		require.Equal(t, d, parseDirectives([]string{line, line}))
		require.True(t, parseDirectives([]string{line + ", no-store"}).noStore)
		require.Equal(t, d, parseDirectives(slices.Collect(listItems([]string{line}))))
	})
}

func FuzzDate(f *testing.F) {
	for _, seed := range []string{"sun, 06 NOV 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994", "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, ok := parseDate(text); ok {
			want, err := http.ParseTime(strings.ToUpper(text))
			require.NoError(t, err)
			require.True(t, want.Equal(got))
			_, ok = parseDate(got.Format(http.TimeFormat))
			require.True(t, ok)
		}
	})
}

// Any range that the cache serves is the one that net/http would.
func FuzzRange(f *testing.F) {
	for _, seed := range []string{"bytes=0-1", "bytes=-3", "bytes=5-", "bytes=5-2", "bytes=0-1,3-4"} {
		f.Add(seed, uint8(10))
	}
	f.Fuzz(func(t *testing.T, value string, size uint8) {
		start, end, ok := parseRange(value, int(size))
		if !ok {
			return
		}
		require.True(t, 0 <= start && end <= int(size))
		req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		req.Header.Set("Range", strings.ToLower(value))
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader(strings.Repeat("x", int(size))))
		if len(value) < 20 { // net/http refuses numbers that overflow
			require.Equal(t, fmt.Sprintf("bytes %d-%d/%d", start, end-1, size), w.Header().Get("Content-Range"))
		}
	})
}

func FuzzDecode(f *testing.F) {
	now := time.Unix(1e9, 0)
	e := newEntry(http.StatusOK, http.Header{"Cache-Control": {"max-age=60"}, "Age": {"5"}, "Vary": {"A", "B"}}, now, now)
	e.body = []byte("body")
	f.Add(encode(e))
	f.Add(encode(e)[:70])
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, text []byte) {
		if e := decode(text); e != nil {
			require.GreaterOrEqual(t, e.age(now), time.Duration(0))
			again := decode(encode(e))
			require.NotNil(t, again)
			require.Equal(t, encode(e), encode(again))
		}
	})
}
