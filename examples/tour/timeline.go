package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A cell is one column of a lane.
type cell struct {
	mark  mark
	count int // how many of that mark fell in it
}

func (c *cell) add(m mark) {
	switch {
	case m == c.mark:
		c.count++
	case c.mark == blank || m < c.mark:
		*c = cell{m, 1}
	}
}

// crowded reports whether the cell is drawn as a digit. Two things that end in
// one column are merely close together, and calls given up on were just counted.
func (c cell) crowded() bool {
	return c.mark == waiting && c.count > 1 || c.mark != cancelled && c.count > 2
}

// A timeline draws a record as lanes on one time axis.
type timeline struct {
	*screen
	record
	labelWidth int
	perSecond  int // columns
	columns    int

	seen       map[mark]bool // for the legend
	seenDigits bool
}

// drawTimeline returns the lines of r's timeline, on an axis of at least the given seconds.
func drawTimeline(out *screen, r record, seconds int) []string {
	t := &timeline{screen: out, record: r, labelWidth: labelWidth, seen: map[mark]bool{}}
	for _, l := range r.lanes() {
		t.labelWidth = max(t.labelWidth, len(t.label(l))+2)
	}
	t.fit(max(time.Duration(seconds)*time.Second, r.elapsed))

	var lines []string
	for _, l := range r.lanes() {
		lines = append(lines, t.line(t.label(l), t.draw(t.spanCells(l))))
	}
	if len(r.changes) > 0 {
		lines = append(lines, t.line("circuit", t.draw(t.circuitCells())))
	}
	lines = append(lines, t.line("", t.paint(faint, t.axis())))
	for _, text := range t.cueLines() {
		lines = append(lines, t.line("", text))
	}
	for _, text := range fill(t.legend(), "  ", t.room()) {
		lines = append(lines, t.line("", text))
	}
	return lines
}

func (t *timeline) label(l lane) string {
	if t.sharesRow(l) {
		return l.host + " " + l.row.noun(0)
	}
	return l.row.noun(0)
}

func (t *timeline) line(label, text string) string { return labelled(label, t.labelWidth, text) }

func (t *timeline) room() int { return t.width - len(indent) - t.labelWidth }

// fit picks the finest scale at which length fits. Even scales keep calls that
// are half a second apart evenly spaced.
func (t *timeline) fit(length time.Duration) {
	for _, t.perSecond = range []int{40, 20, 10, 8, 6, 4, 2, 1} {
		if t.columns = t.column(length) + 1; t.columns <= t.room() {
			return
		}
	}
	t.columns = t.room()
}

func (t *timeline) column(at time.Duration) int {
	return int((at*time.Duration(t.perSecond) + time.Second/2) / time.Second)
}

// cellAt is column, kept within the axis.
func (t *timeline) cellAt(at time.Duration) int { return min(t.column(at), t.columns-1) }

func (t *timeline) spanCells(l lane) []cell {
	cells := make([]cell, t.columns)
	for _, s := range t.in(l) {
		last := t.cellAt(s.to)
		for i := t.cellAt(s.from); i < last; i++ {
			cells[i].add(waiting)
		}
		cells[last].add(s.mark)
	}
	return cells
}

// circuitCells gives every state at least a column, since a probe can take next to no time.
func (t *timeline) circuitCells() []cell {
	var cells []cell
	state := closed
	for _, c := range slices.Concat(t.changes, []change{{at: t.elapsed}}) {
		cells = append(cells, slices.Repeat([]cell{{state, 1}}, max(1, t.cellAt(c.at)-len(cells)))...)
		state = markOfState(c.to)
	}
	if len(cells) <= t.cellAt(t.elapsed) {
		cells = append(cells, cells[len(cells)-1])
	}
	return cells[:min(len(cells), t.columns)]
}

func (t *timeline) draw(cells []cell) string {
	var line strings.Builder
	for _, c := range cells {
		if c.crowded() {
			t.seenDigits = true
			line.WriteString(t.paint(c.mark.look().style, strconv.Itoa(min(c.count, 9))))
		} else {
			t.seen[c.mark] = true
			line.WriteString(t.glyph(c.mark))
		}
	}
	return line.String()
}

func (t *timeline) axis() string {
	every := 5 // seconds between labels
	if t.perSecond >= 6 {
		every = 1
	}
	var axis string
	for column := range t.columns {
		second, whole := column/t.perSecond, column%t.perSecond == 0
		label := fmt.Sprintf("%ds", second)
		switch {
		case column < len(axis): // under the last label
		case whole && second%every == 0 && column+len(label) <= t.room():
			axis += label
		case whole:
			axis += "."
		default:
			axis += " "
		}
	}
	return strings.TrimRight(axis, " ")
}

// cueLines points at each cue's column, on as few lines as keep them apart.
func (t *timeline) cueLines() []string {
	var lines []string
	for _, c := range t.cues {
		column, text := t.cellAt(c.at), "^ "+c.text
		if column+len(text) > t.room() {
			column, text = max(0, column+1-len(text)), c.text+" ^"
		}
		i := slices.IndexFunc(lines, func(line string) bool { return len(line) < column })
		if i < 0 {
			i, lines = len(lines), append(lines, "")
		}
		lines[i] = fmt.Sprintf("%-*s%s", column, lines[i], text)
	}
	return lines
}

// legend explains the marks that were drawn, but for those that their lane's label explains.
func (t *timeline) legend() []string {
	var items []string
	for _, m := range slices.Sorted(maps.Keys(t.seen)) {
		if !slices.Contains([]mark{blank, injected, retried, hedged}, m) {
			items = append(items, t.glyph(m)+" "+t.paint(faint, m.look().name))
		}
	}
	if t.seenDigits {
		items = append(items, t.paint(faint, "2-9 so many at once"))
	}
	return items
}
