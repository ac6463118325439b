package circuit

import (
	"maps"
	"time"

	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/table"
)

const (
	// voteGrace is how long a vote outlasts the time for a probe. A member that has
	// stopped calling knows nothing more of the host.
	voteGrace = 5 * time.Second

	// repeatEvery is how often a vote is sent again, since a store keeps only a few.
	repeatEvery = time.Second
)

// An Outage is a time in which two or more members hold a host to be down.
type Outage struct {
	Began time.Time // tells one from the next
	Ends  mono.Instant
}

// News is what a fleet's store answered.
type News struct {
	AskedAt mono.Instant
	Now     time.Time         // by the fleet's clock
	Outages map[string]Outage // never nil
	Partial bool              // Outages may lack some that go on
	Orders  map[string]Order  // all of them, or nil if they have not changed
	Gap     bool              // the member has not been listening, and may have missed orders
}

// A ballot is what the store was last told of a circuit's vote.
type ballot struct{ until, sentAt mono.Instant }

// A Report is what a member has to tell its fleet.
type Report struct {
	Votes  map[string]time.Duration // zero withdraws one
	Orders map[string]Order

	ballots map[*Entry]ballot
}

// Watch notes that a circuit has changed, and so may have a vote to cast or withdraw.
func (s *Set) Watch(e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ballots == nil {
		s.ballots = map[*Entry]ballot{}
	}
	if _, watched := s.ballots[e]; !watched && len(s.ballots) < table.Capacity {
		s.ballots[e] = ballot{}
	}
}

// Report returns up to n votes and n orders that the store needs.
func (s *Set) Report(n int) Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := mono.Now()
	report := Report{Votes: map[string]time.Duration{}, Orders: s.book.owed(n), ballots: map[*Entry]ballot{}}
	for _, repeats := range [...]bool{false, true} { // changes go first
		for e, sent := range s.ballots {
			switch until := e.Value.vote(); {
			case until <= now && sent.until <= now:
				delete(s.ballots, e)
			case len(report.Votes) < n && (until != sent.until || repeats && now.Sub(sent.sentAt) >= repeatEvery):
				report.Votes[table.FleetID(e.Name)] = max(0, until.Sub(now))
				report.ballots[e] = ballot{until, now}
			}
		}
	}
	return report
}

// Counted notes that the store has taken a report's votes.
func (s *Set) Counted(report Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.ballots, report.ballots)
}

// Hear takes in news, and returns the circuits that may have changed.
func (s *Set) Hear(r *Rules, news *News) []*Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.governed.Store(true)
	s.book.date(news)
	changed := news.Orders != nil
	if changed {
		s.book.merge(news)
	}
	for id, old := range s.outages {
		if _, heard := news.Outages[id]; news.Partial && !heard {
			news.Outages[id] = old
		}
	}
	changed = changed || !maps.EqualFunc(s.outages, news.Outages, func(old, fresh Outage) bool {
		return old.Began.Equal(fresh.Began) && old.Ends > news.AskedAt
	})
	s.outages = news.Outages
	if !changed {
		return nil
	}
	return s.alignAll(r)
}

// Duties reports whether the store lacks an order, and whether an isolation stands.
func (s *Set) Duties() (owes, isolates bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.book.orders {
		owes, isolates = owes || o.owed, isolates || o.Isolate
	}
	return owes, isolates
}

// vote returns until when the circuit's own failures say that its host is down.
func (c *Circuit) vote() mono.Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	rec := c.recovery
	switch {
	case rec == nil || rec.borrowed:
		return 0
	case len(rec.probes) > 0:
		return rec.probes[len(rec.probes)-1].expires.Add(voteGrace)
	}
	return rec.reopens.Add(voteGrace)
}

// borrowOutage opens a closed circuit on the word of other members.
func (c *Circuit) borrowOutage(r *Rules) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == Closed {
		c.open(r, "fleet", "two or more other members of the fleet opened theirs (Breaker.Store)")
		c.recovery.borrowed = true
	}
}

// endOutage closes a circuit that has seen no failure itself. One that has is probed now.
func (c *Circuit) endOutage(r *Rules) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch rec := c.recovery; {
	case rec == nil:
	case rec.borrowed && !rec.confirmed:
		c.become(Closed, "fleet")
	case rec.state() == Open:
		rec.startBreak(&Rules{Probes: r.Probes})
		rec.wake()
	}
}
