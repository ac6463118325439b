package failover

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
)

// translate makes a response from served read as if it came from named, for the
// URL asked: http.Client follows redirects and files cookies by that URL.
func (list endpoints) translate(resp *http.Response, asked *url.URL, named, served *endpoint) {
	if resp.StatusCode/100 == 3 {
		list.translateRedirect(resp, asked, named, served)
	}
	if served != named {
		cookies := resp.Header["Set-Cookie"]
		for i, line := range cookies {
			cookies[i] = translateCookie(line, named, served)
		}
	}
}

func (list endpoints) translateRedirect(resp *http.Response, asked *url.URL, named, served *endpoint) {
	location := resp.Header.Get("Location")
	ref, err := url.Parse(location)
	if location == "" || err != nil {
		return
	}
	meant := served.move(asked, named).ResolveReference(ref)
	switch list.match(meant) {
	case nil:
	case served:
		// Keep the caller on its own host, or http.Client would drop its credentials.
		meant = named.move(meant, served)
	default:
		resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), referralKey{}, true))
	}
	if served != named && meant.String() != asked.ResolveReference(ref).String() {
		meant.User = ref.User // not the caller's, which ResolveReference carries over
		resp.Header.Set("Location", meant.String())
	}
}

type referralKey struct{}

// referred reports whether req follows a redirect from one endpoint to another,
// as from a standby to its leader. Sending it to the preferred one would loop.
func referred(req *http.Request) bool {
	return req.Response != nil && req.Response.Request != nil && req.Response.Request.Context().Value(referralKey{}) != nil
}

// translateCookie edits the Domain and Path of a Set-Cookie line, and leaves the
// rest of it as it was written.
func translateCookie(line string, named, served *endpoint) string {
	parts := strings.Split(line, ";")
	kept := parts[:1]
	for _, part := range parts[1:] {
		name, value, _ := strings.Cut(part, "=")
		value = strings.TrimSpace(value)
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "domain":
			if served.within(value) && !named.within(value) {
				continue // it becomes a cookie for the named host alone
			}
		case "path":
			// "/" covers any prefix, and a __Host- cookie may have no other path.
			if rest, ok := served.relative(value); ok && len(value) > 1 && served.prefix != named.prefix {
				part = name + "=" + cmp.Or(strings.ReplaceAll(named.prefix, ";", "%3B")+rest, "/")
			}
		}
		kept = append(kept, part)
	}
	return strings.Join(kept, ";")
}

// within reports whether a cookie's Domain covers e's host.
func (e *endpoint) within(domain string) bool {
	host, _, _ := e.origin.HostPort()
	return strings.HasSuffix("."+host, "."+strings.ToLower(strings.TrimPrefix(domain, ".")))
}
