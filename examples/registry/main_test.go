package main

import (
	"context"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An awaiter calls done once it has been written all that it wants.
type awaiter struct {
	strings.Builder
	wants []string
	done  func()
}

func (a *awaiter) Write(line []byte) (int, error) {
	n, err := a.Builder.Write(line)
	for _, want := range a.wants {
		if !strings.Contains(a.String(), want) {
			return n, err
		}
	}
	a.done()
	return n, err
}

func TestTheExampleAppliesItsFileAndOpensACircuit(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	out := &awaiter{done: cancel, wants: []string{"applied keel.yaml", "payments.test:80 is open", "catalog.test   [200 OK:10]"}}
	require.NoError(t, run(ctx, "keel.yaml", log.New(out, "", 0)))
	assert.ErrorIs(t, ctx.Err(), context.Canceled, out.String())
}
