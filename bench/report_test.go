package bench

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keel/keel/bench/internal/page"
)

var report = flag.Bool("report", false, "measure in full, and rewrite docs/performance.md and docs/outage.svg")

const (
	ms  = time.Millisecond
	sec = time.Second

	docs, pageName = "../docs", "performance.md"
)

// A plan says how much to measure, and where the results go.
type plan struct {
	dir string

	seeds   int
	traffic float64 // the share of each storm's calls to make

	rounds    int // for each contender in a cost row
	roundTime time.Duration

	socketRounds     int
	burst            int
	upload, download int64
}

func fullPlan() plan {
	return plan{
		dir: docs, seeds: 3, traffic: 1, rounds: 48, roundTime: 8 * ms,
		socketRounds: 15, burst: 128, upload: 256 << 20, download: 1 << 30,
	}
}

// smokePlan runs every row, too briefly to mean anything, into a copy of the page.
func smokePlan(t *testing.T) plan {
	t.Helper()
	dir := t.TempDir()
	text, err := os.ReadFile(filepath.Join(docs, pageName))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, pageName), text, 0o600))
	return plan{
		dir: dir, seeds: 1, traffic: 0.01, rounds: 1, roundTime: ms / 10,
		socketRounds: 1, burst: 4, upload: 1 << 20, download: 1 << 20,
	}
}

func TestReport(t *testing.T) {
	p := fullPlan()
	if !*report {
		p = smokePlan(t)
	}
	section := func(name string, measure func(*testing.T, plan) string) {
		t.Run(name, func(t *testing.T) {
			content := measure(t, p)
			require.False(t, t.Failed(), "the page is left as it was")
			require.NoError(t, page.Replace(filepath.Join(p.dir, pageName), name, content))
		})
	}
	section("storms", stormSection)
	for _, table := range costTables() {
		section(table.name, table.section)
	}
	section("sockets", socketSection)
}

// A standing is how keel's figure compares with another. Lower figures are better.
type standing int

const (
	behind standing = iota - 1
	level
	ahead
)

// compare calls figures level if they are within 2% of each other, or print the same.
func compare(ours, theirs float64, format func(float64) string) standing {
	switch {
	case format(ours) == format(theirs), max(ours, theirs) <= 1.02*min(ours, theirs):
		return level
	case ours < theirs:
		return ahead
	}
	return behind
}

func (s standing) String() string {
	return map[standing]string{behind: "**behind**", level: "level", ahead: "ahead"}[s]
}

// absent fills the cell of a library that has nothing to enter.
const absent = "–"
