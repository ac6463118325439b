package cache

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/table"
)

// admit returns the entry that resp will make once it has its body, or why it
// must not be stored.
func (x *fetch) admit(resp *http.Response, requested time.Time) (e *entry, skip string) {
	e = newEntry(resp.StatusCode, resp.Header, requested, time.Now())
	e.uncompressed = resp.Uncompressed
	if skip = x.judge(resp, e); skip != "" {
		return e, skip
	}
	switch {
	case x.asked.Method == http.MethodHead:
		skip = skipUncacheable
	case standIn(resp):
		skip = skipIndirect
	case strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "text/event-stream"):
		skip = skipStream
	case resp.ProtoMajor == 1 && resp.Close && resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && !resp.Uncompressed:
		skip = skipStream // it ends when its connection does, so a cut would not show
	case resp.ContentLength > x.policy.MaxEntryBytes-e.length():
		skip = skipTooLarge
	}
	return e, skip
}

// judge completes e, which resp made or confirmed, and returns why it must not be
// stored, if so (RFC 9111, 3).
func (x *fetch) judge(resp *http.Response, e *entry) (skip string) {
	if skip = x.provenance(resp); skip != "" {
		return skip
	}
	e.selection = selectionOf(x.asked.Header, e.vary)
	if x.policy.Until != nil && x.policy.fixes(e) {
		e.until = x.policy.Until(e.received)
	}
	understood := http.StatusText(e.status) != ""
	switch {
	case e.mustUnderstand && !understood, e.noStore && (!e.mustUnderstand || x.policy.fixes(e)):
		return skipNoStore
	case slices.Contains(e.vary, "*"):
		return skipVary
	case !whole(e.status), !e.explicit && !e.cacheable && !cacheableByDefault(e.status),
		x.policy.usefulFor(e, e.received) <= 0 && !x.policy.shareable(e):
		return skipUncacheable
	case e.length() > x.policy.MaxEntryBytes:
		return skipTooLarge
	}
	return ""
}

// provenance compares what was sent with what was asked, and returns why resp may
// not be the answer to every request that looks like ours, if so.
func (x *fetch) provenance(resp *http.Response) (skip string) {
	asked, sent := x.asked, resp.Request
	if sent.Response != nil && sent.Response != asked.Response {
		return skipIndirect // a client below followed a redirect, which may lead elsewhere next time
	}
	added, removed := variedBelow(asked, resp)
	if added || credential.Added(asked, sent, x.policy.CredentialHeaders) || rewritten(asked, sent) {
		if known, _ := x.personal.ContainsOrAdd(table.Origin(asked.URL), struct{}{}); !known {
			x.warn(asked, Disabled, credentialsBelow, resp.StatusCode, nil)
		}
		return credentialsBelow
	}
	if removed {
		return skipVary
	}
	return ""
}

// variedBelow reports whether a layer below set or removed a header that resp varies by.
func variedBelow(asked *http.Request, resp *http.Response) (added, removed bool) {
	for _, name := range varyOf(resp.Header) {
		switch sent := linesOf(resp.Request.Header, name); {
		case slices.Equal(sent, linesOf(asked.Header, name)):
		case name == "Accept-Encoding" && resp.Header.Get("Content-Encoding") == "": // it undid what it asked for
		case len(sent) > 0:
			added = true
		default:
			removed = true
		}
	}
	return added, removed
}

// rewritten reports whether a layer below changed the URL or Host in a way that may
// name a user. A move to another origin, under its own base path, is a failover.
func rewritten(asked, sent *http.Request) bool {
	if sent.URL == nil {
		return false
	}
	return sent.URL.RawQuery != asked.URL.RawQuery ||
		sent.URL.Path != asked.URL.Path && table.Origin(sent.URL) == table.Origin(asked.URL) ||
		!slices.Contains([]string{"", asked.Host, asked.URL.Host, sent.URL.Host}, sent.Host)
}

// whole reports whether a status speaks of the resource, and not of a request's
// range or condition.
func whole(status int) bool {
	switch status {
	case http.StatusPartialContent, http.StatusNotModified,
		http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
		return false
	}
	return status >= http.StatusOK && status <= 999
}

// standIn reports whether a policy below, such as a Fallback, made resp.
func standIn(resp *http.Response) bool {
	_, made := resp.Body.(call.Detached)
	return made
}
