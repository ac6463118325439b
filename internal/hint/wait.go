// Package hint reads what a server says about when to call again. A value that
// cannot be read is no hint.
package hint

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/keel/keel/internal/mono"
)

// Wait returns how long the server asks to be left alone: what it says outright,
// or failing that, the time until a spent quota resets.
func Wait(h http.Header) (time.Duration, bool) {
	if wait, ok := RetryAfter(h); ok {
		return wait, true
	}
	if quota, ok := QuotaOf(h); ok && quota.Remaining == 0 {
		return quota.Reset, true
	}
	return 0, false
}

// RetryAfter reads Retry-After, or the finer headers in milliseconds that
// OpenAI and AWS send in its place or beside it.
func RetryAfter(h http.Header) (time.Duration, bool) {
	for _, name := range [...]string{"Retry-After-Ms", "X-Amz-Retry-After"} {
		if ms, ok := number(first(h, name)); ok {
			return mono.Seconds(ms / 1000), true
		}
	}
	value := first(h, "Retry-After")
	if seconds, ok := number(value); ok {
		return mono.Seconds(seconds), true
	}
	return untilDate(h, value)
}

// ShouldRetry reads the server's own verdict on a failed request.
func ShouldRetry(h http.Header) (retry, ok bool) {
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		switch strings.ToLower(first(h, name)) {
		case "true":
			return true, true
		case "false":
			return false, true
		}
	}
	return false, false
}

// first is Header.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// number reads a plain decimal: no sign, exponent, NaN or Inf.
func number(s string) (float64, bool) {
	if s == "" || strings.Trim(s, "0123456789.") != "" {
		return 0, false
	}
	x, err := strconv.ParseFloat(s, 64)
	return x, err == nil || math.IsInf(x, 1)
}

func untilDate(h http.Header, value string) (time.Duration, bool) {
	if value == "" {
		return 0, false
	}
	date, err := http.ParseTime(value)
	if err != nil {
		if date, err = time.Parse(time.RFC3339, value); err != nil {
			return 0, false
		}
	}
	return until(h, date), true
}

// until returns the time to a moment on the server's clock. It trusts our own
// clock, which is finer, unless the Date header shows that the two differ.
func until(h http.Header, moment time.Time) time.Duration {
	const skew = 2 * time.Second
	now := time.Now()
	if date, err := http.ParseTime(first(h, "Date")); err == nil && now.Sub(date).Abs() > skew {
		now = date
	}
	return max(0, moment.Sub(now))
}
