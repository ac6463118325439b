package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// drawCounts returns the lines that sum up a scene.
func drawCounts(out *screen, r record) []string {
	var sentences []string
	for _, l := range r.lanes() {
		if sentence := summarise(r, l); l.row > requests {
			sentences[len(sentences)-1] += " " + sentence // too short for a line of its own
		} else {
			sentences = append(sentences, sentence)
		}
	}

	answers := map[string]int{}
	for _, s := range r.spans {
		if s.mark == fellBack {
			answers[s.body]++
		}
	}
	for _, body := range slices.Sorted(maps.Keys(answers)) {
		sentences = append(sentences, fmt.Sprintf("%d got %q.", answers[body], body))
	}
	return out.block("counts", slices.Concat(sentences, r.remarks))
}

// summarise returns a sentence such as "9 calls: 6 ok, 3 failed."
func summarise(r record, l lane) string {
	spans := r.in(l)
	text := fmt.Sprintf("%d %s", len(spans), l.row.noun(len(spans)))
	if r.sharesRow(l) {
		text += " to " + l.host
	}
	if l.row > requests {
		return text + "."
	}

	counts := tally(spans)
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[m], m.look().name))
	}
	return text + ": " + strings.Join(parts, ", ") + "."
}

func tally(spans []span) map[mark]int {
	counts := map[mark]int{}
	for _, s := range spans {
		counts[s.mark]++
	}
	return counts
}
