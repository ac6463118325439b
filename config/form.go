package config

import (
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/internal/settings"
)

// A form fills in one policy's options from the file. It has a key for each field
// that is data; the catalog adds those that take more than a field's type tells.
type form struct {
	*loader
	title   string // such as "retry" or "standard.retry"
	options keel.Policy
	keys    map[string]reader // by path, such as "budget.ratio"; nil for a field that only code can set
	given   map[string]int    // the line of each key that was read
	zeroOK  []string          // keys for which 0 is none or off, and not a default
	tuning  bool              // the options go to Chain.Tune, which takes no zero
	finish  func() error      // if set, runs once all keys are read
}

// A reader stores a key's value. Its error completes a sentence that starts with the key.
type reader func(*yaml.Node) error

// formFor returns the form for options, which points to a struct.
func (l *loader) formFor(title string, options keel.Policy) *form {
	f := &form{loader: l, title: title, options: options, keys: map[string]reader{}, given: map[string]int{}}
	f.addFields("", reflect.ValueOf(options).Elem())
	return f
}

func (f *form) addFields(prefix string, options reflect.Value) {
	for field, value := range options.Fields() {
		if field.IsExported() {
			path := prefix + snake(field.Name)
			f.keys[path] = f.readerFor(path, value)
		}
	}
}

// readerFor chooses by a field's type and, for the unit of a number, by its name.
func (f *form) readerFor(path string, field reflect.Value) reader {
	switch to := field.Addr().Interface().(type) {
	case *bool:
		return into(to, parseBool)
	case *string:
		return into(to, parseText)
	case *keel.RateStore, *keel.BreakerStore, *cache.Store:
		return f.storeInto(field)
	case *[]string:
		return listInto(to)
	case *int:
		return numberInto(f, path, to, parseCount)
	case *uint64:
		return numberInto(f, path, to, parseSeed)
	case *int64:
		return numberInto(f, path, to, parseSize)
	case *time.Duration:
		return numberInto(f, path, to, parseDuration)
	case *float64:
		switch {
		case strings.HasSuffix(path, "per_second"):
			return numberInto(f, path, to, parseRate)
		case strings.HasSuffix(path, "ratio"), strings.HasSuffix(path, "rate"):
			return numberInto(f, path, to, parseShare)
		}
		return numberInto(f, path, to, parseNumber)
	}
	if field.Kind() != reflect.Struct {
		return nil
	}
	f.addFields(path+".", field)
	return func(n *yaml.Node) error { return f.fill(path+".", n) }
}

// snake turns MaxAttempts into max_attempts, and OverSDK into over_sdk.
func snake(name string) string {
	var b strings.Builder
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) && (unicode.IsLower(rune(name[i-1])) || i+1 < len(name) && unicode.IsLower(rune(name[i+1]))) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}

func into[T any](to *T, parse func(string) (T, error)) reader {
	return func(n *yaml.Node) (err error) {
		*to, err = scalar(n, parse)
		return err
	}
}

func listInto(to *[]string) reader {
	return func(n *yaml.Node) error {
		for _, item := range items(n) {
			text, err := scalar(item, parseText)
			if err != nil {
				return errors.New("must be a list of plain values")
			}
			*to = append(*to, strings.TrimSpace(text))
		}
		return nil
	}
}

// numberInto refuses a zero that the policy would take for "not set", since one
// who writes max_attempts: 0 does not mean 5.
func numberInto[T comparable](f *form, path string, to *T, parse func(string) (T, error)) reader {
	return func(n *yaml.Node) error {
		var zero T
		zeroOK := slices.Contains(f.zeroOK, path)
		if !zeroOK || !isWord(n, "off", "none") {
			if err := into(to, parse)(n); err != nil || *to != zero {
				return err
			}
		}
		switch {
		case !zeroOK:
			return errors.New("cannot be 0, which stands for the default; give more than 0, or leave it out")
		case f.tuning:
			return errors.New("cannot be turned off in an override; list the chain's policies one by one")
		}
		return nil
	}
}

// word lets a key also be one of words, in any spelling, which calls set.
func (f *form) word(path string, set func(), words ...string) {
	otherwise := f.keys[path]
	f.keys[path] = func(n *yaml.Node) error {
		if isWord(n, words...) {
			set()
			return nil
		}
		return otherwise(n)
	}
}

func isWord(n *yaml.Node, words ...string) bool {
	return n.Kind == yaml.ScalarNode && slices.Contains(words, fold(n.Value))
}

// fill reads a mapping of the keys that start with prefix.
func (f *form) fill(prefix string, n *yaml.Node) error {
	if isNull(n) {
		return nil
	}
	names, usable := map[string]string{}, []string{}
	for path, read := range f.keys {
		if name, ok := strings.CutPrefix(path, prefix); ok && !strings.Contains(name, ".") {
			if names[fold(name)] = name; read != nil {
				usable = append(usable, name)
			}
		}
	}
	if n.Kind != yaml.MappingNode {
		return errors.New("must be a mapping, with keys from " + strings.Join(slices.Sorted(slices.Values(usable)), ", "))
	}

	for _, e := range entries(f.loader, n, fold) {
		name, known := names[fold(e.key)]
		switch path := prefix + name; {
		case !known:
			f.report(e.line, "unknown key %s in %s; %s", quote(e.key), strings.TrimSuffix(f.title+"."+prefix, "."), suggest(e.key, usable))
		case path == "when":
			f.report(e.line, `%s.when can be set only in code; did you mean "statuses"?`, f.title)
		case f.keys[path] == nil:
			f.report(e.line, `%s.%s can be set only in code; make the policy there, and name it with "use"`, f.title, path)
		case isNull(e.value):
			f.report(e.line, "%s.%s has no value", f.title, path)
		default:
			if err := f.keys[path](e.value); err != nil {
				f.report(e.line, "%s.%s %v", f.title, path, err)
			} else {
				f.given[path] = e.line
			}
		}
	}
	return nil
}

// check has trial judge the options, and reports each problem at its key. After a
// misreading, what seems to be missing may only be misspelt, and is passed over.
func (f *form) check(policy entry, trial keel.Policy, misread bool) {
	_, err := trial.Wrap(unusedBase{})
	for _, problem := range settingProblems(err) {
		path := f.inFileTerms(problem.Field)
		line, given := f.given[path]
		if !given && misread {
			continue
		}
		if !given {
			line = policy.line
		}
		f.report(line, "%s %s", strings.TrimSuffix(f.title+"."+path, "."), f.inFileTerms(problem.Cause))
	}
}

func settingProblems(err error) (all []*settings.Problem) {
	switch err := err.(type) { //nolint:errorlint // this is the walk of the tree
	case nil:
	case *settings.Problem:
		all = append(all, err)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			all = append(all, settingProblems(inner)...)
		}
	default:
		all = append(all, &settings.Problem{Cause: "is invalid: " + err.Error()})
	}
	return all
}

var goName = regexp.MustCompile(`\b[A-Z][A-Za-z]*(\.[A-Z][A-Za-z]*)*`)

// inFileTerms respells the Go names in text as the file has them.
func (f *form) inFileTerms(text string) string {
	known := append(slices.Collect(maps.Keys(f.keys)), "unlimited", "no_wait")
	return goName.ReplaceAllStringFunc(text, func(name string) string {
		if i := slices.IndexFunc(known, func(path string) bool { return fold(path) == fold(name) }); i >= 0 {
			return known[i]
		}
		return name
	})
}

func (f *form) has(path string) bool { return f.given[path] != 0 }
