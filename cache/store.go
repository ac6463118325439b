package cache

import (
	"context"
	"encoding/hex"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/keel/keel/internal/call"
)

// A Store holds entries for several processes. It must be safe for concurrent use.
//
// An entry has two names, both strings of hex digits: its resource stands for a
// URL, and its variant for the credentials and headers that it was fetched with.
// Values are opaque, and encrypted.
//
// Calls wait for these methods, so a Store that is in trouble should fail at once.
// Their contexts end after a second at the latest. An error fails no call.
type Store interface {
	// GetEntry returns the value that was last set, or nil and no error if there
	// is none. The caller does not change it.
	GetEntry(ctx context.Context, resource, variant string) ([]byte, error)

	// SetEntry stores an entry in place of any with the same two names.
	SetEntry(ctx context.Context, entry Entry) error

	// DropEntries removes every variant of each of resources.
	DropEntries(ctx context.Context, resources ...string) error
}

// An Entry is what a Store is given to keep.
type Entry struct {
	Resource, Variant string
	Value             []byte // never empty; the Store may keep it

	// TTL is how long to keep it: from a second to 30 days.
	TTL time.Duration

	// Elapsed is how long ago its request was sent, and is less than MaxElapsed.
	// If Resource was dropped within that time, the response may predate the
	// change, and the Store should ignore the entry.
	Elapsed time.Duration
}

// MaxElapsed is how long a Store needs to remember that it dropped a resource.
// A response that took longer to fetch is not given to it.
const MaxElapsed = time.Minute

const (
	storeTimeout = time.Second
	longestTTL   = 30 * 24 * time.Hour
	maxArrears   = 4096
)

// storeContext leaves a call at least half its time, should the Store hang.
func storeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := storeTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	return context.WithTimeout(call.ForHook(ctx), timeout)
}

func (d digest) String() string { return hex.EncodeToString(d[:]) }

// load returns what is kept under k. A Store that answers has the last word, since
// another process may have dropped the entry. Memory keeps a copy for when it fails.
func (t *transport) load(req *http.Request, k key, offline bool) sighting {
	m := t.state.Get()
	seen := m.get(k)
	if seen.offline = offline; offline || t.policy.Store == nil {
		return seen
	}

	ctx, cancel := storeContext(req.Context())
	defer cancel()
	seal := sealFor(req.URL, k)
	var value []byte
	err := m.arrears.settle(ctx, t.policy.Store)
	if err == nil {
		value, err = t.policy.Store.GetEntry(ctx, k.resource.String(), seal.variant())
	}
	if err != nil {
		if req.Context().Err() == nil {
			t.warn(req, StoreFailed, "get", 0, err)
		}
		seen.offline = true
		return seen
	}
	if seen.entry = seal.open(value); seen.entry != nil && m.arrears.doubts(k.resource, seen.entry) {
		seen.entry = nil
	}
	m.replace(seen, seen.entry, t.policy.MaxBytes)
	return seen
}

// save gives e to the Store, if there is one. A nil e blanks out the old entry.
func (x *fetch) save(e *entry) {
	if x.policy.Store == nil || x.seen.offline {
		return
	}
	seal := sealFor(x.asked.URL, x.seen.key)
	stored := Entry{Resource: x.seen.key.resource.String(), Variant: seal.variant(), Value: []byte{blank}, TTL: time.Second}
	if now := time.Now(); e != nil && between(e.requested, now) < MaxElapsed {
		stored.Value, stored.Elapsed = seal.close(e), between(e.requested, now)
		stored.TTL = min(max(x.policy.usefulFor(e, now), time.Second), longestTTL)
	}
	ctx, cancel := storeContext(context.WithoutCancel(x.flight))
	defer cancel()
	if err := x.policy.Store.SetEntry(ctx, stored); err != nil {
		x.warn(x.asked, StoreFailed, "set", 0, err)
	}
}

// invalidate drops resources from m, and from store unless that is nil.
func (m *memory) invalidate(ctx context.Context, store Store, resources []digest) error {
	m.drop(resources)
	if store == nil || len(resources) == 0 {
		return nil
	}
	ctx, cancel := storeContext(ctx)
	defer cancel()
	err := dropFrom(ctx, store, resources)
	if err != nil {
		m.arrears.add(resources)
	}
	m.drop(resources) // a lookup may have copied them back meanwhile
	return err
}

func dropFrom(ctx context.Context, store Store, resources []digest) error {
	names := make([]string, len(resources))
	for i, id := range resources {
		names[i] = id.String()
	}
	slices.Sort(names)
	return store.DropEntries(ctx, slices.Compact(names)...)
}

// arrears are the drops that a Store missed. Without them, entries that a write
// outdated during its outage would come back with it.
type arrears struct {
	mu       sync.Mutex
	owed     map[digest]uint64 // the value of count when each was added
	count    uint64
	settling bool
	overflow time.Time // when a drop last did not fit in owed
}

func (a *arrears) add(resources []digest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.owed == nil {
		a.owed = map[digest]uint64{}
	}
	a.count++
	for _, id := range resources {
		if _, known := a.owed[id]; known || len(a.owed) < maxArrears {
			a.owed[id] = a.count
		} else {
			a.overflow = time.Now()
		}
	}
}

// settle makes the drops that are owed, unless another call is doing so.
func (a *arrears) settle(ctx context.Context, store Store) error {
	a.mu.Lock()
	if len(a.owed) == 0 || a.settling {
		a.mu.Unlock()
		return nil
	}
	a.settling = true
	resources, count := slices.Collect(maps.Keys(a.owed)), a.count
	a.mu.Unlock()

	settled := false
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.settling = false; settled {
			maps.DeleteFunc(a.owed, func(_ digest, added uint64) bool { return added <= count })
		}
	}()
	err := dropFrom(ctx, store, resources)
	settled = err == nil
	return err
}

// doubts reports whether e, from the Store, may be one that it should have dropped.
func (a *arrears) doubts(id digest, e *entry) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, owed := a.owed[id]
	return owed || !a.overflow.IsZero() && !e.requested.After(a.overflow)
}
