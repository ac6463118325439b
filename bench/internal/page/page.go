// Package page writes tables of measurements into a Markdown file.
package page

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
)

// A Table is a heading row and rows of the same length. Cells are Markdown.
type Table struct {
	Head []string
	Rows [][]string
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// AddHeading appends a row that titles those which follow.
func (t *Table) AddHeading(title string) {
	t.Add(append([]string{"**" + title + "**"}, make([]string, len(t.Head)-1)...)...)
}

// String returns the table in Markdown.
func (t Table) String() string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var text strings.Builder
	text.WriteString(line(t.Head) + strings.Repeat("|---", len(t.Head)) + "|\n")
	for _, row := range t.Rows {
		text.WriteString(line(row))
	}
	return text.String()
}

// Replace puts content, and a line that names this machine, between the markers
// <!-- begin name --> and <!-- end name --> in the file at path.
func Replace(path, name, content string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(string(old), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no %s followed by %s", path, begin, end)
	}
	text := fmt.Sprintf("%s%s\n\n%s\n<sub>%s</sub>\n\n%s%s", before, begin, content, machine(), end, after)
	return os.WriteFile(path, []byte(text), 0o644)
}

func machine() string {
	about := fmt.Sprintf("%s, %s/%s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); model != nil {
		about += ", " + string(model[1])
	}
	return about
}

// MiB formats a number of bytes.
func MiB(bytes float64) string { return fmt.Sprintf("%.1f MiB", bytes/(1<<20)) }
