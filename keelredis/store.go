// Package keelredis lets the processes of a fleet share one quota, one view of an
// outage and one cache, on Redis or Redis Cluster.
//
//	store := keelredis.New(redis.NewClient(&redis.Options{Addr: "redis:6379"}))
//	limit := &keel.RateLimit{Name: "payments", PerSecond: 100, Store: store}
//
// Redis never becomes the outage. Whatever the client's timeouts and retries, a
// call waits at most 50 ms for an answer that does not come. Later calls go by
// their process's own state without waiting, until Redis is back.
//
// docs/fleets.md describes the keys and their costs.
package keelredis

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/internal/settings"
)

// A Store is for the Store field of keel.RateLimit, keel.Breaker and cache.Policy.
// One can serve any number of them. It is safe for concurrent use, and needs no closing.
type Store struct {
	client  redis.UniversalClient
	prefix  string
	scripts scripts
	link    *link
}

var (
	_ keel.RateStore    = (*Store)(nil)
	_ keel.BreakerStore = (*Store)(nil)
	_ cache.Store       = (*Store)(nil)
)

// An Option changes a Store's settings.
type Option func(*Store)

// WithPrefix starts every key with prefix and a colon, in place of "keel". Fleets
// with different prefixes share nothing.
func WithPrefix(prefix string) Option {
	// A brace would take the place of a key's hash tag.
	return func(s *Store) { s.prefix = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D").Replace(prefix) }
}

// New returns a Store on client, which it does not use yet and never closes. For a
// nil client it returns nil, which a policy reports when its chain is built.
func New(client redis.UniversalClient, options ...Option) *Store {
	if settings.IsNil(client) {
		return nil
	}
	s := &Store{client: client, prefix: "keel", scripts: loadScripts()}
	s.link = newLink(s.probe)
	for _, option := range options {
		option(s)
	}
	return s
}

// String names the store in a chain's settings.
func (s *Store) String() string {
	if s == nil {
		return "nil"
	}
	return fmt.Sprintf("keelredis(%q)", s.prefix)
}

// A slot starts the keys that one script uses together. It ends in their hash tag.
type slot string

// slotFor digests names, so that no text of a user's reaches a key.
func (s *Store) slotFor(kind string, names ...string) slot {
	var text []byte
	for _, name := range names {
		text = fmt.Appendf(text, "%d:%s", len(name), name)
	}
	sum := sha256.Sum256(text)
	return slot(s.prefix + ":v1:" + kind + ":{" + hex.EncodeToString(sum[:16]) + "}")
}

func (s slot) keys(names ...string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = string(s) + ":" + name
	}
	return keys
}
