// Package docs_test keeps the Markdown files true.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// files returns the text of the repository's files with an extension, by path.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(".."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path.Ext(name) != extension {
			return err
		}
		text, err := os.ReadFile(path.Join("..", name))
		texts[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

// squeeze drops the differences that indentation and alignment make.
func squeeze(code string) string {
	var lines []string
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

func TestEveryGoSnippetStandsInCompiledCode(t *testing.T) {
	var sources []string
	for _, source := range files(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	block := regexp.MustCompile("(?s)```go\n(.*?)```")
	for name, page := range files(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(page, -1) {
			snippet := squeeze(match[1])
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, snippet) })
			assert.True(t, found, "%s has a snippet that no Go file has:%s", name, snippet)
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := os.Stat(path.Join("..", target))
			assert.NoError(t, err, "%s links to it", name)
			if match[2] != "" {
				assert.Contains(t, anchors(pages[target]), match[2], "%s links to it in %s", name, target)
			}
		}
	}
}

func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for name := range pages {
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "("+name+")")
		}
	}
}
