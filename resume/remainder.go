package resume

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// unknown stands for a size or an end that the server has not told.
const unknown = math.MaxInt64

// A span is the bytes from start up to end, of a representation of size bytes.
type span struct{ start, end, size int64 }

// A remainder is the part of one representation that the reader has yet to get.
type remainder struct {
	span
	etag, encoding string
}

// remainderOf returns all of a 200 or 206, or why it could not be resumed safely.
func remainderOf(resp *http.Response) (rest remainder, obstacle string) {
	rest = remainder{span{0, unknown, unknown}, etagOf(resp), encodingOf(resp)}
	single := true
	if resp.StatusCode == http.StatusPartialContent {
		rest.span, single = spanOf(resp)
	} else if resp.ContentLength > 0 {
		rest.end, rest.size = resp.ContentLength, resp.ContentLength
	}

	switch {
	case resp.Uncompressed:
		return rest, "decompressed" // the reader's offset is not the server's
	case rest.encoding != "" && rest.size == unknown:
		return rest, "compressed_stream" // it may not come out the same twice
	case !isStrong(rest.etag):
		return rest, "no_strong_etag"
	case !single || strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none"):
		return rest, "no_ranges"
	case len(resp.Trailer) > 0:
		return rest, "trailers" // those of the last part would not describe the whole
	}
	return rest, ""
}

// ask sets the headers that request r.
func (r *remainder) ask(header http.Header) {
	for name := range header { // the caller may have set the map directly, in any case
		if strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range") {
			delete(header, name)
		}
	}
	spec := fmt.Sprintf("bytes=%d-", r.start)
	if r.end != r.size {
		spec += strconv.FormatInt(r.end-1, 10)
	}
	header.Set("Range", spec)
	header.Set("If-Range", r.etag)
}

// accept checks that resp holds the next bytes of r, and returns where they end:
// a server may send less than it was asked for.
func (r *remainder) accept(resp *http.Response) (end int64, err error) {
	etag := etagOf(resp)
	part, ok := spanOf(resp)
	switch {
	case resp.StatusCode/100 == 2 && etag != "" && etag != r.etag, resp.StatusCode == http.StatusPreconditionFailed:
		return 0, ErrChanged
	case resp.StatusCode != http.StatusPartialContent:
		return 0, fmt.Errorf("the server answered %d to a Range request", resp.StatusCode)
	case etag == "":
		return 0, errors.New("the 206 has no ETag")
	case resp.Uncompressed || encodingOf(resp) != r.encoding:
		return 0, errors.New("the 206 has another Content-Encoding")
	case !ok || part.start != r.start || part.end > r.end || part.size == unknown && r.end == r.size:
		return 0, errors.New("the 206 is not for the range that was asked")
	case r.size != unknown && part.size != r.size:
		return 0, ErrChanged
	}
	r.size, r.end = part.size, min(r.end, part.size)
	return part.end, nil
}

// spanOf reads the Content-Range of a 206 with one part, and reports whether it
// is well formed and agrees with Content-Length.
func spanOf(resp *http.Response) (span, bool) {
	values := resp.Header["Content-Range"]
	if len(values) != 1 {
		return span{}, false
	}
	unit, spec, _ := strings.Cut(values[0], " ")
	firstText, spec, _ := strings.Cut(spec, "-")
	lastText, sizeText, _ := strings.Cut(spec, "/")
	first, last, size := position(firstText), position(lastText), position(sizeText)
	if sizeText == "*" {
		size = unknown
	}
	return span{first, last + 1, size}, strings.EqualFold(unit, "bytes") && 0 <= first && first <= last && last < size &&
		(resp.ContentLength <= 0 || resp.ContentLength == last+1-first)
}

// position returns the number in text, or -1. It is always well below unknown.
func position(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return -1
	}
	return int64(n)
}

func etagOf(resp *http.Response) string { return strings.Join(resp.Header["Etag"], ",") }

// isStrong reports whether etag is one quoted tag, with no W/ before it.
func isStrong(etag string) bool {
	return len(etag) > 2 && etag[0] == '"' && strings.IndexByte(etag[1:], '"') == len(etag)-2
}

func encodingOf(resp *http.Response) string {
	if encoding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ",")); encoding != "identity" {
		return encoding
	}
	return ""
}
