package promises_test

import (
	"flag"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_, _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"), flag.Set("rapid.nofailfile", "true")
	goleak.VerifyTestMain(m)
}

func TestAnyChainKeepsThePromises(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var s *scenario
		// In a generator, so that a failure logs the scenario and not its every draw.
		rapid.Custom(func(rt *rapid.T) bool { s = drawScenario(rt); return true }).Draw(rt, "scenario")
		w := play(t, s)
		if broken := w.report(); broken != "" {
			rt.Fatalf("%s\n\n%v\n%v", broken, w.chain, s)
		}
	})
}
