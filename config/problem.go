package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
)

// A Problem is one thing that is wrong with a file. It quotes only short, plain
// words from the file, so never a URL's userinfo, path or query.
type Problem struct {
	Path  string
	Line  int // from 1; 1 for the file as a whole
	Cause string
}

func (p *Problem) Error() string { return fmt.Sprintf("%s:%d: %s", p.Path, p.Line, p.Cause) }

// Past these, a file is junk: its error stays fit for a log, and reading stops.
const maxProblems, maxReports = 200, 50_000

// problems gathers what is wrong with a file.
type problems struct {
	path    string
	found   []Problem // each once, however many aliases lead to it
	reports int       // repeats included
}

func (p *problems) report(line int, format string, args ...any) {
	if p.reports++; p.overflowing() {
		return
	}
	if problem := (Problem{p.path, line, fmt.Sprintf(format, args...)}); !slices.Contains(p.found, problem) {
		p.found = append(p.found, problem)
	}
}

func (p *problems) overflowing() bool { return len(p.found) >= maxProblems || p.reports > maxReports }

// err joins the problems in the order of their lines, or returns nil.
func (p *problems) err() error {
	slices.SortStableFunc(p.found, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if p.overflowing() {
		p.found = append(p.found, Problem{p.path, p.found[len(p.found)-1].Line, "too many problems to list them all"})
	}
	errs := make([]error, len(p.found))
	for i := range p.found {
		errs[i] = &p.found[i]
	}
	return errors.Join(errs...)
}

var plainWords = regexp.MustCompile(`^[\pL\pN _.,%*+-]{0,32}$`)

// quote returns text from the file for a message, unless it could be a secret.
func quote(text string) string {
	if !plainWords.MatchString(text) {
		return "(not shown)"
	}
	return strconv.Quote(text)
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes max_attempts, max-attempts and MaxAttempts one name.
func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// suggest returns advice for one who wrote word in place of one of valid.
func suggest(word string, valid []string) string {
	slices.Sort(valid)
	before, _, joined := strings.Cut(strings.Replace(word, "=", ":", 1), ":")
	switch name := nearest(fold(before), valid); {
	case name == "":
		return "expected one of " + strings.Join(valid, ", ")
	case joined:
		return fmt.Sprintf("write %q, with a colon and a space before the value", name+": ")
	default:
		return fmt.Sprintf("did you mean %q?", name)
	}
}

// nearest returns the one of valid that is a few edits from word or, failing that,
// holds it or is held in it. It returns "" if none is.
func nearest(word string, valid []string) (best string) {
	if len(word) > 64 {
		return ""
	}
	least := min(max(2, len(word)/3)+1, len(word))
	for _, name := range valid {
		if distance := levenshtein.Distance(word, fold(name), nil); distance < least {
			best, least = name, distance
		}
	}
	for _, name := range valid {
		if folded := fold(name); best == "" && len(word) > 3 && (strings.Contains(folded, word) || strings.Contains(word, folded)) {
			best = name
		}
	}
	return best
}
