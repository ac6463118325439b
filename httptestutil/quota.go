package httptestutil

import (
	"cmp"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Quota allows a number of requests in each fixed window and answers the rest
// with 429. The windows follow each other from the first request.
type Quota struct {
	// Limit is the number of requests allowed in a window. Zero allows none.
	Limit int
	// Window is the length of a window. Zero or less means one second.
	Window time.Duration
	// Headers puts X-RateLimit-Limit, -Remaining and -Reset on every response.
	// As at GitHub, the reset is in Unix seconds; it is rounded up.
	Headers bool
	// RetryAfter puts Retry-After on each 429, in seconds, rounded up.
	RetryAfter bool
}

// Guard returns a step that plays next for the requests that the quota allows.
func (q Quota) Guard(next http.Handler) http.Handler {
	var mu sync.Mutex
	meter := quotaMeter{Quota: q}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		header, allowed := meter.take(time.Now())
		mu.Unlock()
		maps.Copy(w.Header(), header)
		if !allowed {
			Status(http.StatusTooManyRequests).ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

type quotaMeter struct {
	Quota
	reset time.Time // the end of the current window
	used  int
}

// take counts a request, and returns the headers for its response.
func (m *quotaMeter) take(now time.Time) (header http.Header, allowed bool) {
	if m.reset.IsZero() {
		m.reset = now
	}
	if !now.Before(m.reset) {
		window := cmp.Or(max(m.Window, 0), time.Second)
		m.reset, m.used = now.Add(window-now.Sub(m.reset)%window), 0
	}
	if allowed = m.used < m.Limit; allowed {
		m.used++
	}

	const roundUp = time.Second - 1
	header = http.Header{}
	if m.Headers {
		header.Set("X-RateLimit-Limit", strconv.Itoa(m.Limit))
		header.Set("X-RateLimit-Remaining", strconv.Itoa(m.Limit-m.used))
		header.Set("X-RateLimit-Reset", strconv.FormatInt(m.reset.Add(roundUp).Unix(), 10))
	}
	if m.RetryAfter && !allowed {
		header.Set("Retry-After", strconv.Itoa(int((m.reset.Sub(now)+roundUp)/time.Second)))
	}
	return header, allowed
}
