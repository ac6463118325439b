package circuit

import (
	"maps"
	"slices"
	"time"

	"github.com/keel/keel/internal/mono"
)

// all is the ID of an order for every circuit.
const all = ""

// resetLife is how long a fleet remembers a reset, to overrule a member who brings
// back the isolation that it ended.
const resetLife = 24 * time.Hour

// An Order isolates or resets a circuit.
type Order struct {
	Isolate bool
	At      time.Time // by the fleet's clock; zero until that has been read
}

type order struct {
	Order
	given mono.Instant
	owed  bool // the fleet's store lacks it
}

func (o *order) dated() bool { return !o.At.IsZero() }

// A book holds the latest order for each ID. Those for single circuits are all
// later than the one for all.
type book struct {
	orders   map[string]*order
	lastOwn  time.Time // the latest date put on an order given here
	lastSeen time.Time // the latest date on any order heard
}

// governing returns the order that applies to a circuit, or nil.
func (b *book) governing(id string) *order {
	if o := b.orders[id]; o != nil {
		return o
	}
	return b.orders[all]
}

func (b *book) give(id string, isolate bool) {
	if id == all || b.orders == nil {
		b.orders = map[string]*order{}
	}
	b.orders[id] = &order{Isolate: isolate, given: mono.Now(), owed: true}
}

func (b *book) allIsolated() bool { return b.orders[all] != nil && b.orders[all].Isolate }

// owed returns up to n orders that are ready to be sent.
func (b *book) owed(n int) map[string]Order {
	owed := map[string]Order{}
	for id, o := range b.orders {
		if o.owed && o.dated() && len(owed) < n {
			owed[id] = o.Order
		}
	}
	return owed
}

// date puts the fleet's time on the orders given before it was asked for. An order
// has its date before it is sent, so one that arrives late or twice does no harm.
func (b *book) date(news *News) {
	for _, heard := range news.Orders {
		b.lastSeen = later(b.lastSeen, heard.At)
	}
	floor := b.lastOwn
	if b.lastSeen.After(news.Now) { // the clock was set back
		floor = later(floor, b.lastSeen)
	}
	// The order for all comes first, however close the others follow.
	for _, id := range slices.Sorted(maps.Keys(b.orders)) {
		if o := b.orders[id]; !o.dated() && o.given <= news.AskedAt {
			o.At = later(news.Now.Add(o.given.Sub(news.AskedAt)).Truncate(time.Microsecond), floor.Add(time.Microsecond))
			b.lastOwn = later(b.lastOwn, o.At)
			if id == all {
				floor = o.At
			}
		}
	}
}

// merge takes in all the store's orders. For each ID the later order wins, and what
// the store has lost is owed to it again.
func (b *book) merge(news *News) {
	maps.DeleteFunc(b.orders, func(id string, mine *order) bool {
		if !mine.dated() {
			return false
		}
		heard := news.Orders[id]
		if !heard.At.Before(mine.At) {
			mine.owed = false
			return heard.At.After(mine.At) || heard.Isolate != mine.Isolate
		}
		if mine.Isolate && news.Gap && !mine.owed { // it may have been reset, unheard
			return true
		}
		mine.owed = true
		return !mine.Isolate && !b.allIsolated() && news.Now.Sub(mine.At) >= resetLife
	})

	if b.orders == nil {
		b.orders = map[string]*order{}
	}
	for id, heard := range news.Orders {
		if b.orders[id] == nil {
			b.orders[id] = &order{Order: heard, given: news.AskedAt.Add(heard.At.Sub(news.Now))}
		}
	}
	if general := b.orders[all]; general != nil {
		maps.DeleteFunc(b.orders, func(id string, o *order) bool {
			return id != all && o.dated() && (!general.dated() || !o.At.After(general.At))
		})
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
