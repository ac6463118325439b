package page_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel/bench/internal/page"
)

func TestReplaceChangesOnlyItsOwnSection(t *testing.T) {
	const others = "prose\n<!-- begin a -->\nkept\n<!-- end a -->\n"
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte(others+"<!-- begin b -->\nold\n<!-- end b -->\nlast\n"), 0o600))
	table := page.Table{Head: []string{"x", "y"}}
	table.Add("1", "2")

	require.NoError(t, page.Replace(path, "b", table.String()))
	require.ErrorContains(t, page.Replace(path, "c", "lost"), "has no <!-- begin c -->")

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(text), others+"<!-- begin b -->\n\n| x | y |\n|---|---|\n| 1 | 2 |\n\n<sub>"+runtime.Version())
	assert.Contains(t, string(text), "</sub>\n\n<!-- end b -->\nlast\n")
	assert.NotContains(t, string(text), "old\n")
}
