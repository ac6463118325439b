package hint

import (
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/keel/keel/internal/mono"
)

// A Quota is what a response says is left.
type Quota struct {
	Limit     int // calls in a whole window; 0 if unknown
	Remaining int
	Reset     time.Duration // until there is more
}

// QuotaOf returns the tightest of the quotas that h describes.
func QuotaOf(h http.Header) (Quota, bool) {
	var t tightest
	for _, names := range [...][3]string{
		{"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"},       // early IETF drafts
		{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}, // GitHub
		{"X-Rate-Limit-Limit", "X-Rate-Limit-Remaining", "X-Rate-Limit-Reset"},
		{"X-Ratelimit-Limit-Requests", "X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests"}, // OpenAI
	} {
		t.add(parse(h, first(h, names[0]), first(h, names[1]), first(h, names[2])))
	}

	// OpenAI also counts tokens. What a call costs in tokens is unknown, so they
	// matter only when there are none.
	tokens, ok := parse(h, "", first(h, "X-Ratelimit-Remaining-Tokens"), first(h, "X-Ratelimit-Reset-Tokens"))
	t.add(tokens, ok && tokens.Remaining == 0)

	for _, field := range h["Ratelimit"] {
		t.addIETF(h, field)
	}
	return t.quota, t.found
}

type tightest struct {
	quota Quota
	found bool
}

func (t *tightest) add(q Quota, ok bool) {
	if ok && (!t.found || q.Remaining < t.quota.Remaining ||
		q.Remaining == t.quota.Remaining && q.Reset > t.quota.Reset) {
		t.quota, t.found = q, true
	}
}

// addIETF reads the RateLimit field, as the list `"name";r=5;t=30` with its
// limits in RateLimit-Policy, or as the older `limit=9, remaining=5, reset=30`.
func (t *tightest) addIETF(h http.Header, field string) {
	const mostPolicies = 16
	t.add(parse(h, member(field, ",", "limit"), member(field, ",", "remaining"), member(field, ",", "reset")))
	items := strings.SplitN(field, ",", mostPolicies+1)
	for _, item := range items[:min(len(items), mostPolicies)] {
		policy := policyOf(h, item)
		quota, ok := parse(h, member(policy, ";", "q"), member(item, ";", "r"), member(item, ";", "t"))
		unit := member(policy, ";", "qu")
		if unit != "" && unit != `"requests"` { // bytes, say: as with tokens
			quota.Limit, ok = 0, ok && quota.Remaining == 0
		}
		t.add(quota, ok)
	}
}

// policyOf returns the item of RateLimit-Policy that has the same name as item.
func policyOf(h http.Header, item string) string {
	name, _, _ := strings.Cut(strings.TrimSpace(item), ";")
	for _, field := range h["Ratelimit-Policy"] {
		for policy := range strings.SplitSeq(field, ",") {
			if other, _, _ := strings.Cut(strings.TrimSpace(policy), ";"); other == name {
				return policy
			}
		}
	}
	return ""
}

// member returns the value of key in a list of key=value pairs.
func member(list, separator, key string) string {
	for pair := range strings.SplitSeq(list, separator) {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name == key {
			return value
		}
	}
	return ""
}

func parse(h http.Header, limit, remaining, reset string) (q Quota, ok bool) {
	if q.Remaining, ok = count(remaining); !ok {
		return Quota{}, false
	}
	q.Limit, _ = count(limit)
	q.Reset, ok = untilReset(h, reset)
	return q, ok
}

// count reads the number that starts values such as "100, 100;w=60".
func count(s string) (int, bool) {
	if end := strings.IndexAny(s, ",;"); end >= 0 {
		s = s[:end]
	}
	x, ok := number(s)
	return int(min(x, math.MaxInt32)), ok
}

// untilReset reads seconds from now, Unix seconds or milliseconds (told apart by
// their size), a duration such as "6m0s", or a date.
func untilReset(h http.Header, value string) (time.Duration, bool) {
	const unixSeconds, unixMilliseconds = 5e8, 5e11 // both in 1985
	if x, ok := number(value); ok {
		if x < unixSeconds {
			return mono.Seconds(x), true
		}
		if x >= unixMilliseconds {
			x /= 1000
		}
		return until(h, time.Unix(0, 0).Add(mono.Seconds(x)).Round(time.Millisecond)), true
	}
	if d, err := time.ParseDuration(value); err == nil {
		return d, d >= 0
	}
	return untilDate(h, value)
}
