package cache

import (
	"iter"
	"strings"
	"time"
)

const (
	// unset is a number of seconds that was not given.
	unset time.Duration = -1
	// longest is where numbers of seconds saturate (RFC 9111, 1.2.2).
	longest = (1 << 31) * time.Second
)

// directives are the Cache-Control of a request or a response, as far as a
// private cache heeds it.
type directives struct {
	maxAge, maxStale, minFresh         time.Duration
	staleWhileRevalidate, staleIfError time.Duration

	noStore, noCache, onlyIfCached bool
	mustRevalidate, mustUnderstand bool
	cacheable                      bool // public or private
}

// parseDirectives reads the lines of a Cache-Control header. Where a number is
// malformed or repeated, it takes the reading that reuses less.
func parseDirectives(lines []string) directives {
	d := directives{maxAge: unset, maxStale: unset, minFresh: unset, staleWhileRevalidate: unset, staleIfError: unset}
	for item := range listItems(lines) {
		name, argument, hasArgument := strings.Cut(item, "=")
		if len(argument) > 1 && argument[0] == '"' && argument[len(argument)-1] == '"' {
			argument = argument[1 : len(argument)-1]
		}
		seconds := parseSeconds(argument)
		switch strings.ToLower(name) {
		case "max-age":
			lower(&d.maxAge, seconds)
		case "max-stale":
			if !hasArgument {
				seconds = longest
			}
			lower(&d.maxStale, seconds)
		case "min-fresh":
			d.minFresh = max(d.minFresh, seconds)
		case "stale-while-revalidate":
			lower(&d.staleWhileRevalidate, seconds)
		case "stale-if-error":
			lower(&d.staleIfError, seconds)
		case "no-store":
			d.noStore = true
		case "no-cache": // with a list of fields too, as RFC 9111 allows
			d.noCache = true
		case "only-if-cached":
			d.onlyIfCached = true
		case "must-revalidate":
			d.mustRevalidate = true
		case "must-understand":
			d.mustUnderstand = true
		case "public", "private":
			d.cacheable = true
		}
	}
	return d
}

func lower(limit *time.Duration, to time.Duration) {
	if *limit == unset || to < *limit {
		*limit = to
	}
}

// listItems yields the items of a header that is a list: not empty, trimmed, and
// split at commas outside quotes. A quote that is never closed hides nothing.
func listItems(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			start, quotes := 0, true
			for i := 0; i <= len(line); i++ {
				if i == len(line) || line[i] == ',' {
					if item := trimSpace(line[start:i]); item != "" && !yield(item) {
						return
					}
					start = i + 1
				} else if line[i] == '"' && quotes {
					i, quotes = closingQuote(line, i)
				}
			}
		}
	}
}

// closingQuote returns where the string that opens at s[open] ends, or open and false.
func closingQuote(s string, open int) (int, bool) {
	for i := open + 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i, true
		}
	}
	return open, false
}

func trimSpace(s string) string { return strings.Trim(s, " \t") }

// parseSeconds reads a whole number of seconds, up to longest. Anything else is 0.
func parseSeconds(s string) time.Duration {
	n, _ := parseDigits(s, int64(longest/time.Second))
	return time.Duration(n) * time.Second
}

// parseDigits reads a decimal number with no sign, and saturates at limit.
func parseDigits(s string, limit int64) (int64, bool) {
	var n int64
	for _, c := range []byte(s) {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = min(n*10+int64(c-'0'), limit)
	}
	return n, s != ""
}

// parseDate reads an HTTP date in any case. http.ParseTime will not do: it takes
// other zones, short hours and extra spaces, which must count as expired.
func parseDate(s string) (time.Time, bool) {
	s = strings.ToUpper(s)
	_, afterWeekday, _ := strings.Cut(s, " ")
	for _, layout := range [...]string{
		"Mon, 02 Jan 2006 15:04:05 GMT", "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC,
	} {
		if t, err := time.Parse(layout, s); err == nil {
			_, canonical, _ := strings.Cut(t.Format(layout), " ")
			return t, strings.EqualFold(canonical, afterWeekday)
		}
	}
	return time.Time{}, false
}
