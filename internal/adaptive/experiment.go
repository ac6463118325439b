package adaptive

import "math"

// Two points are compared when their loads differ by the factor contrast. Latency
// that changes by less than the power queueing of the load is not a queue's.
const contrast, queueing = 1.6, 0.35

// An experiment asks whether latency follows load.
type experiment struct {
	points [8]point // the latest first
	queued bool     // latency has been seen to follow load
}

// flat takes in a point, and reports whether its latency owes nothing to a queue.
// Once a queue has shown, only a lighter load can prove it gone.
func (e *experiment) flat(p point) bool {
	earlier := e.points
	copy(e.points[1:], earlier[:])
	e.points[0] = p

	for _, other := range earlier {
		load := p.inFlight / other.inFlight
		if other.latency == 0 || load > 1/contrast && load < contrast {
			continue
		}
		if math.Log(float64(p.latency)/float64(other.latency))/math.Log(load) >= queueing {
			e.queued = true
			return false
		}
		return load < 1 || !e.queued
	}
	return false
}
