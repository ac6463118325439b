package config

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/settings"
)

// A preset is a ready-made chain, whose parts the file may tune.
type preset struct {
	chain func() keel.Chain
	parts []string
}

func presets() map[string]preset {
	return map[string]preset{
		"standard": {keel.Standard, []string{"retry", "breaker", "timeout"}},
		"for_sdk":  {keel.ForSDK, []string{"breaker", "timeout"}},
	}
}

// policy reads one item of a route. After a problem its result is of no use.
func (l *loader) policy(item *yaml.Node) keel.Policy {
	e, ok := l.choice(item, "policy")
	if !ok {
		return nil
	}
	names := slices.AppendSeq(slices.AppendSeq([]string{"use"}, maps.Keys(presets())), maps.Keys(catalog()))
	switch name := policyNamed(e.key, names); {
	case name == "":
		l.report(e.line, "unknown policy %s; %s", quote(e.key), suggest(e.key, names))
		return nil
	case name == "use":
		return l.fromCode(e)
	case catalog()[name] == nil:
		return l.preset(name, e)
	default:
		return l.options(catalog()[name](l, name), e, func(p keel.Policy) keel.Policy { return settings.Copy(p) })
	}
}

// choice reads an item that is a bare name, or a name with a value.
func (l *loader) choice(item *yaml.Node, what string) (e entry, ok bool) {
	if item.Kind == yaml.ScalarNode && !isNull(item) {
		return entry{item.Value, item.Line, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: item.Line}}, true
	}
	switch all := entries(l, item, fold); len(all) {
	case 0:
		l.report(item.Line, "the item is empty; it needs the name of a %s", what)
	case 1:
		return all[0], true
	default:
		l.report(all[1].line, `%s stands beside %s; indent it further if it is a setting, or start it with "- " if it is another %s`,
			quote(all[1].key), quote(all[0].key), what)
	}
	return entry{}, false
}

// policyNamed returns the one of names that key spells, perhaps as a Go type, or "".
func policyNamed(key string, names []string) string {
	key = strings.TrimSuffix(strings.TrimPrefix(fold(key), "keel."), ".policy")
	for _, name := range names {
		if fold(name) == key {
			return name
		}
	}
	return ""
}

// options fills in f from e. trial returns a stand-in to check them on, since the
// policy itself must reach the registry untouched.
func (l *loader) options(f *form, e entry, trial func(keel.Policy) keel.Policy) keel.Policy {
	before := l.reports
	if err := f.fill("", e.value); err != nil {
		l.report(e.line, "%s %v", f.title, err)
	}
	if f.finish != nil && l.reports == before {
		if err := f.finish(); err != nil {
			l.report(e.line, "%s %v", f.title, err)
		}
	}
	f.check(e, trial(f.options), l.reports > before)
	return f.options
}

func (l *loader) preset(name string, e entry) keel.Chain {
	p := presets()[name]
	chain := p.chain()
	if !isNull(e.value) && e.value.Kind != yaml.MappingNode {
		l.report(e.line, "%s must stand alone, or be a mapping with keys from %s", name, strings.Join(p.parts, ", "))
		return chain
	}
	for _, override := range entries(l, e.value, func(key string) string { return cmp.Or(policyNamed(key, p.parts), key) }) {
		part := policyNamed(override.key, p.parts)
		if part == "" {
			l.report(override.line, "unknown key %s in %s; %s", quote(override.key), name, suggest(override.key, p.parts))
			continue
		}
		f := catalog()[part](l, name+"."+part)
		f.tuning = true
		chain = chain.Tune(l.options(f, override, func(changes keel.Policy) keel.Policy { return p.chain().Tune(changes) }))
	}
	return chain
}

func (l *loader) fromCode(e entry) keel.Policy {
	name, err := scalar(e.value, parseText)
	policy, found := l.Policies[name]
	switch {
	case err != nil:
		l.report(e.line, "use needs the name of one of the program's policies")
	case len(l.Policies) == 0:
		l.report(e.line, "use names %s, but the program gives no File.Policies", quote(name))
	case !found:
		l.report(e.line, "use names %s, which is not in File.Policies; %s", quote(name), suggest(name, slices.Collect(maps.Keys(l.Policies))))
	case settings.IsNil(policy):
		l.report(e.line, "use names %s, which is nil in File.Policies", quote(name))
	}
	return policy
}

// unusedBase is what a policy wraps while its settings are checked.
type unusedBase struct{}

func (unusedBase) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.ErrUnsupported }
