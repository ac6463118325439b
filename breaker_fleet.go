package keel

import (
	"context"
	"sync"
	"time"

	"github.com/keel/keel/internal/circuit"
	"github.com/keel/keel/internal/mono"
)

const (
	// watchFor is how long an idle member goes on listening while an isolation stands
	// or an order is undelivered, so that it can restore them to the Store.
	watchFor = time.Hour

	// regroupFor is how long members get to vote again after the Store is wiped.
	regroupFor = 2 * time.Second

	// epochLife is well within the time for which a Store keeps its epoch.
	epochLife = 30 * time.Second
)

// A breakerFleet is what a Breaker keeps for its exchanges with a Store.
type breakerFleet struct {
	membership
	pulse

	turn           sync.Mutex // held for each round trip, and guards the rest
	version, epoch string
	triedAt        mono.Instant
	heardAt        mono.Instant
	wipedAt        mono.Instant
	gap            bool // it has been idle since it last heard from the Store
}

// stayInTouch notes that the breaker is in use.
func (t *breakerTransport) stayInTouch(all *circuits) {
	if t.shared {
		all.fleet.use(t)
	}
}

// deliver sends the orders that the Store lacks, and returns once it has them or has failed.
func (t *breakerTransport) deliver() {
	all := t.circuits.Get()
	defer t.stayInTouch(all)
	for began := mono.Now(); t.shared && mono.Now().Sub(began) < storeTimeout; {
		if owes, _ := all.Duties(); !owes || !t.trade(all) {
			return
		}
	}
}

func (t *breakerTransport) exchange() (linger time.Duration) {
	all := t.circuits.Get()
	if heir := all.heir.Load(); heir != nil {
		t = heir
	}
	if !t.shared {
		return 0
	}
	t.trade(all)
	if owes, isolates := all.Duties(); owes || isolates {
		return watchFor
	}
	return idleAfter
}

// trade makes one exchange, runs the hooks for what it changed, and reports whether it worked.
func (t *breakerTransport) trade(all *circuits) bool {
	changed, wiped, err := t.roundTripToStore(all)
	all.fleet.report(&t.events, err, wiped)
	for _, entry := range changed {
		t.runHooks(nil, entry)
	}
	return err == nil
}

func (t *breakerTransport) roundTripToStore(all *circuits) (changed []*circuit.Entry, wiped bool, err error) {
	f := &all.fleet
	f.turn.Lock()
	defer f.turn.Unlock()
	own := all.Report(mostNews)
	report := CircuitReport{
		Policy: t.settings.Name, Member: f.id(), Version: f.version,
		Votes: own.Votes, Orders: map[string]CircuitOrder{},
	}
	for id, order := range own.Orders {
		report.Orders[id] = CircuitOrder(order)
	}

	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	now := mono.Now()
	f.gap, f.triedAt = f.gap || now.Sub(f.triedAt) > idleAfter, now
	view, err := t.settings.Store.ExchangeCircuits(ctx, report)
	if err != nil {
		return nil, false, err
	}

	news := newsOf(view, now, f.gap)
	if wiped = view.Epoch != f.epoch && now.Sub(f.heardAt) < epochLife; wiped {
		f.wipedAt = now
	}
	news.Partial = now.Sub(f.wipedAt) < regroupFor
	if view.Version == f.version {
		all.Counted(own)
	}
	f.version, f.epoch, f.heardAt, f.gap = view.Version, view.Epoch, now, false
	return all.Hear(&t.rules, news), wiped, nil
}

func newsOf(view CircuitView, askedAt mono.Instant, gap bool) *circuit.News {
	news := &circuit.News{AskedAt: askedAt, Now: view.Now, Gap: gap, Outages: map[string]circuit.Outage{}}
	for id, outage := range view.Outages {
		news.Outages[id] = circuit.Outage{Began: outage.Began, Ends: askedAt.Add(outage.Ends.Sub(view.Now))}
	}
	if view.Orders != nil {
		news.Orders = map[string]circuit.Order{}
		for id, order := range view.Orders {
			news.Orders[id] = circuit.Order(order)
		}
	}
	return news
}
