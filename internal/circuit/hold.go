package circuit

import "github.com/keel/keel/internal/mono"

// Holding reports whether the circuit is making calls wait for it to close.
func (c *Circuit) Holding(r *Rules) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recovery != nil && mono.Now() < c.recovery.tripped.Add(r.Hold)
}
