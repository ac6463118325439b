// Package cache is a private HTTP cache, by RFC 9111 and RFC 5861, that is safe
// in a client which serves many users.
//
// Entries are kept apart by credentials, concurrent misses share one fetch, and
// memory is bounded. For APIs that send no caching headers there are fixed
// lifetimes, and a stale answer can stand in during an outage.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
)

const (
	defaultMaxBytes      = 64 << 20
	defaultMaxEntryBytes = 4 << 20
)

// A Policy answers GET and HEAD requests from stored responses. The pointer owns
// the entries: one *Policy in two chains is one cache.
//
// Put it below whatever adds credentials. It cannot tell callers apart by
// credentials that are added further down, and stops caching for an origin
// once it sees that happen.
type Policy struct {
	// Name tells this cache from others in events, in reloads and in a Store. It may be empty.
	Name string

	// MaxBytes bounds the memory that entries take, with their keys, headers and
	// bookkeeping. The least recently used go first. Zero means 64 MiB.
	MaxBytes int64

	// MaxEntryBytes is the size of the largest response to store, headers and
	// body. Larger ones stream through. Zero means 4 MiB, or MaxBytes if less.
	MaxEntryBytes int64

	// TTL keeps each successful response fresh for this long, in place of what its
	// headers say. Only no-store overrules it. Zero follows the headers.
	TTL time.Duration

	// Until is like TTL, but returns when a response that arrives now expires.
	// With both set, the earlier counts. Nil follows TTL or the headers.
	Until func(now time.Time) time.Time

	// StaleIfError is how long after its expiry a successful response may stand in
	// for any error or a transient status, unless it is marked must-revalidate or
	// no-cache. Zero leaves that to the stale-if-error directive.
	StaleIfError time.Duration

	// CredentialHeaders names request headers that tell users apart, beyond those
	// that are known by the look of their name. Nil adds none.
	CredentialHeaders []string

	// Store shares entries between processes. While it fails, calls are served
	// from this process's memory. Nil shares nothing.
	Store Store

	state state.Cell[memory]
}

// Wrap implements keel.Policy.
func (p *Policy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("cache.Policy", next)
	if check.That(p != nil, "", "is nil"); p == nil {
		return nil, check.Err()
	}
	frozen := p.effective()
	check.That(p.MaxBytes >= 0, "MaxBytes", fmt.Sprintf("is %d, but cannot be negative", p.MaxBytes))
	check.That(p.MaxEntryBytes >= 0, "MaxEntryBytes", fmt.Sprintf("is %d, but cannot be negative", p.MaxEntryBytes))
	check.That(p.MaxBytes < 0 || p.MaxEntryBytes <= frozen.MaxBytes, "MaxEntryBytes",
		fmt.Sprintf("is %d, but cannot be more than MaxBytes, which is %d", p.MaxEntryBytes, frozen.MaxBytes))
	check.Duration("TTL", p.TTL)
	check.Duration("StaleIfError", p.StaleIfError)
	for i, name := range p.CredentialHeaders {
		// The text is not quoted: it may be a whole header, secret and all.
		check.That(isToken(name), "CredentialHeaders", fmt.Sprintf("has an item, number %d, that is not a header's name", i+1))
	}
	check.That(p.Store == nil || !settings.IsNil(p.Store), "Store", "holds a nil pointer")
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &transport{
		Layer:     call.Over(next),
		policy:    frozen,
		state:     &p.state,
		events:    keel.NewReporter(next, "cache", p.Name),
		partition: partitionOf(frozen.Name, frozen.CredentialHeaders),
		personal:  newSet[origin](),
	}, nil
}

// String returns the effective settings.
func (p *Policy) String() string { return settings.Describe("cache.Policy", p.effective()) }

func (p *Policy) effective() *Policy {
	e := settings.Copy(p)
	e.MaxBytes = cmp.Or(e.MaxBytes, defaultMaxBytes)
	e.MaxEntryBytes = cmp.Or(e.MaxEntryBytes, min(defaultMaxEntryBytes, e.MaxBytes))
	e.CredentialHeaders = slices.Clone(e.CredentialHeaders)
	return e
}

// Invalidate drops what is stored for each of urls, for all credentials and
// variants, here and in the Store. Fetches in progress for them are not stored.
//
// If the Store fails, Invalidate says so. The entries are then gone for this
// process, which drops them from the Store when it next reaches it.
func (p *Policy) Invalidate(ctx context.Context, urls ...string) error {
	resources := make([]digest, len(urls))
	for i, text := range urls {
		u, err := url.Parse(text)
		if err != nil || u.Scheme == "" || u.Host == "" {
			return fmt.Errorf("keel: cache: URL %d to invalidate %w", i+1, errNotAbsolute)
		}
		resources[i] = resourceOf(u)
	}
	if err := p.state.Get().invalidate(ctx, p.Store, resources); err != nil {
		return fmt.Errorf("keel: cache: invalidating in the Store: %w", err)
	}
	return nil
}

var errNotAbsolute = errors.New("is not a valid absolute URL")

// isToken reports whether s can be the name of a header.
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
