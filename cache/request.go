package cache

import (
	"net/http"
	"strings"

	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/upload"
)

// A request is a GET or HEAD with what its headers ask of a cache.
type request struct {
	*http.Request
	directives

	ifNoneMatch, ifModifiedSince []string
	ranges, ifRange              []string
	forOrigin                    bool // no cache may answer it, or store the answer
}

// readRequest finds headers in any spelling, since net/http sends them all.
func readRequest(req *http.Request) request {
	r := request{Request: req, forOrigin: upload.Present(req) || replay.Upgrades(req)}
	var cacheControl, pragma []string
	for name, values := range req.Header {
		switch http.CanonicalHeaderKey(name) {
		case "Cache-Control":
			cacheControl = joined(cacheControl, values)
		case "Pragma":
			pragma = joined(pragma, values)
		case "If-None-Match":
			r.ifNoneMatch = joined(r.ifNoneMatch, values)
		case "If-Modified-Since":
			r.ifModifiedSince = joined(r.ifModifiedSince, values)
		case "Range":
			r.ranges = joined(r.ranges, values)
		case "If-Range":
			r.ifRange = joined(r.ifRange, values)
		case "If-Match", "If-Unmodified-Since":
			r.forOrigin = true
		}
	}
	r.directives = parseDirectives(cacheControl)
	if len(cacheControl) == 0 && len(pragma) > 0 {
		r.noCache = parseDirectives(pragma).noCache
	}
	r.forOrigin = r.forOrigin || r.noStore
	return r
}

// joined returns a and then b, and changes neither.
func joined(a, b []string) []string {
	if len(a) == 0 {
		return b
	}
	return append(a[:len(a):len(a)], b...)
}

// plain reports whether r asks for the whole response, with no condition.
func (r *request) plain() bool {
	return r.Method != http.MethodHead && len(r.ifNoneMatch)+len(r.ifModifiedSince)+len(r.ranges) == 0
}

// mayShare reports whether the answer to a request sent earlier will do for r.
func (r *request) mayShare() bool {
	return r.plain() && !r.noCache && r.maxAge != 0
}

// makePlain turns req, which is our own copy, into a plain GET.
func makePlain(req *http.Request) {
	req.Method = http.MethodGet
	for name := range req.Header {
		switch strings.ToLower(name) {
		case "if-none-match", "if-modified-since", "range", "if-range":
			delete(req.Header, name)
		}
	}
}
