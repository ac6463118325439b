package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/bench/internal/page"
	sim "github.com/keel/keel/httptestutil"
)

// A showing is how one setup did in one storm.
type showing struct {
	library, tuning string
	worst           []float64  // for each figure, over the seeds
	sample          sim.Report // of the first seed
}

func (s storm) play(t *testing.T, seeds int, library, tuning string, newPolicy func() keel.Policy) showing {
	t.Helper()
	result := showing{library: library, tuning: tuning, worst: make([]float64, len(s.figures))}
	for seed := range seeds {
		s.storm.Seed = uint64(seed)
		r := s.storm.Run(t, newPolicy())
		require.Positive(t, r.Requests, "%s sent nothing in %s", library, s.name)
		for i, f := range s.figures {
			result.worst[i] = max(result.worst[i], f.read(r))
		}
		if seed == 0 {
			result.sample = r
		}
	}
	t.Logf("%s: %s %s: %.4g", s.name, library, tuning, result.worst)
	return result
}

// rival returns the showing against which ours wins the fewest figures and loses
// the most. Between equals, the earlier figures decide.
func (s storm) rival(ours showing, theirs []showing) showing {
	lead := func(other showing) (sum standing) {
		for i, f := range s.figures {
			sum += compare(ours.worst[i], other.worst[i], f.format)
		}
		return sum
	}
	return slices.MinFunc(theirs, func(a, b showing) int {
		return cmp.Or(cmp.Compare(lead(a), lead(b)), slices.Compare(a.worst, b.worst))
	})
}

type peer struct {
	library string
	tunings []tuning
}

func (g group) peers() []peer {
	return []peer{{failsafeName, g.failsafe}, {retryableName, g.retryable}}
}

// contest returns keel's showing, and then each peer's best. A peer with nothing
// to enter has the zero showing.
func (g group) contest(t *testing.T, s storm, seeds int) []showing {
	t.Helper()
	showings := []showing{s.play(t, seeds, keelName, "", g.keel)}
	for _, p := range g.peers() {
		var tried []showing
		for _, tuning := range p.tunings {
			tried = append(tried, s.play(t, seeds, p.library, tuning.name, func() keel.Policy { return tuning.build }))
		}
		var best showing
		if tried != nil {
			best = s.rival(showings[0], tried)
		}
		showings = append(showings, best)
	}
	return showings
}

// row returns the cells of one figure, and how keel stands against the best peer.
func (s storm) row(i int, showings []showing) ([]string, standing) {
	f, best := s.figures[i], math.Inf(1)
	cells := []string{"", f.name, f.format(showings[0].worst[i])}
	if i == 0 {
		cells[0] = s.name
	}
	for _, peer := range showings[1:] {
		cell := absent
		if peer.worst != nil {
			cell, best = f.format(peer.worst[i]), min(best, peer.worst[i])
			if i == 0 {
				cell += " *" + peer.tuning + "*"
			}
		}
		cells = append(cells, cell)
	}
	result := compare(showings[0].worst[i], best, f.format)
	return append(cells, result.String()), result
}

// stormSection plays every storm, and draws the chart on the way.
func stormSection(t *testing.T, p plan) string {
	t.Helper()
	results := page.Table{Head: []string{"Storm", "Figure", keelName, failsafeName, retryableName, "keel is"}}
	tally := map[standing]int{}
	all := groups(p.traffic)
	for _, g := range all {
		results.Add("**"+g.chain+"**", "", "", "", "", "")
		for _, s := range g.storms {
			showings := g.contest(t, s, p.seeds)
			for i := range s.figures {
				cells, result := s.row(i, showings)
				results.Add(cells...)
				tally[result]++
			}
			if s.charted {
				require.NoError(t, os.WriteFile(filepath.Join(p.dir, "outage.svg"), outageChart(t, showings), 0o644))
			}
		}
	}
	return fmt.Sprintf("%v\nEach figure is the worst of %d seeds. keel is ahead in %d, level in %d and behind in %d.\n\n%v",
		results, p.seeds, tally[ahead], tally[level], tally[behind], tuningTable(all))
}

func tuningTable(groups []group) page.Table {
	table := page.Table{Head: []string{"Peer", "Tuning", "Settings"}}
	for _, g := range groups {
		for _, p := range g.peers() {
			for _, tuning := range p.tunings {
				row := []string{p.library, "*" + tuning.name + "*", tuning.about}
				if !slices.ContainsFunc(table.Rows, func(listed []string) bool { return slices.Equal(listed, row) }) {
					table.Add(row...)
				}
			}
		}
	}
	slices.SortStableFunc(table.Rows, func(a, b []string) int { return cmp.Compare(a[0], b[0]) })
	return table
}

func TestPeersEnterTheTuningThatDoesBestAgainstKeel(t *testing.T) {
	s := storm{name: "storm", figures: slices.Repeat([]figure{{name: "load", format: multiple}}, 3)}
	ours := showing{worst: []float64{2, 2, 2}}
	rival := s.rival(ours, []showing{
		{tuning: "wins one", worst: []float64{1, 3, 3}},
		{tuning: "even", worst: []float64{3, 1, 2.02}},
		{tuning: "even, but worse at first", worst: []float64{4, 1, 2}},
	})
	assert.Equal(t, "even", rival.tuning)

	for i, want := range [][]string{
		{"storm", "load", "2.00", "3.00 *even*", absent, "ahead"},
		{"", "load", "2.00", "1.00", absent, "**behind**"},
		{"", "load", "2.00", "2.02", absent, "level"},
	} {
		cells, _ := s.row(i, []showing{ours, rival, {}})
		assert.Equal(t, want, cells)
	}
}
