package table

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// A Key names an origin, or whatever a user's KeyFunc chose. Making one for an
// http or https URL whose host is in lower case allocates nothing.
type Key struct {
	name   string // the host, or the whole key
	port   uint16
	scheme scheme
}

type scheme uint16

const (
	custom scheme = iota
	plain
	secure
)

// longestName is above the longest host name. Longer keys are digested, so that
// a bound on entries is a bound on memory.
const longestName = 255

// Named returns the Key for any string.
func Named(name string) Key {
	if len(name) > longestName {
		name = fmt.Sprintf("%s…%x", strings.ToValidUTF8(name[:64], ""), sha256.Sum256([]byte(name)))
	}
	return Key{name: name}
}

// Origin returns the Key for u's scheme, lower-case host and effective port.
func Origin(u *url.URL) Key {
	if u == nil {
		return Key{}
	}
	var key Key
	switch u.Scheme {
	case "https":
		key.scheme, key.port = secure, 443
	case "http":
		key.scheme, key.port = plain, 80
	}
	host, port, ok := splitHostPort(u.Host)
	if key.scheme == custom || !ok || len(host) > longestName {
		return Named(strings.ToLower(u.Scheme + "://" + u.Host))
	}
	if port != 0 {
		key.port = port
	}
	key.name = host
	return key
}

// splitHostPort returns a lower-case host with no brackets, and port 0 for none.
func splitHostPort(hostPort string) (host string, port uint16, ok bool) {
	colon, lower := -1, true
	for i := range len(hostPort) {
		switch c := hostPort[i]; {
		case c >= 'a' && c <= 'z':
		case c == ':':
			colon = i
		case c == ']':
			colon = -1
		case c >= 'A' && c <= 'Z', c >= 0x80:
			lower = false
		}
	}
	host = hostPort
	if colon >= 0 {
		host = hostPort[:colon]
		if digits := hostPort[colon+1:]; digits != "" {
			n, err := strconv.ParseUint(digits, 10, 16)
			if err != nil || n == 0 {
				return "", 0, false
			}
			port = uint16(n)
		}
	}
	if len(host) > 1 && host[0] == '[' && host[len(host)-1] == ']' {
		host = host[1 : len(host)-1]
	}
	if !lower {
		host = strings.ToLower(host)
	}
	return host, port, true
}

// HostPort returns an origin's parts, and ok false for any other key.
func (k Key) HostPort() (host string, port uint16, ok bool) {
	return k.name, k.port, k.scheme != custom
}

// String returns an origin as "https://host:443", and any other key as it is.
func (k Key) String() string {
	if k.scheme == custom {
		return k.name
	}
	text := append(make([]byte, 0, 128), "http"...)
	if k.scheme == secure {
		text = append(text, 's')
	}
	if text = append(text, "://"...); strings.IndexByte(k.name, ':') >= 0 {
		text = append(append(append(text, '['), k.name...), ']')
	} else {
		text = append(text, k.name...)
	}
	return string(strconv.AppendUint(append(text, ':'), uint64(k.port), 10))
}

// FleetID returns what a key's String is known by in a shared store: a digest,
// since a key may be a credential. It is part of the stored format.
func FleetID(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}
