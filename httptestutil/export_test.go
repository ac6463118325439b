package httptestutil

import (
	"errors"
	"testing"

	"github.com/keel/keel"
)

// Verdict returns what CheckPolicy would report for one clause, without failing t.
func Verdict(t *testing.T, name string, cfg Config, newPolicy func(string) keel.Policy) error {
	t.Helper()
	for _, c := range clauses() {
		if c.name == name {
			return errors.Join(c.check(t, cfg, newPolicy)...)
		}
	}
	t.Fatalf("no clause is named %q", name)
	return nil
}
