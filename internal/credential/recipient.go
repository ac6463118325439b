package credential

import (
	"net/url"
	"slices"
	"strings"

	"github.com/keel/keel/internal/table"
)

// ParseRecipient reads a setting that names a base URL which is trusted with
// credentials. A problem completes a sentence about the setting, and never quotes
// text, which may hold a secret.
func ParseRecipient(text string) (u *url.URL, problem string) {
	u, err := url.Parse(text)
	if err != nil {
		return nil, "is not a URL"
	}
	switch host, _, ok := table.Origin(u).HostPort(); {
	case !ok || host == "":
		return nil, "must be http:// or https://, a host, and a valid port if any"
	case strings.Contains(host, "*"):
		return nil, "cannot have a wildcard"
	case u.User != nil:
		return nil, "cannot have userinfo"
	case strings.ContainsAny(text, "?#"):
		return nil, "cannot have a query or a fragment"
	}
	return u, ""
}

// Printable returns texts without those that parse refuses, which may hold a secret.
func Printable(texts []string, parse func(string) (*url.URL, string)) []string {
	shown := slices.Clone(texts)
	for i, text := range shown {
		if _, problem := parse(text); problem != "" {
			shown[i] = "(invalid)"
		}
	}
	return shown
}
