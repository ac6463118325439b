package cache

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An entry is a stored response. Once it is stored, it never changes.
type entry struct {
	status          int
	header, trailer fields
	body            []byte
	uncompressed    bool      // the transport decoded the body
	selection       digest    // of the request's values for vary
	requested       time.Time // when its request left
	received        time.Time // when its headers came
	until           time.Time // what Policy.Until said then, if anything

	// The rest follows from the above.
	directives
	statusLine         string
	etag, lastModified string
	vary               []string
	initialAge         time.Duration
	lifetime           time.Duration
	explicit           bool // the server gave the lifetime
}

// newEntry returns an entry, as yet with no body or selection, for a response's
// status and header.
func newEntry(status int, header http.Header, requested, received time.Time) *entry {
	e := &entry{
		status: status, header: storedFields(header), requested: requested, received: received,
		directives:   parseDirectives(header["Cache-Control"]),
		statusLine:   statusLine(status),
		etag:         header.Get("Etag"),
		lastModified: header.Get("Last-Modified"),
	}
	e.readFreshness(header)

	e.vary = varyOf(header)
	// Servers often leave out of Vary what they do choose by, and those that give
	// no lifetime were not written with caches in mind.
	if header.Get("Content-Encoding") != "" {
		e.vary = append(e.vary, "Accept-Encoding")
	}
	if !e.explicit {
		e.vary = append(e.vary, "Accept", "Accept-Language")
	}
	slices.Sort(e.vary)
	e.vary = slices.Compact(e.vary)
	return e
}

func statusLine(status int) string { return strconv.Itoa(status) + " " + http.StatusText(status) }

func varyOf(header http.Header) (names []string) {
	for name := range listItems(header["Vary"]) {
		names = append(names, http.CanonicalHeaderKey(name))
	}
	return names
}

// suits reports whether req has the header values that e was chosen by.
func (e *entry) suits(req *http.Request) bool { return selectionOf(req.Header, e.vary) == e.selection }

func (e *entry) hasValidator() bool { return e.etag != "" || e.lastModified != "" }

// addValidators makes a request conditional on e's having changed.
func (e *entry) addValidators(header http.Header) {
	if e.etag != "" {
		header.Set("If-None-Match", e.etag)
	}
	if e.lastModified != "" {
		header.Set("If-Modified-Since", e.lastModified)
	}
}

// confirmedBy reports whether a 304 with header is about e. One that names no
// version is, if e's own validators were sent.
func (e *entry) confirmedBy(header http.Header, ownValidators bool) bool {
	if etag := header.Get("Etag"); etag != "" && e.etag != "" {
		return weakMatch(etag, e.etag)
	}
	return ownValidators
}

func weakMatch(a, b string) bool { return strings.TrimPrefix(a, "W/") == strings.TrimPrefix(b, "W/") }

// updated returns e with the header of a 304 (RFC 9111, 3.2), and no selection.
func (e *entry) updated(update http.Header, requested, received time.Time) *entry {
	header := e.header.toHeader(len(update))
	delete(header, "Age")
	delete(header, "Date")
	for _, f := range storedFields(update) {
		switch f.name {
		case "Content-Length", "Content-Encoding", "Content-Range": // these describe the bytes that we hold
		default:
			header[f.name] = f.values
		}
	}
	next := newEntry(e.status, header, requested, received)
	next.body, next.trailer, next.uncompressed = e.body, e.trailer, e.uncompressed
	return next
}

// length is what counts against MaxEntryBytes.
func (e *entry) length() int64 { return e.header.length() + e.trailer.length() + int64(len(e.body)) }

// footprint is what counts against MaxBytes: an upper estimate of the heap that
// e takes, with its key and its places in the tables.
func (e *entry) footprint() int64 {
	const perEntry, perValue = 1536, 80
	values := e.header.count() + e.trailer.count() + len(e.vary)
	text := e.header.length() + e.trailer.length()
	return perEntry + int64(values)*perValue + text + text/4 + int64(cap(e.body))
}

// fields are a header in a form that is compact, and quick to copy.
type fields []field

type field struct {
	name   string
	values []string
}

// storedFields copies header without what belongs to one connection or one caller.
func storedFields(header http.Header) fields {
	kept := make(http.Header, len(header))
	for name, values := range header {
		switch name = http.CanonicalHeaderKey(name); name {
		case "Set-Cookie", "Set-Cookie2", "Connection", "Keep-Alive", "Te", "Transfer-Encoding", "Upgrade",
			"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization", "Proxy-Connection":
		default:
			kept[name] = append(kept[name], values...)
		}
	}
	for name := range listItems(header["Connection"]) {
		kept.Del(name)
	}
	fs := make(fields, 0, len(kept))
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		if len(kept[name]) > 0 {
			fs = append(fs, field{name, kept[name]})
		}
	}
	return fs
}

// toHeader returns a copy that is the caller's to change, with room for more fields.
func (fs fields) toHeader(more int) http.Header {
	header := make(http.Header, len(fs)+more)
	values := make([]string, 0, fs.count())
	for _, f := range fs {
		start := len(values)
		values = append(values, f.values...)
		header[f.name] = slices.Clip(values[start:])
	}
	return header
}

func (fs fields) count() (n int) {
	for _, f := range fs {
		n += len(f.values)
	}
	return n
}

func (fs fields) length() (n int64) {
	for _, f := range fs {
		for _, value := range f.values {
			n += int64(len(f.name) + len(value))
		}
	}
	return n
}
