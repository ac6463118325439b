package cache

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/keel/keel/internal/replay"
)

// answer makes the response to r from e, which must fit it.
func (e *entry) answer(r *request, how use, age time.Duration) *http.Response {
	header := e.header.toHeader(3)
	added := []string{strconv.FormatInt(int64(age/time.Second), 10), how.cacheStatus, "1"}
	header["Age"] = added[0:1:1]
	header["Cache-Status"] = joined(header["Cache-Status"], added[1:2:2])
	header["X-From-Cache"] = added[2:]

	if e.unchangedFor(r) {
		for _, name := range [...]string{"Content-Length", "Content-Type", "Content-Encoding"} {
			delete(header, name)
		}
		return replay.Respond(r.Request, http.StatusNotModified, header, nil)
	}
	if e.rangeApplies(r) {
		start, end, _ := parseRange(r.ranges[0], len(e.body))
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, end-1, len(e.body)))
		header.Set("Content-Length", strconv.Itoa(end-start))
		return replay.Respond(r.Request, http.StatusPartialContent, header, e.body[start:end])
	}

	// Not replay.Respond, which formats the status line anew.
	resp := &http.Response{
		Status: e.statusLine, StatusCode: e.status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: http.NoBody, ContentLength: int64(len(e.body)),
		Uncompressed: e.uncompressed, Request: r.Request,
	}
	if r.Method != http.MethodHead {
		if len(e.body) > 0 {
			resp.Body = replay.Body(e.body)
		}
		if len(e.trailer) > 0 {
			resp.Trailer = e.trailer.toHeader(0)
		}
	}
	return resp
}

// fits reports whether e can give what r asks for. Several ranges, one out of
// bounds, or one of a body that the transport decoded are for the server.
func (e *entry) fits(r *request) bool {
	if !e.rangeApplies(r) {
		return true
	}
	_, _, ok := parseRange(r.ranges[0], len(e.body))
	return ok && len(r.ranges) == 1 && !e.uncompressed
}

// unchangedFor reports whether r's conditions call for a 304 (RFC 9111, 4.3.2).
func (e *entry) unchangedFor(r *request) bool {
	switch {
	case e.status >= http.StatusMultipleChoices:
	case len(r.ifNoneMatch) > 0:
		for etag := range listItems(r.ifNoneMatch) {
			if etag == "*" || e.etag != "" && weakMatch(etag, e.etag) {
				return true
			}
		}
	case len(r.ifModifiedSince) == 1:
		modified, known := parseDate(e.lastModified)
		if !known {
			modified = e.received.Add(-e.initialAge)
		}
		since, ok := parseDate(r.ifModifiedSince[0])
		return ok && !modified.Truncate(time.Second).After(since)
	}
	return false
}

// rangeApplies reports whether r asks for a part of e, and not for all of it.
func (e *entry) rangeApplies(r *request) bool {
	if len(r.ranges) == 0 || e.status != http.StatusOK || r.Method == http.MethodHead {
		return false
	}
	if len(r.ifRange) == 0 {
		return true
	}
	version := r.ifRange[0]
	return version != "" && !strings.HasPrefix(version, "W/") && (version == e.etag || version == e.lastModified)
}

// parseRange reads a Range header that names one run of a body of size bytes.
func parseRange(value string, size int) (start, end int, ok bool) {
	unit, spec, _ := strings.Cut(value, "=")
	first, last, dashed := strings.Cut(trimSpace(spec), "-")
	from, hasFrom := parseDigits(first, int64(size))
	to, hasTo := parseDigits(last, int64(size))
	switch {
	case !dashed || !strings.EqualFold(unit, "bytes"):
	case hasFrom && hasTo:
		start, end = int(from), min(int(to)+1, size)
	case hasFrom && last == "":
		start, end = int(from), size
	case hasTo && first == "":
		start, end = size-int(to), size
	}
	return start, end, start < end
}
