// Package route matches requests to the patterns of a registry.
package route

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/keel/keel/internal/table"
)

// A Pattern is a route's name, parsed. Names that match the same requests give
// equal Patterns.
type Pattern struct {
	host     string // lower case; after the "*" of a wildcard, so empty for "*" itself
	port     uint16 // zero for any
	wildcard bool
}

// Parse reads "host", "*.suffix" or "*", each with an optional ":port". A plain
// name reads as a host.
func Parse(name string) (Pattern, error) {
	if name == "" || strings.TrimFunc(name, unicode.IsSpace) != name {
		return Pattern{}, errors.New("is empty, or starts or ends with a space")
	}
	if host, _, slash := strings.Cut(name, "/"); slash && strings.ContainsAny(host, ".:") {
		return Pattern{}, errors.New("is a URL; give only its host, or host:port")
	}

	p := Pattern{host: name}
	if name[0] == '[' && name[len(name)-1] == ']' {
		p.host = name[1 : len(name)-1]
	}
	if host, port, err := net.SplitHostPort(name); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 || host == "" {
			return Pattern{}, errors.New("must have a host before its colon, and a port from 1 to 65535 after it")
		}
		p.host, p.port = host, uint16(n)
	}
	if strings.ContainsAny(p.host, "[]") || strings.Contains(p.host, ":") && !isIP(p.host) {
		return Pattern{}, errors.New("has a colon or a bracket, but is neither host:port nor an IPv6 address")
	}
	p.host, p.wildcard = strings.CutPrefix(strings.TrimSuffix(strings.ToLower(p.host), "."), "*")
	if strings.Contains(p.host, "*") || p.wildcard && p.host != "" && p.host[0] != '.' {
		return Pattern{}, errors.New(`may have a "*" only alone, or as "*.suffix"`)
	}
	return p, nil
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// A Matcher finds the most specific of its patterns for a URL: an exact host, then
// the longest suffix, then "*", and for each a port before none. The zero Matcher is empty.
type Matcher[T any] struct {
	hosts, suffixes map[string]*ports[T]
	any             *ports[T]
	longestSuffix   int
}

type ports[T any] struct {
	exact map[uint16]*T
	any   *T
}

// Add makes p lead to value.
func (m *Matcher[T]) Add(p Pattern, value *T) {
	if m.hosts == nil {
		m.hosts, m.suffixes, m.any = map[string]*ports[T]{}, map[string]*ports[T]{}, new(ports[T])
	}
	node, nodes := m.any, m.hosts
	if p.wildcard {
		nodes, m.longestSuffix = m.suffixes, max(m.longestSuffix, len(p.host))
	}
	if !p.wildcard || p.host != "" {
		if node = nodes[p.host]; node == nil {
			node = new(ports[T])
			nodes[p.host] = node
		}
	}

	if p.port == 0 {
		node.any = value
		return
	}
	if node.exact == nil {
		node.exact = map[uint16]*T{}
	}
	node.exact[p.port] = value
}

// Match returns the value for u, or nil.
func (m *Matcher[T]) Match(u *url.URL) *T {
	host, port, ok := table.Origin(u).HostPort()
	if !ok && u != nil {
		n, _ := strconv.ParseUint(u.Port(), 10, 16)
		host, port = strings.ToLower(u.Hostname()), uint16(n)
	}
	host = strings.TrimSuffix(host, ".")

	if value := m.hosts[host].at(port); value != nil {
		return value
	}
	// A redirect can name a host of any length, which must not be hashed at each dot.
	host = host[max(0, len(host)-m.longestSuffix-1):]
	for host != "" {
		dot := strings.IndexByte(host[1:], '.')
		if dot < 0 {
			break
		}
		host = host[1+dot:]
		if value := m.suffixes[host].at(port); value != nil {
			return value
		}
	}
	return m.any.at(port)
}

func (p *ports[T]) at(port uint16) *T {
	if p == nil {
		return nil
	}
	if p.exact != nil {
		if value := p.exact[port]; value != nil {
			return value
		}
	}
	return p.any
}
