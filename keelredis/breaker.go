package keelredis

import (
	"cmp"
	"context"
	"strings"

	"github.com/keel/keel"
)

// ExchangeCircuits implements keel.BreakerStore.
func (s *Store) ExchangeCircuits(ctx context.Context, report keel.CircuitReport) (keel.CircuitView, error) {
	args := []any{report.Member, report.Version, len(report.Orders)}
	for key, order := range report.Orders {
		args = append(args, key, order.Isolate, order.At.UnixMicro())
	}
	for key, left := range report.Votes {
		args = append(args, key, left.Microseconds())
	}
	s.link.recheck() // an operator may be about to exit
	r, err := s.run(ctx, run{
		script: s.scripts.circuits, patience: backgroundPatience,
		slot: s.slotFor("breaker", report.Policy), keys: []string{"orders", "votes"}, args: args,
	})
	if err != nil {
		return keel.CircuitView{}, err
	}

	view := keel.CircuitView{Now: r.time(), Epoch: r.text(), Version: r.text(), Outages: map[string]keel.Outage{}}
	outages := reply{words: strings.Fields(r.text())}
	for outages.more() {
		key := outages.text()
		view.Outages[key] = keel.Outage{Began: outages.time(), Ends: outages.time()}
	}
	if view.Version != report.Version || len(report.Orders) > 0 {
		view.Orders = map[string]keel.CircuitOrder{}
		for r.more() {
			key := r.text()
			view.Orders[key] = keel.CircuitOrder{Isolate: r.flag(), At: r.time()}
		}
	}
	return view, cmp.Or(r.err, outages.err)
}
