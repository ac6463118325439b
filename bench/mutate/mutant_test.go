package main

import (
	"slices"
	"strings"
	"testing"
)

func TestEachMutantChangesOneThing(t *testing.T) {
	const prefix = "package p; func f() { "
	mutants, err := mutantsOf("p.go", []byte(prefix+"if !a && b < c { g() }; i++ }"))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range mutants {
		got = append(got, strings.TrimPrefix(string(m.apply()), prefix))
	}
	if want := []string{
		"if !a || b < c { g() }; i++ }",
		"if a && b < c { g() }; i++ }",
		"if !a && b >= c { g() }; i++ }",
		"if !a && b < c {  }; i++ }",
		"if !a && b < c { g() }; i-- }",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
