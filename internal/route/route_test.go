package route_test

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel/internal/route"
)

func FuzzARouteMatchesTheHostThatItNames(f *testing.F) {
	for _, seed := range []string{"a.test", "A.test.:81", "*.a.test", "*", "*:80", "[::1]:80", "payments", "*.", ".", "]", "]:", "0]0:00", "::1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		pattern, err := route.Parse(name)
		if err != nil {
			return
		}
		host := strings.Replace(name, "*", "sub", 1)
		if _, err := netip.ParseAddr(name); err == nil && strings.Contains(name, ":") {
			host = "[" + name + "]"
		}
		u, err := url.Parse("http://" + host)
		if err != nil || u.Host != host {
			return // a plain name, which no URL has
		}
		var matcher route.Matcher[string]
		matcher.Add(pattern, &name)
		assert.Same(t, &name, matcher.Match(u))
	})
}
