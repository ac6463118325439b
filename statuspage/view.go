package statuspage

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keel/keel"
)

// The page shows this much, worst first. The filter and the JSON reach the rest.
const maxHosts, maxRoutes = 100, 50

// A view is what the page shows.
type view struct {
	Query  string
	At     time.Time
	Hosts  []*host
	Routes []*route

	AllHosts, AllRoutes int
	Failing, Strained   int // hosts
}

// A host is all that one route holds for one key.
type host struct {
	Key, Route string
	Health     health
	states     []*keel.KeyStatus

	Circuit, Slots, Budget, Rate []reading // filled in only for those shown
}

type route struct {
	Name     string
	Health   health
	Hosts    int
	Policies []policy
	settings []string
}

type policy struct{ Type, Settings string }

func newView(statuses []keel.Status, query string) *view {
	v := &view{Query: query, At: time.Now().UTC()}
	for _, status := range statuses {
		v.add(status)
	}
	v.AllHosts, v.AllRoutes = len(v.Hosts), len(v.Routes)

	slices.SortFunc(v.Hosts, func(a, b *host) int {
		return cmp.Or(cmp.Compare(b.Health, a.Health), strings.Compare(a.Route, b.Route), strings.Compare(a.Key, b.Key))
	})
	slices.SortStableFunc(v.Routes, func(a, b *route) int { return cmp.Compare(b.Health, a.Health) })
	v.Hosts, v.Routes = v.Hosts[:min(v.AllHosts, maxHosts)], v.Routes[:min(v.AllRoutes, maxRoutes)]
	for _, h := range v.Hosts {
		h.describe()
	}
	for _, r := range v.Routes {
		r.describe()
	}
	return v
}

func (v *view) add(status keel.Status) {
	r := &route{Name: status.Route, settings: status.Policies}
	hosts := map[string]*host{}
	for i := range status.Keys {
		state := &status.Keys[i]
		h := hosts[state.Key]
		if h == nil {
			h = &host{Key: state.Key, Route: status.Route}
			hosts[state.Key] = h
		}
		h.states, h.Health = append(h.states, state), max(h.Health, healthOf(state))
	}
	for _, h := range hosts {
		v.Hosts, r.Health = append(v.Hosts, h), max(r.Health, h.Health)
		switch h.Health {
		case failing:
			v.Failing++
		case strained:
			v.Strained++
		}
	}
	r.Hosts = len(hosts)
	v.Routes = append(v.Routes, r)
}

// Healthy counts the hosts that are neither failing nor strained.
func (v *view) Healthy() int { return v.AllHosts - v.Failing - v.Strained }

func (r *route) describe() {
	for _, line := range r.settings {
		kind, settings, _ := strings.Cut(line, "{")
		r.Policies = append(r.Policies, policy{strings.TrimSuffix(kind, ".Policy"), strings.TrimSuffix(settings, "}")})
	}
}

// A health ranks hosts, and names their style on the page.
type health int

const (
	idle     health = iota
	busy            // has calls in flight
	strained        // calls wait, or a limit is near
	failing         // its circuit refuses calls
)

func (h health) String() string { return [...]string{"healthy", "healthy", "strained", "failing"}[h] }

func healthOf(s *keel.KeyStatus) health {
	switch {
	case s.Circuit != nil && s.Circuit.State != keel.Closed:
		return failing
	case s.Slots != nil && (s.Slots.Queued > 0 || s.Slots.Limit > 0 && s.Slots.InFlight >= s.Slots.Limit),
		s.Budget != nil && s.Budget.Balance < s.Budget.Max/4,
		s.Rate != nil && (s.Rate.Waiting > 0 || s.Rate.PausedFor > 0):
		return strained
	case s.Slots != nil && s.Slots.InFlight > 0:
		return busy
	}
	return idle
}

// A reading is one policy's state for a host, in words.
type reading struct {
	Health      health
	Text, Note  string
	Value, Full float64 // for a bar, unless Full is zero
}

func (h *host) describe() {
	for _, s := range h.states {
		r := reading{Health: healthOf(s)}
		switch {
		case s.Circuit != nil:
			r.Text, r.Note = s.Circuit.State.String(), s.Name
			h.Circuit = append(h.Circuit, r)
		case s.Slots != nil:
			r.Value, r.Full = float64(s.Slots.InFlight), float64(s.Slots.Limit)
			r.Text, r.Note = outOf(r.Value, r.Full), join(s.Name, counted(s.Slots.Queued, "queued"))
			h.Slots = append(h.Slots, r)
		case s.Budget != nil:
			r.Value, r.Full = s.Budget.Balance, s.Budget.Max
			r.Text, r.Note = outOf(r.Value, r.Full), cmp.Or(s.Name, s.Policy)
			h.Budget = append(h.Budget, r)
		case s.Rate != nil:
			r.Text, r.Note = rateText(s.Rate), join(s.Name, counted(s.Rate.Waiting, "waiting"))
			h.Rate = append(h.Rate, r)
		}
	}
}

func rateText(r *keel.RateStatus) string {
	if r.PausedFor > 0 {
		return "paused for " + r.PausedFor.Round(100*time.Millisecond).String()
	}
	var rate, left string
	if r.PerSecond > 0 {
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(r.PerSecond, 'g', 3, 64), 64)
		rate = strconv.FormatFloat(rounded, 'f', -1, 64) + "/s"
	}
	if r.Available >= 0 {
		left = strconv.Itoa(int(r.Available)) + " left"
	}
	return cmp.Or(join(rate, left), "no quota known")
}

func outOf(value, full float64) string {
	if full == 0 {
		return strconv.Itoa(int(value)) + ", no limit"
	}
	return strconv.Itoa(int(value)) + " of " + strconv.Itoa(int(full))
}

func counted(n int, what string) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n) + " " + what
}

func join(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + ", " + b
}
