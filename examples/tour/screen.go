package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	indent     = "  "
	labelWidth = 10

	defaultWidth       = 80
	minWidth, maxWidth = 50, 100
)

// A style is the parameter of an ANSI escape.
type style string

const (
	unstyled style = ""
	bold     style = "1"
	faint    style = "2"
	red      style = "31"
	green    style = "32"
	yellow   style = "33"
	magenta  style = "35"
	cyan     style = "36"
)

// A screen is where the tour is drawn.
type screen struct {
	io.Writer
	width  int
	colour bool // without it, all is ASCII with no escapes, and nothing is redrawn
	narrow bool // lines may wrap, so they cannot be redrawn either
	drawn  int  // lines that the next redraw replaces
}

func screenOf(f *os.File) *screen {
	s := &screen{Writer: f, width: defaultWidth}
	if fd := int(f.Fd()); term.IsTerminal(fd) {
		if width, _, err := term.GetSize(fd); err == nil && width > 0 {
			s.width, s.narrow = min(max(width, minWidth), maxWidth), width < minWidth
		}
		s.colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return s
}

// print writes lines for good, over those of the last redraw.
func (s *screen) print(lines ...string) {
	var text string
	if s.drawn > 0 {
		text = fmt.Sprintf("\x1b[%dA\r\x1b[J", s.drawn) // move up, and erase from there down
	}
	fmt.Fprintln(s, text+strings.Join(lines, "\n"))
	s.drawn = 0
}

// redraw shows lines until the next print or redraw, on a screen that can.
func (s *screen) redraw(lines []string) {
	if s.colour && !s.narrow {
		s.print(lines...)
		s.drawn = len(lines)
	}
}

func (s *screen) paint(st style, text string) string {
	if !s.colour || st == unstyled {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func (s *screen) glyph(m mark) string {
	look := m.look()
	if s.colour {
		return s.paint(look.style, look.fancy)
	}
	return look.plain
}

// paragraph wraps prose to the screen, with margin before each line.
func (s *screen) paragraph(margin, text string) []string {
	lines := fill(strings.Fields(text), " ", s.width-len(margin))
	for i := range lines {
		lines[i] = margin + lines[i]
	}
	return lines
}

// block sets entries beside a label. One that is too long is broken between
// clauses if that is enough, or else between words, and goes on indented.
func (s *screen) block(label string, entries []string) []string {
	var lines []string
	room := s.width - len(indent) - labelWidth - len(indent)
	for _, entry := range entries {
		var parts []string
		for _, clause := range clauses(entry) {
			parts = append(parts, fill(strings.Split(clause, " "), " ", room)...)
		}
		for i, text := range fill(parts, " ", room) {
			if i > 0 {
				text = indent + text
			}
			lines, label = append(lines, labelled(label, labelWidth, text)), ""
		}
	}
	return lines
}

// clauses splits text at the spaces after commas, but not within a nested struct.
func clauses(text string) (parts []string) {
	start, depth := 0, 0
	for i, r := range text {
		switch {
		case r == '{':
			depth++
		case r == '}':
			depth--
		case depth <= 1 && strings.HasPrefix(text[i:], ", "):
			parts, start = append(parts, text[start:i+1]), i+2
		}
	}
	return append(parts, text[start:])
}

func labelled(label string, width int, text string) string {
	return strings.TrimRight(fmt.Sprintf("%s%-*s%s", indent, width, label, text), " ")
}

// fill joins items with gap, into lines of at most width columns. It never splits an item.
func fill(items []string, gap string, width int) []string {
	var lines []string
	for _, item := range items {
		if last := len(lines) - 1; last >= 0 && columnsOf(lines[last]+gap+item) <= width {
			lines[last] += gap + item
		} else {
			lines = append(lines, item)
		}
	}
	return lines
}

// columnsOf returns how wide text is, not counting what paint added.
func columnsOf(text string) (n int) {
	inEscape := false
	for _, r := range text {
		if inEscape || r == '\x1b' {
			inEscape = r != 'm'
		} else {
			n++
		}
	}
	return n
}
