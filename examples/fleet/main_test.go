package main

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(line []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(line)
}

func TestOutagesAndOrdersReachTheLastMember(t *testing.T) {
	var out transcript
	require.NoError(t, run("", 2, &out))
	out.mu.Lock()
	defer out.mu.Unlock()
	assert.Contains(t, out.text.String(), "member 5: open (fleet)")
	assert.Contains(t, out.text.String(), "member 5: isolated (isolate)")
}
