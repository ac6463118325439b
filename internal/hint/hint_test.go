package hint_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel/internal/hint"
)

// header reads lines of "Name: value".
func header(text string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		h.Add(name, value)
	}
	return h
}

func TestQuotaOf(t *testing.T) {
	const s = time.Second
	for text, want := range map[string]hint.Quota{
		"X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 7\nX-RateLimit-Reset: 946684830":    {Limit: 60, Remaining: 7, Reset: 30 * s},
		"X-RateLimit-Remaining: 7.0\nX-RateLimit-Reset: 2000-01-01T00:00:09Z":              {Remaining: 7, Reset: 9 * s},
		"X-RateLimit-Remaining: 99999999999999999999\nX-RateLimit-Reset: 1":                {Remaining: 1<<31 - 1, Reset: s},
		"RateLimit-Limit: 10, 10;w=1\nRateLimit-Remaining: 2\nRateLimit-Reset: 1":          {Limit: 10, Remaining: 2, Reset: s},
		"RateLimit: \"a\";r=5;t=2, \"b\";r=5;t=9, \"c\";r=6;t=99":                          {Remaining: 5, Reset: 9 * s},
		"RateLimit: \"a\";r=5;t=2\nRateLimit: \"b\";r=1;t=3\nRateLimit-Policy: \"b\";q=20": {Limit: 20, Remaining: 1, Reset: 3 * s},

		// Tokens and bytes are not calls, and matter only when they have run out.
		"X-RateLimit-Remaining-Requests: 9\nX-RateLimit-Reset-Requests: 6m0s\nX-RateLimit-Remaining-Tokens: 1\nX-RateLimit-Reset-Tokens: 1s": {Remaining: 9, Reset: 360 * s},
		"RateLimit: \"a\";r=9;t=1, \"b\";r=1;t=2\nRateLimit-Policy: \"a\";q=9;qu=\"requests\", \"b\";q=99;qu=\"content-bytes\"":              {Limit: 9, Remaining: 9, Reset: s},
		"RateLimit: \"b\";r=0;t=2\nRateLimit-Policy: \"b\";q=99;qu=\"content-bytes\"":                                                        {Reset: 2 * s},
	} {
		synctest.Test(t, func(t *testing.T) {
			got, ok := hint.QuotaOf(header(text))
			assert.True(t, ok, text)
			assert.Equal(t, want, got, text)
		})
	}
	for _, reset := range []string{"", "soon", "-1s", "1e3", "1.2.3", "."} {
		_, ok := hint.QuotaOf(header("X-RateLimit-Remaining: 0\nX-RateLimit-Reset: " + reset))
		assert.False(t, ok, reset)
	}
}

func TestOurClockIsTrustedUnlessTheServersDiffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for date, want := range map[string]time.Duration{"00:00:02": 10 * time.Second, "00:00:03": 7 * time.Second} {
			got, _ := hint.RetryAfter(header("Retry-After: Sat, 01 Jan 2000 00:00:10 GMT\nDate: Sat, 01 Jan 2000 " + date + " GMT"))
			assert.Equal(t, want, got)
		}
	})
}

func FuzzHints(f *testing.F) {
	f.Add("Retry-After: 1.5\nX-Should-Retry: TRUE")
	f.Add("Retry-After: Sat, 01 Jan 2000 00:00:07 GMT\nDate: Fri, 31 Dec 9999 23:59:59 GMT")
	f.Add("Retry-After-Ms: 99999999999999999999999")
	f.Add("X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 99999999999999999999999")
	f.Add("RateLimit: \"a\";r=0;t=4, limit=1\nRateLimit-Policy: \"a\";q=10;qu=\"requests\"")
	f.Fuzz(func(t *testing.T, text string) {
		h := header(text)
		wait, said := hint.Wait(h)
		quota, known := hint.QuotaOf(h)
		retry, decided := hint.ShouldRetry(h)
		assert.True(t, wait >= 0 && quota.Reset >= 0 && quota.Limit >= 0 && quota.Remaining >= 0, "nothing is negative")
		assert.True(t, (said || wait == 0) && (known || quota == hint.Quota{}) && (decided || !retry), "what is not said is zero")
	})
}
