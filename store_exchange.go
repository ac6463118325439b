package keel

import (
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	// News takes one exchange to reach the Store and one to leave it.
	exchangeEvery = 250 * time.Millisecond

	// idleAfter is how long exchanges go on after the last call.
	idleAfter = 5 * time.Second

	// storeTimeout bounds a Store that does not bound itself.
	storeTimeout = time.Second

	// mostNews bounds each list in an exchange. The rest goes with the next.
	mostNews = 256
)

// An exchanger trades a policy's news with its Store.
type exchanger interface {
	// exchange returns for how long after the last call it is to be repeated.
	exchange() (linger time.Duration)
}

// A pulse repeats an exchange while a policy is in use. Between exchanges there is
// only a timer, and once the policy is idle there is nothing.
type pulse struct {
	noted atomic.Bool // use has been noted since the last exchange

	mu       sync.Mutex
	lastUsed mono.Instant
	timer    *time.Timer   // nil while idle
	first    chan struct{} // closed, and then nil, after the first exchange since idle
	hurried  bool
}

// use keeps the exchanges going. If there has been none since the policy was idle,
// it returns a channel that is closed when there has.
func (p *pulse) use(e exchanger) <-chan struct{} {
	if p.noted.Load() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastUsed = mono.Now()
	if p.timer == nil {
		p.first = make(chan struct{})
		p.timer = time.AfterFunc(0, func() { p.rest(e.exchange()) })
	}
	p.noted.Store(p.first == nil)
	return p.first
}

// hurry is use, and brings the next exchange forward.
func (p *pulse) hurry(e exchanger) {
	p.use(e)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil && p.timer.Stop() {
		p.timer.Reset(0)
	} else {
		p.hurried = true
	}
}

// rest follows each exchange.
func (p *pulse) rest(linger time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.first != nil {
		close(p.first)
		p.first = nil
	}
	switch used := p.noted.Swap(false); {
	case p.hurried:
		p.hurried = false
		p.timer.Reset(0)
	case used || mono.Now().Sub(p.lastUsed) < linger:
		p.timer.Reset(exchangeEvery)
	default:
		p.timer = nil
	}
}

// A membership is one policy's place in a fleet.
type membership struct {
	once sync.Once
	name string
	away atomic.Bool // the Store failed last time
}

func (m *membership) id() string {
	m.once.Do(func() { m.name = rand.Text()[:16] })
	return m.name
}

// report tells of a change in how the Store is doing, given its latest answer.
func (m *membership) report(events *Reporter, err error, wiped bool) {
	switch changed := m.away.Swap(err != nil) != (err != nil); {
	case changed && err != nil:
		events.Report(nil, Event{Kind: StoreFailed, Reason: "unavailable", Level: slog.LevelWarn, Err: err})
	case changed:
		events.Report(nil, Event{Kind: StoreRecovered, Level: slog.LevelInfo})
	}
	if wiped {
		events.Report(nil, Event{Kind: StoreFailed, Reason: "wiped", Level: slog.LevelWarn})
	}
}
