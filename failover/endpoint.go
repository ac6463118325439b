package failover

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/table"
)

// An endpoint is a parsed base URL.
type endpoint struct {
	base
	rank     int      // in the list, from 0
	url      *url.URL // for the scheme and the host as they were written
	eventKey string
}

// A base identifies an endpoint, across reloads too.
type base struct {
	origin table.Key
	prefix string // escaped, with no slash at the end
}

type endpoints []*endpoint

// A set holds endpoints by rank.
type set uint64

const maxEndpoints = 64

func (s set) has(e *endpoint) bool { return s&(1<<e.rank) != 0 }
func (s set) with(e *endpoint) set { return s | 1<<e.rank }

// parseEndpoints names a bad entry by its place, since its text may hold a secret.
func parseEndpoints(texts []string, check *settings.Check) endpoints {
	check.That(len(texts) > 0, "Endpoints", "is empty, but needs a base URL such as https://api.example.com")
	if len(texts) > maxEndpoints {
		check.That(false, "Endpoints", fmt.Sprintf("has %d entries, but may have at most %d", len(texts), maxEndpoints))
		return nil
	}
	var list endpoints
	for rank, text := range texts {
		e, problem := parseEndpoint(text)
		switch {
		case e == nil:
		case len(list) > 0 && e.url.Scheme != list[0].url.Scheme:
			problem = "mixes https and http in one list, which could send credentials in the clear"
		case slices.ContainsFunc(list, func(other *endpoint) bool { return other.base == e.base }):
			problem = "repeats an earlier one"
		default:
			e.rank = rank
			list = append(list, e)
		}
		check.That(problem == "", "Endpoints", fmt.Sprintf("entry %d %s", rank+1, problem))
	}
	return list
}

func parseEndpoint(text string) (e *endpoint, problem string) {
	u, problem := credential.ParseRecipient(text)
	if u == nil {
		return nil, problem
	}
	origin, prefix := table.Origin(u), strings.TrimRight(u.EscapedPath(), "/")
	return &endpoint{base: base{origin, prefix}, url: u, eventKey: origin.String()}, ""
}

// match returns the most specific endpoint that u is under, or nil.
func (list endpoints) match(u *url.URL) (best *endpoint) {
	if u == nil || u.Opaque != "" {
		return nil
	}
	origin := table.Origin(u)
	for _, e := range list {
		if e.origin == origin && (best == nil || len(e.prefix) > len(best.prefix)) {
			if rest, ok := e.relative(u.EscapedPath()); ok && !climbsOut(rest) {
				best = e
			}
		}
	}
	return best
}

// relative returns what follows e's prefix in an escaped path, and whether the
// path has that prefix in whole segments.
func (e *endpoint) relative(escaped string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(escaped, e.prefix)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// climbsOut reports whether ".." segments lead above the start of an escaped path.
func climbsOut(escaped string) bool {
	plain, _ := url.PathUnescape(escaped)
	return strings.Contains(plain, "..") && strings.HasPrefix(path.Clean("./"+plain)+"/", "../")
}

// move returns u, which is under from, as it is under e.
func (e *endpoint) move(u *url.URL, from *endpoint) *url.URL {
	moved := *u
	moved.Host = e.url.Host
	if e.prefix != from.prefix {
		rest, _ := from.relative(u.EscapedPath())
		moved.RawPath = e.prefix + rest
		moved.Path, _ = url.PathUnescape(moved.RawPath) // both parts came from EscapedPath
	}
	return &moved
}

// address points req, a copy of a request for a URL under from, at e. A Host
// that the caller chose apart from the URL is kept.
func (e *endpoint) address(req *http.Request, from *endpoint) {
	if e == from {
		return
	}
	if req.Host == "" || table.Origin(&url.URL{Scheme: req.URL.Scheme, Host: req.Host}) == from.origin {
		req.Host = e.url.Host
	}
	req.URL = e.move(req.URL, from)
}
