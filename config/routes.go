package config

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/route"
)

// Limits on the policies that a file lists, aliases written out.
const maxPerRoute, maxPerFile = 100, 100_000

func (l *loader) topLevel(root *yaml.Node) (routes keel.Routes) {
	if root.Kind != yaml.MappingNode {
		l.report(root.Line, `the file must be a mapping with the keys "version" and "routes"`)
		return nil
	}
	versioned := false
	for _, e := range entries(l, root, fold) {
		switch name := fold(e.key); {
		case name == "version":
			versioned = true
			if version, err := scalar(e.value, parseCount); err != nil || version != 1 {
				l.report(e.line, "unknown version %s; this release reads version 1", quote(e.value.Value))
			}
		case name == "routes":
			routes = l.routes(e)
		case !l.holdsAnchors(e):
			l.report(e.line, "unknown key %s; %s", quote(e.key), suggest(e.key, []string{"version", "routes"}))
		}
	}
	if !versioned {
		l.report(root.Line, `the file needs "version: 1"`)
	}
	if routes == nil {
		l.report(root.Line, `the file needs "routes"`)
	}
	return routes
}

// holdsAnchors reports whether a top-level entry is only a place to define things.
// One with a host's name is a route that has lost its indentation.
func (l *loader) holdsAnchors(e entry) bool {
	return strings.HasPrefix(strings.ToLower(e.key), "x-") ||
		l.aliases.drawnOn(e.value) && !strings.ContainsAny(strings.TrimPrefix(e.key, "."), ".:*")
}

func (l *loader) routes(all entry) keel.Routes {
	routes := keel.Routes{}
	if all.value.Kind != yaml.MappingNode {
		l.report(all.line, "routes must map each host or name to a list of policies; for none, write {}")
		return routes
	}
	type identity struct {
		pattern route.Pattern
		invalid string
	}
	listed := entries(l, all.value, func(key string) identity {
		if _, pattern, err := routeName(key); err == nil {
			return identity{pattern: pattern}
		}
		return identity{invalid: key}
	})
	policies := 0
	for _, e := range listed {
		policies += len(items(e.value))
	}
	if policies > maxPerFile {
		l.report(all.line, "the routes have %d policies; the limit is %d", policies, maxPerFile)
		return routes
	}

	for _, e := range listed {
		name, _, err := routeName(e.key)
		if err != nil {
			l.report(e.line, "route %s %v", quote(e.key), err)
		}
		routes[name] = l.chain(e)
	}
	return routes
}

var hostLike = regexp.MustCompile(`^[\pL\pN_*:\[][\pL\pM\pN_*:\[\].%-]*$`)

// routeName returns the registry's name for a key, which may be a pasted URL.
func routeName(key string) (string, route.Pattern, error) {
	name, rest := strings.ToLower(strings.TrimSpace(key)), ""
	_, err := netip.ParsePrefix(name)
	isRange := err == nil
	if scheme, after, found := strings.Cut(name, "://"); found && !strings.ContainsAny(scheme, "./?#") {
		name = after
	}
	if end := strings.IndexAny(name, "/?#"); end >= 0 {
		name, rest = name[:end], name[end:]
	}
	name = name[strings.LastIndexByte(name, '@')+1:]

	switch {
	case isRange:
		return "", route.Pattern{}, errors.New("is a range of addresses, but must be one host")
	case strings.Contains(rest, "@"): // what looks like the host may be the start of a password
		return "", route.Pattern{}, errors.New("has no clear host; give only the host, or host:port")
	case !hostLike.MatchString(name):
		return "", route.Pattern{}, errors.New(`must be one host, host:port, "*.suffix", "*" or a name without spaces`)
	}
	pattern, err := route.Parse(name)
	return name, pattern, err
}

func (l *loader) chain(e entry) keel.Chain {
	listed := items(e.value)
	switch {
	case isNull(e.value):
		l.report(e.line, "the route has no policies; for none, write []")
	case e.value.Kind == yaml.MappingNode && len(e.value.Content) > 2:
		l.report(e.line, `the route's policies must be a list, outermost first; start each with "- "`)
	case len(listed) > maxPerRoute:
		l.report(e.line, "the route has %d policies; the limit is %d", len(listed), maxPerRoute)
	case !l.overflowing():
		policies := make([]keel.Policy, len(listed))
		for i, item := range listed {
			policies[i] = l.policy(item)
		}
		return keel.NewChain(policies...).Observe(l.Observer)
	}
	return keel.Chain{}
}
