package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keel/keel"
)

// A scene is one lesson: a chain, and some trouble to put it through.
type scene struct {
	number int    // set by allScenes
	name   string // for -scene
	title  string
	lesson string

	chain func(clock) keel.Chain
	next  func(clock) keel.Chain // for a scene that changes chains midway; see stage.changeChain
	files []string               // in place of both: the versions of a config file that the scene loads

	hosts    []string // its servers, each at http://NAME.test; nil means one, "api"
	seconds  int      // for how long it makes calls
	realTime bool     // it rests on timings that cannot be scaled
	play     func(context.Context, *stage)
}

func allScenes() []scene {
	scenes := []scene{
		noPolicy(), retryAtOnce(), waitAndRetry(), enoughRetries(), forever(), exponential(),
		breaker(), wrap(), fallbacks(),
		timeout(), bulkheads(), rateLimit(),
		reauthorise(), hedge(), failOver(), cached(), liveSettings(), injectChaos(),
	}
	for i := range scenes {
		scenes[i].number = i + 1
	}
	return scenes
}

// find returns the scene with a number, name or title, in any case.
func find(scenes []scene, query string) (scene, bool) {
	i := slices.IndexFunc(scenes, func(s scene) bool {
		return query == strconv.Itoa(s.number) || strings.EqualFold(query, s.name) || strings.EqualFold(query, s.title)
	})
	if i < 0 {
		return scene{}, false
	}
	return scenes[i], true
}

// contents lists scenes, one to a line.
func contents(scenes []scene) string {
	var list strings.Builder
	for _, s := range scenes {
		fmt.Fprintf(&list, "%3d  %-16s%s\n", s.number, s.name, s.title)
	}
	return list.String()
}

// settings returns what the scene runs with, first and then, as a user would write it.
func (s scene) settings() []string {
	texts := slices.Clone(s.files)
	for _, chain := range []func(clock) keel.Chain{s.chain, s.next} {
		if chain != nil {
			texts = append(texts, chain(clockAt(1)).String())
		}
	}
	return texts
}

// A clock lets the tour run faster than life. Where a scene says 3*t.Second, your
// own code would say 3*time.Second.
type clock struct{ Second, Millisecond time.Duration }

func clockAt(speed int) clock {
	second := time.Second / time.Duration(speed)
	return clock{Second: second, Millisecond: second / 1000}
}

func (t clock) speed() float64 { return float64(time.Second) / float64(t.Second) }

// inScene returns how long a stretch of real time is within a scene.
func (t clock) inScene(d time.Duration) time.Duration { return time.Duration(float64(d) * t.speed()) }
