package httptestutil_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func TestRecorderAnswersByKind(t *testing.T) {
	var events httptestutil.Recorder
	observe := keel.Observer(events.Observe)
	observe(t.Context(), keel.Event{Kind: keel.Refused, Reason: "a"})
	observe(t.Context(), keel.Event{Kind: keel.TimedOut, Reason: "b"})
	observe(t.Context(), keel.Event{Kind: keel.Waited, Reason: "c"})

	assert.Equal(t, 3, events.Count())
	assert.Equal(t, []keel.Event{{Kind: keel.TimedOut, Reason: "b"}}, events.Events(keel.TimedOut))
	assert.Equal(t, []string{"a", "c"}, events.Reasons(keel.Waited, keel.Refused))
	events.Reset()
	assert.Empty(t, events.Events())
}

func TestRecorderLosesNothingUnderConcurrency(t *testing.T) {
	var events httptestutil.Recorder
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			events.Observe(t.Context(), keel.Event{Kind: keel.Refused})
			assert.Positive(t, events.Count(keel.Refused))
		})
	}
	wg.Wait()
	assert.Equal(t, 100, events.Count())
}
