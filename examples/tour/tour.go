package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/keel/keel/httptestutil"
)

const frameInterval = 100 * time.Millisecond

// A tour plays its scenes all at once, and shows them in order. That keeps it
// short with no need for a clock so fast that a busy machine would spoil it.
type tour struct {
	scenes  []scene
	clock   clock
	servers httptestutil.Config
}

// A performance is a scene being played.
type performance struct {
	scene    scene
	recorder *recorder
	done     chan error
}

func (t tour) show(ctx context.Context, out *screen) error {
	var playing sync.WaitGroup
	defer playing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	performances := make([]performance, len(t.scenes))
	for i, sc := range t.scenes {
		p := performance{sc, &recorder{clock: t.clock}, make(chan error, 1)}
		if sc.realTime {
			p.recorder.clock = clockAt(1)
		}
		playing.Go(func() { p.done <- perform(ctx, sc, t.servers, p.recorder) })
		performances[i] = p
	}

	out.print(out.paragraph("", t.introduction())...)
	for _, p := range performances {
		if err := p.show(out); err != nil {
			return fmt.Errorf("scene %s: %w", p.scene.name, err)
		}
	}
	if len(t.scenes) > 1 {
		out.print("")
		out.print(out.paragraph("", farewell)...)
	}
	return nil
}

const farewell = "To watch one scene in real time, add -scene breaker -real; -list gives the names. " +
	"The chains are in examples/tour/scenes_*.go."

func (t tour) introduction() string {
	text := "A tour of keel, against servers on loopback. A call is what the program makes, " +
		"and a request is what the chain sends for it."
	if speed := t.clock.speed(); speed != 1 {
		text += fmt.Sprintf(" It plays at %gx speed, and shows times as they would be at 1x.", speed)
	}
	return text
}

// show prints the scene's heading at once, and its timeline as that grows.
func (p performance) show(out *screen) error {
	out.print(drawHeading(out, p.scene)...)
	frames := time.NewTicker(frameInterval)
	defer frames.Stop()
	for {
		select {
		case <-frames.C:
			out.redraw(drawTimeline(out, p.recorder.snapshot(), p.scene.seconds))
		case err := <-p.done:
			if err != nil {
				return err
			}
			r := p.recorder.snapshot()
			out.print(append(drawTimeline(out, r, p.scene.seconds), "")...)
			out.print(drawCounts(out, r)...)
			return nil
		}
	}
}

func drawHeading(out *screen, sc scene) []string {
	title := fmt.Sprintf("%d. %s ", sc.number, sc.title)
	rule := strings.Repeat(out.glyph(waiting), max(0, out.width-len(title)))
	lines := append([]string{"", out.paint(bold, title) + rule}, out.paragraph(indent, sc.lesson)...)
	lines = append(lines, "")

	label := "chain"
	for _, text := range sc.settings() {
		lines, label = append(lines, out.block(label, strings.Split(text, "\n"))...), "then"
	}
	return append(lines, "")
}
