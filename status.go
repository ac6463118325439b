package keel

import (
	"slices"
	"strings"
	"time"

	"github.com/keel/keel/internal/table"
)

// A Status is one route of a Registry at a moment.
type Status struct {
	Route    string      `json:"route"`
	Policies []string    `json:"policies"` // outermost first, with their effective settings
	Keys     []KeyStatus `json:"keys"`     // in the order of the policies, then by key
}

// A KeyStatus is what one policy holds for one key, normally a host. One of its
// pointers is set, according to the policy.
type KeyStatus struct {
	Policy string `json:"policy"` // as in Event
	Name   string `json:"name,omitempty"`
	Key    string `json:"key"`

	Circuit *CircuitStatus `json:"circuit,omitempty"`
	Slots   *SlotStatus    `json:"slots,omitempty"`
	Budget  *BudgetStatus  `json:"budget,omitempty"` // only for an origin that has drawn on it
	Rate    *RateStatus    `json:"rate,omitempty"`
}

// A CircuitStatus is a Breaker's state for one key.
type CircuitStatus struct {
	State State `json:"state"`
}

// A SlotStatus is a Bulkhead's state for one key.
type SlotStatus struct {
	InFlight int `json:"in_flight"`
	Queued   int `json:"queued"`
	Limit    int `json:"limit"` // zero while an adaptive bulkhead applies none
}

// A BudgetStatus is a Retry's or Hedge's Budget for one origin.
type BudgetStatus struct {
	Balance float64 `json:"balance"`
	Max     float64 `json:"max"`
}

// A RateStatus is a RateLimit's state for one key. For a learned quota, the key
// ends in a short digest of the credential, if there is one.
type RateStatus struct {
	Learned   bool          `json:"learned"`    // from the server, by FollowServer
	PerSecond float64       `json:"per_second"` // zero if no rate has been learned
	Available float64       `json:"available"`  // calls that could go now; -1 if the server has not said
	Waiting   int           `json:"waiting"`
	PausedFor time.Duration `json:"paused_for_ns"`
}

// A statusSource is a transport with state to show.
type statusSource interface{ status() []KeyStatus }

// statusRows returns a row for each entry of a policy's table, which may be nil.
func statusRows[T any](of *Reporter, entries *table.Table[T], fill func(*table.Entry[T], *KeyStatus)) []KeyStatus {
	var rows []KeyStatus
	for _, entry := range entries.Entries() {
		row := KeyStatus{Policy: of.policy, Name: of.name, Key: entry.Name}
		fill(entry, &row)
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b KeyStatus) int { return strings.Compare(a.Key, b.Key) })
	return rows
}
