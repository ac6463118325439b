package bench

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/bench/internal/page"
)

// BenchmarkCost runs the rows of the cost tables one at a time, for profiling. Its
// figures include the stub's own, which are under the name "bare".
func BenchmarkCost(b *testing.B) {
	plain := strings.NewReplacer(",", "", "(", "", ")", "") // for -bench patterns
	for _, table := range costTables() {
		libraries := append([]string{keelName}, table.peers...)
		for _, kind := range table.contexts {
			for row, w := range table.workloads() {
				run := func(library string, policy func() keel.Policy) {
					b.Run(plain.Replace(fmt.Sprintf("%s/%s/%s/%s", table.name, w.name, kind, library)), func(b *testing.B) {
						c := w.caller(b, kind, policy())
						b.ReportAllocs()
						b.ResetTimer()
						require.NoError(b, c.run(b.N))
					})
				}
				if w.base == nil {
					run("bare", func() keel.Policy { return nil })
				}
				for i := range w.policies() {
					// A benchmark is run several times, and each needs fresh state.
					run(libraries[i], func() keel.Policy { return table.workloads()[row].policies()[i] })
				}
			}
		}
	}
}

func (w workload) policies() []keel.Policy { return append([]keel.Policy{w.keel}, w.peers...) }

// A cost is that of one call.
type cost struct{ nanoseconds, allocations float64 }

func (c cost) String() string {
	return fmt.Sprintf("%.0f ns, %d", c.nanoseconds, int(math.Round(c.allocations)))
}

// interleave lets the contenders take turns, so that a busy spell of the machine
// falls on them all, and returns the lower quartile of each one's results. Noise
// only ever adds time, but the minimum would pick a round that missed the collector.
func interleave(rounds int, contenders []func() float64) []float64 {
	samples := make([][]float64, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			samples[i] = append(samples[i], contenders[i]())
		}
	}
	quartiles := make([]float64, len(contenders))
	for i := range samples {
		slices.Sort(samples[i])
		quartiles[i] = samples[i][rounds/4]
	}
	return quartiles
}

// measure returns what each of the workload's policies adds to a call.
func (w workload) measure(t *testing.T, p plan, kind contextKind) []cost {
	t.Helper()
	policies := w.policies()
	if w.base == nil {
		policies = append(policies, nil)
	}
	costs := make([]cost, len(policies))
	var rounds []func() float64
	for i, policy := range policies {
		c := w.caller(t, kind, policy)
		timed := func(n int) float64 {
			start := time.Now()
			err := c.run(n)
			took := time.Since(start)
			require.NoError(t, err, w.name)
			return max(float64(took), 1) / float64(n)
		}
		const trial = 500
		n := max(int(float64(p.roundTime)/min(timed(trial), timed(trial), timed(trial))), 1)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		timed(n)
		runtime.ReadMemStats(&after)
		costs[i].allocations = float64(after.Mallocs-before.Mallocs) / float64(n)
		rounds = append(rounds, func() float64 { return timed(n) })
	}
	runtime.GC()
	for i, nanoseconds := range interleave(p.rounds, rounds) {
		costs[i].nanoseconds = nanoseconds
	}
	if w.base != nil {
		return costs
	}
	costs, bare := costs[:len(costs)-1], costs[len(costs)-1]
	for i, c := range costs {
		costs[i] = cost{c.nanoseconds - bare.nanoseconds, c.allocations - bare.allocations}
	}
	return costs
}

func (c costTable) section(t *testing.T, p plan) string {
	t.Helper()
	table := page.Table{Head: slices.Concat([]string{"Call", keelName}, c.peers)}
	if c.peers != nil {
		table.Head = append(table.Head, "Cheapest peer ÷ keel")
	}
	for _, kind := range c.contexts {
		if len(c.contexts) > 1 {
			table.AddHeading("Context: " + string(kind))
		}
		for _, w := range c.workloads() {
			table.Add(append([]string{w.name}, c.cells(w.measure(t, p, kind))...)...)
		}
	}
	return table.String()
}

func (c costTable) cells(costs []cost) []string {
	cells, cheapest := slices.Repeat([]string{absent}, 1+len(c.peers)), math.Inf(1)
	for i, cost := range costs {
		cells[i] = cost.String()
		if i > 0 {
			cheapest = min(cheapest, cost.nanoseconds)
		}
	}
	if c.peers == nil {
		return cells
	}
	return append(cells, ratio(costs[0].nanoseconds, cheapest))
}

// ratio says how many times keel's figure goes into a peer's, and marks a loss.
func ratio(ours, theirs float64) string {
	if ours <= 0 || theirs <= 0 {
		return "lost in noise"
	}
	text := fmt.Sprintf("%.1f×", theirs/ours)
	if result := compare(ours, theirs, func(x float64) string { return digits(x, 3) }); result != ahead {
		text += " " + result.String()
	}
	return text
}

func TestRatioMarksALoss(t *testing.T) {
	require.Equal(t, "2.5×", ratio(100, 250))
	require.Equal(t, "1.0× level", ratio(100, 101))
	require.Equal(t, "0.5× **behind**", ratio(200, 100))
	require.Equal(t, "lost in noise", ratio(-3, 100))
}
