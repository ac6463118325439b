package config_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func write(tb testing.TB, path, text string) {
	tb.Helper()
	require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
}

func fileOf(tb testing.TB, text string) config.File {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "keel.yaml")
	write(tb, path, text)
	return config.File{
		Path:     path,
		Policies: map[string]keel.Policy{"audit": &keel.Bulkhead{Limit: 99}, "broken": nil},
		Stores:   map[string]config.Store{"main": namedStore{name: "main"}, "spare": namedStore{name: "spare"}, "broken": nil},
	}
}

// A namedStore shows in a chain's settings, and is never called.
type namedStore struct {
	config.Store
	name string
}

func (s namedStore) String() string { return s.name }

// withItem returns a file whose one route has item, on line 4.
func withItem(item string) string { return "version: 1\nroutes:\n  \"*\":\n    - " + item + "\n" }

func load(t *testing.T, text string) keel.Routes {
	t.Helper()
	routes, err := fileOf(t, text).Load()
	require.NoError(t, err)
	return routes
}

func described(routes keel.Routes) map[string]string {
	texts := map[string]string{}
	for name, chain := range routes {
		texts[name] = chain.String()
	}
	return texts
}

func problemsOf(t *testing.T, text string) (problems []*config.Problem) {
	t.Helper()
	routes, err := fileOf(t, text).Load()
	require.Error(t, err, text)
	require.Nil(t, routes)
	for _, err := range err.(interface{ Unwrap() []error }).Unwrap() {
		var problem *config.Problem
		require.ErrorAs(t, err, &problem)
		problems = append(problems, problem)
	}
	return problems
}

func registryOf(t *testing.T, base http.RoundTripper, file config.File) *keel.Registry {
	t.Helper()
	routes, err := file.Load()
	require.NoError(t, err)
	reg, err := keel.NewRegistry(base, routes)
	require.NoError(t, err)
	return reg
}

func get(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
