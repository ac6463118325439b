package bench

import (
	"cmp"
	"fmt"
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

// best returns the showing that is lowest in the first figure. Among those within a
// tenth of it the next figure decides, and so on.
func best(showings []showing) showing {
	for i := range showings[0].worst {
		lowest := slices.MinFunc(showings, func(a, b showing) int { return cmp.Compare(a.worst[i], b.worst[i]) })
		showings = slices.DeleteFunc(showings, func(s showing) bool { return s.worst[i] > 1.1*lowest.worst[i] })
	}
	return slices.MinFunc(showings, func(a, b showing) int { return slices.Compare(a.worst, b.worst) })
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
		var entry showing
		if tried != nil {
			entry = best(tried)
		}
		showings = append(showings, entry)
	}
	return showings
}

// A score is how keel stands against one peer, counted over figures.
type score map[standing]int

// row returns the cells of one figure, and adds it to each peer's score.
func (s storm) row(i int, showings []showing, scores []score) []string {
	f, ours := s.figures[i], showings[0].worst[i]
	cells := []string{"", f.name, f.format(ours)}
	if i == 0 {
		cells[0] = s.name
	}
	for p, peer := range showings[1:] {
		if peer.worst == nil {
			cells = append(cells, absent, "")
			continue
		}
		cell, result := f.format(peer.worst[i]), compare(ours, peer.worst[i], f.format)
		if i == 0 {
			cell += " *" + peer.tuning + "*"
		}
		cells = append(cells, cell, result.String())
		scores[p][result]++
	}
	return cells
}

func (s score) String() string {
	return fmt.Sprintf("ahead in %d, level in %d and behind in %d", s[ahead], s[level], s[behind])
}

// stormSection plays every storm, and draws the chart on the way.
func stormSection(t *testing.T, p plan) string {
	t.Helper()
	results := page.Table{Head: []string{"Storm", "Figure", keelName, failsafeName, "keel is", retryableName, "keel is"}}
	scores := []score{{}, {}}
	all := groups(p.traffic)
	for _, g := range all {
		results.AddHeading(g.chain)
		for _, s := range g.storms {
			showings := g.contest(t, s, p.seeds)
			for i := range s.figures {
				results.Add(s.row(i, showings, scores)...)
			}
			if s.charted {
				require.NoError(t, os.WriteFile(filepath.Join(p.dir, "outage.svg"), outageChart(t, showings), 0o644))
			}
		}
	}
	return fmt.Sprintf("%v\nEach figure is the worst of %d seeds. Against %s keel is %v.\nAgainst %s it is %v.\n\n%v",
		results, p.seeds, failsafeName, scores[0], retryableName, scores[1], tuningTable(all))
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

func TestAPeerEntersItsBestTuningAndLossesAreMarked(t *testing.T) {
	s := storm{name: "storm", figures: slices.Repeat([]figure{{name: "load", format: multiple}}, 3)}
	ours := showing{worst: []float64{2, 2, 2}}
	rival := best([]showing{
		{tuning: "narrowly first", worst: []float64{2.9, 3, 3}},
		{tuning: "balanced", worst: []float64{3, 1, 2.02}},
		{tuning: "poor at first", worst: []float64{4, 0, 0}},
	})
	scores := []score{{}, {}}
	for i, want := range [][]string{
		{"storm", "load", "2.00", "3.00 *balanced*", "ahead", absent, ""},
		{"", "load", "2.00", "1.00", "**behind**", absent, ""},
		{"", "load", "2.00", "2.02", "level", absent, ""},
	} {
		assert.Equal(t, want, s.row(i, []showing{ours, rival, {}}, scores))
	}
	assert.Equal(t, []score{{ahead: 1, level: 1, behind: 1}, {}}, scores)
}
