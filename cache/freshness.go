package cache

import (
	"net/http"
	"time"
)

const (
	// With no lifetime given, a response is fresh for a tenth of the time since it
	// last changed, as RFC 9111 suggests, up to a day.
	heuristicDivisor = 10
	longestHeuristic = 24 * time.Hour

	// keepForValidation is how long a Store keeps a stale entry that has a validator.
	keepForValidation = time.Hour
)

// readFreshness works out e's age on arrival and its lifetime (RFC 9111, 4.2).
func (e *entry) readFreshness(header http.Header) {
	arrival := e.received.Truncate(time.Second) // dates are no finer
	date, ok := parseDate(header.Get("Date"))
	if !ok {
		date = arrival
	}
	var age time.Duration
	for item := range listItems(header["Age"]) {
		age = parseSeconds(item)
		break
	}
	e.initialAge = max(between(date, arrival), age+between(e.requested, e.received))

	expires := header["Expires"]
	e.explicit = e.maxAge != unset || len(expires) > 0
	switch {
	case e.maxAge != unset:
		e.lifetime = e.maxAge
	case len(expires) > 0:
		if t, ok := parseDate(expires[0]); ok && len(expires) == 1 {
			e.lifetime = between(date, t)
		}
	case e.cacheable || cacheableByDefault(e.status):
		if t, ok := parseDate(e.lastModified); ok {
			e.lifetime = min(between(t, date)/heuristicDivisor, longestHeuristic)
		}
	}
	if len(header["Cache-Control"]) == 0 && parseDirectives(header["Pragma"]).noCache {
		e.noCache = true
	}
}

// between returns the time from one instant to another, from 0 to longest, so
// that sums cannot overflow.
func between(from, to time.Time) time.Duration { return min(max(to.Sub(from), 0), longest) }

// cacheableByDefault is RFC 9110's list, less 206.
func cacheableByDefault(status int) bool {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
		http.StatusMultipleChoices, http.StatusMovedPermanently, http.StatusPermanentRedirect,
		http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone, http.StatusRequestURITooLong,
		http.StatusNotImplemented:
		return true
	}
	return false
}

func (e *entry) successful() bool { return e.status < http.StatusBadRequest }

func (e *entry) age(now time.Time) time.Duration {
	return min(e.initialAge+between(e.received, now), longest)
}

// fixes reports whether TTL or Until, and not its headers, say when e expires.
func (p *Policy) fixes(e *entry) bool {
	return (p.TTL > 0 || p.Until != nil) && e.successful() && cacheableByDefault(e.status)
}

// freshFor returns how long e stays fresh. It is zero or less once e is stale.
// It follows today's settings, whatever they were when e was stored.
func (p *Policy) freshFor(e *entry, now time.Time) time.Duration {
	if !p.fixes(e) {
		if e.noCache {
			return -e.age(now)
		}
		return e.lifetime - e.age(now)
	}
	lifetime := longest
	if p.TTL > 0 {
		lifetime = min(lifetime, p.TTL)
	}
	if p.Until != nil {
		lifetime = min(lifetime, between(e.received, e.until))
	}
	return lifetime - between(e.received, now)
}

// shareable reports whether e may answer calls that waited for it: it was fresh
// when it left the server.
func (p *Policy) shareable(e *entry) bool {
	if p.fixes(e) {
		return p.freshFor(e, e.received) > 0
	}
	return !e.noCache && p.freshFor(e, e.received)+between(e.requested, e.received) > 0
}

func (e *entry) mayBeStale() bool { return !e.mustRevalidate && !e.noCache }

// errorWindow returns how long after its expiry e may stand in for a failure.
func (p *Policy) errorWindow(e *entry) time.Duration {
	if e.successful() {
		return max(e.staleIfError, min(p.StaleIfError, longest))
	}
	return e.staleIfError
}

// usefulFor returns how much longer e is worth keeping.
func (p *Policy) usefulFor(e *entry, now time.Time) time.Duration {
	fresh := p.freshFor(e, now)
	useful := fresh
	if e.mayBeStale() {
		useful += max(0, e.staleWhileRevalidate, p.errorWindow(e))
	}
	if e.hasValidator() {
		useful = max(useful, max(fresh, 0)+keepForValidation)
	}
	return useful
}

// accepts reports whether r's own limits allow an entry of this age and freshness.
func (r *request) accepts(age, freshFor time.Duration) bool {
	return !r.noCache && (r.maxAge == unset || age < r.maxAge) && (r.minFresh == unset || freshFor >= r.minFresh)
}

// reuse returns how e may answer r without waiting for the server, if at all.
func (p *Policy) reuse(e *entry, r *request, now time.Time) (how use, refresh, ok bool) {
	fresh := p.freshFor(e, now)
	switch {
	case !r.accepts(e.age(now), fresh):
	case fresh > 0:
		return useFresh(), false, true
	case !e.mayBeStale():
	case -fresh < r.maxStale:
		return useMaxStale(), false, true
	case -fresh < e.staleWhileRevalidate && r.maxAge == unset: // max-age alone asks for a fresh one
		return useWhileRevalidating(), !r.onlyIfCached, true
	}
	return use{}, false, false
}

// coversFailure reports whether e, which may be nil, may answer r in place of a failure.
func (p *Policy) coversFailure(e *entry, r *request, now time.Time) bool {
	if e == nil || !e.mayBeStale() || !e.fits(r) {
		return false
	}
	fresh := p.freshFor(e, now)
	if r.staleIfError != unset {
		return -fresh < r.staleIfError
	}
	return r.accepts(e.age(now), fresh) && -fresh < p.errorWindow(e)
}
