package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// document returns the root of the file's YAML, or nil after a problem. What it
// returns has no cycle, and is of bounded size with its aliases written out.
func (l *loader) document(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		l.report(1, "the file is too large: the limit is 1 MiB")
		return nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			l.report(1, `the file is empty; it needs "version: 1" and "routes"`)
			return nil
		case errors.Is(err, io.EOF):
			return l.bounded(root)
		case err != nil:
			l.reportSyntax(data, err)
			return nil
		case len(doc.Content) == 0 || isNull(doc.Content[0]): // a stray "---"
		case root != nil:
			l.report(doc.Line, "a second YAML document starts here; the file must have only one")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

// reportSyntax words the parser's error for one who has edited the file by hand.
func (l *loader) reportSyntax(data []byte, err error) {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		l.report(1, "invalid YAML")
		return
	}
	if failure.Stage == yaml.ReaderStage {
		l.report(lineAt(data, failure.Mark.Index), "the file is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
		return
	}

	line, cause := max(failure.Mark.Line, 1), failure.Message
	switch pasted := noBreakSpace.FindIndex(data); {
	case pasted != nil && lineAt(data, pasted[0]) <= line:
		line, cause = lineAt(data, pasted[0]), "the line has a no-break space (U+00A0) where it needs a plain one"
	case bytes.HasPrefix(data, []byte("```")):
		line, cause = 1, "the line is a Markdown fence; remove it"
	case failure.Stage == yaml.ScannerStage && !strings.Contains(failure.ContextMsg, "quoted") && indentedWithTab(data, line):
		cause = "the line is indented with a tab, which YAML forbids; use spaces"
	case strings.HasPrefix(cause, "unknown anchor"), strings.Contains(failure.ContextMsg, "an alias"):
		cause = `"*" starts an alias, and no anchor above has that name; put a wildcard route in quotes, as in "*.example.com"`
	case failure.ContextMark.Line > 0 && failure.ContextMark.Line < line && !strings.Contains(failure.ContextMsg, "block"):
		// A bracket or a quote was left open, and the parser noticed only later.
		line, cause = failure.ContextMark.Line, cause+" "+failure.ContextMsg+" that starts here"
	}
	l.report(line, "invalid YAML: %s", cause)
}

// noBreakSpace finds what a paste from a web page leaves in place of YAML's spaces.
var noBreakSpace = regexp.MustCompile(`(?m)^[ -]*\x{a0}|^[^#\n]*:\x{a0}`)

func indentedWithTab(data []byte, number int) bool {
	for line := range bytes.Lines(data) {
		if number--; number == 0 {
			return bytes.HasPrefix(bytes.TrimLeft(line, " \x00"), []byte("\t")) // 0 is half of a space in UTF-16
		}
	}
	return false
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}
