package config

import (
	"slices"

	"go.yaml.in/yaml/v4"
)

// Aliases may add this much to a file, with each node counted as its text and a
// little more. That is enough for 10,000 routes to share a long chain.
const maxAliasBytes, bytesPerNode = 16 << 20, 16

// aliases measures a document as it would be with its aliases written out.
type aliases struct {
	sizes map[*yaml.Node]int  // of the anchored nodes that have ended
	used  map[*yaml.Node]bool // anchored nodes that an alias names
	added int
}

func (l *loader) bounded(root *yaml.Node) *yaml.Node {
	l.aliases = aliases{sizes: map[*yaml.Node]int{}, used: map[*yaml.Node]bool{}}
	if _, culprit := l.aliases.measure(root); culprit != nil {
		l.report(culprit.Line, "this alias refers to itself, or the aliases up to here expand to more than 16 MiB")
		return nil
	}
	return root
}

// measure visits each node once. It stops at the first alias that goes too far.
func (a *aliases) measure(n *yaml.Node) (size int, culprit *yaml.Node) {
	if n.Kind == yaml.AliasNode {
		size, ended := a.sizes[n.Alias]
		if a.added += size; !ended || a.added > maxAliasBytes {
			return 0, n
		}
		a.used[n.Alias] = true
		return size, nil
	}
	size = bytesPerNode + len(n.Value)
	for _, child := range n.Content {
		more, culprit := a.measure(child)
		if culprit != nil {
			return 0, culprit
		}
		size += more
	}
	if n.Anchor != "" {
		a.sizes[n] = size
	}
	return size, nil
}

// drawnOn reports whether an alias names n or a part of it.
func (a *aliases) drawnOn(n *yaml.Node) bool {
	return a.used[n] || slices.ContainsFunc(n.Content, a.drawnOn)
}

// resolve returns the node that n stands for.
func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// items returns a list's items, with those of inner lists in their place, so that
// an alias can add several. Anything else is a list of one.
func items(n *yaml.Node) []*yaml.Node { return appendItems(nil, n) }

func appendItems(all []*yaml.Node, n *yaml.Node) []*yaml.Node {
	if n = resolve(n); n.Kind != yaml.SequenceNode {
		return append(all, n)
	}
	for _, item := range n.Content {
		all = appendItems(all, item)
	}
	return all
}

// An entry is a key of a mapping, with its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node // never an alias
}

// entries returns a mapping's own entries, and then those that "<<" merges in and
// it does not override. Keys are the same if identity says so.
func entries[ID comparable](l *loader, mapping *yaml.Node, identity func(key string) ID) []entry {
	var all []entry
	taken := map[ID]bool{}
	var add func(*yaml.Node)
	add = func(mapping *yaml.Node) {
		var merged []*yaml.Node
		lines := map[ID]int{}
		for i := 0; i+1 < len(mapping.Content); i += 2 {
			key := resolve(mapping.Content[i])
			e, id := entry{key.Value, mapping.Content[i].Line, resolve(mapping.Content[i+1])}, identity(key.Value)
			switch {
			case key.Kind != yaml.ScalarNode:
				l.report(e.line, "a key must be a name; put one that starts with a bracket in quotes")
			case key.ShortTag() == "!!merge":
				merged = appendItems(merged, e.value)
			case lines[id] != 0:
				l.report(e.line, "duplicate key %s: it repeats the one on line %d", quote(e.key), lines[id])
			case taken[id]:
				lines[id] = e.line
			default:
				all, lines[id], taken[id] = append(all, e), e.line, true
			}
		}
		for _, source := range merged {
			if source.Kind != yaml.MappingNode {
				l.report(source.Line, `"<<" can merge in only a mapping of keys to values`)
			} else {
				add(source)
			}
		}
	}
	add(mapping)
	return all
}
