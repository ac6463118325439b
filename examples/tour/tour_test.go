package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func command(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(ctx, args, &screen{Writer: &out, width: defaultWidth}, &errs)
	return code, out.String(), errs.String()
}

func inMemory(scenes ...scene) tour {
	return tour{scenes: scenes, clock: clockAt(2), servers: httptestutil.Config{InMemory: true}}
}

// wholeTour returns what the tour prints on out, and how long it takes.
func wholeTour(t *testing.T, out screen) (text string, took time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var printed strings.Builder
		out.Writer = &printed
		began := time.Now()
		require.NoError(t, inMemory(allScenes()...).show(t.Context(), &out))
		text, took = printed.String(), time.Since(began)
	})
	return text, took
}

func TestTheTourShowsEverySceneInOrderAndInTime(t *testing.T) {
	text, took := wholeTour(t, screen{width: defaultWidth})
	assert.Less(t, took, 15*time.Second)
	assert.NotRegexp(t, `[^\n -~]`, text, "plain output is printable ASCII")
	assert.Contains(t, text, "BreakFor: 3s", "settings are shown unscaled")
	for _, sc := range allScenes() {
		var found bool
		_, text, found = strings.Cut(text, fmt.Sprintf("\n%d. %s -", sc.number, sc.title))
		require.True(t, found, sc.name)
	}
}

func TestNoLineIsWiderThanTheScreen(t *testing.T) {
	for _, width := range []int{minWidth, 64, defaultWidth, maxWidth} {
		text, _ := wholeTour(t, screen{width: width})
		for line := range strings.SplitSeq(text, "\n") {
			assert.LessOrEqual(t, len(line), width, line)
		}
	}
}

func TestATerminalSeesTheTimelineGrowInColour(t *testing.T) {
	text, _ := wholeTour(t, screen{width: defaultWidth, colour: true})
	assert.Contains(t, text, "\x1b[32m●\x1b[0m")
	assert.Contains(t, text, "\x1b[4A\r\x1b[J", "two lanes, the axis and the legend are redrawn")
}

func TestAFileIsAPlainScreen(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	require.NoError(t, err)
	assert.Equal(t, &screen{Writer: file, width: defaultWidth}, screenOf(file))
	require.NoError(t, file.Close())
}

func TestLanesShareOneTimeAxis(t *testing.T) {
	lines := drawTimeline(&screen{width: defaultWidth}, rehearse(t, "breaker"), 11)
	assert.Equal(t, `
  calls     o  o  o  -----x  !  !  !  !  !  o  o  o  -----x  !  !  !  !  !  o
  requests  o  o  o  xxx x                  o  o  o  xxxx                   o
  retries            rrr r                           rrrr
  circuit   _____________###################?___________####################?_
            0s    1s    2s    3s    4s    5s    6s    7s    8s    9s    10s   .
            o ok  x failed  ! refused  - waiting  _ closed  # open  ? half-open`, "\n"+strings.Join(lines, "\n"))
}

func TestCancellingStopsTheTourAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		began := time.Now()
		err := inMemory(allScenes()...).show(ctx, &screen{Writer: new(strings.Builder), width: defaultWidth})
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 2*time.Second, time.Since(began))
	})
}

func TestABadChainIsReportedWithItsScene(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sc := noPolicy()
		sc.chain = func(clock) keel.Chain { return keel.NewChain(&keel.Bulkhead{}) }
		err := inMemory(sc).show(t.Context(), &screen{Writer: new(strings.Builder), width: defaultWidth})
		assert.ErrorContains(t, err, "scene no-policy")
		assert.ErrorContains(t, err, "Limit")
	})
}

func TestASceneRunsOverLoopback(t *testing.T) {
	for name, args := range map[string][]string{
		"by name":                {"-scene", "Re-Authorise"},
		"by number in real time": {"-scene", "13", "-real"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			code, stdout, stderr := command(t.Context(), args...)
			require.Zero(t, code, stderr)
			assert.Equal(t, 1, strings.Count(stdout, "  counts "))
			assert.Contains(t, stdout, "2 requests: 1 ok, 1 failed. 1 retry.")
			assert.Equal(t, len(args) == 2, strings.Contains(stdout, "2x"))
		})
	}
}

func TestEveryListedSceneCanBePicked(t *testing.T) {
	code, stdout, _ := command(t.Context(), "-list")
	require.Zero(t, code)
	require.Equal(t, len(allScenes()), strings.Count(stdout, "\n"))
	for line := range strings.Lines(stdout) {
		fields := strings.Fields(line)
		byNumber, ok := find(allScenes(), fields[0])
		require.True(t, ok, line)
		byName, _ := find(allScenes(), fields[1])
		assert.Equal(t, byNumber.number, byName.number, line)
	}
}

func TestBadArgumentsGetAClearError(t *testing.T) {
	for args, want := range map[string]string{
		"-scene braker": "no scene \"braker\". Give one of these names or numbers:\n\n" + contents(allScenes()),
		"-scene 0":      `no scene "0"`,
		"breaker":       `unexpected argument "breaker"; pick a scene with -scene`,
		"-fast":         "not defined: -fast",
	} {
		code, stdout, stderr := command(t.Context(), strings.Fields(args)...)
		assert.Equal(t, exitUsage, code, args)
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, want)
	}
}

func TestAnInterruptedTourSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	code, _, stderr := command(ctx)
	assert.Equal(t, exitInterrupted, code)
	assert.Equal(t, "\ntour: stopped\n", stderr)
}
