package config_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/keel/keel"

// foreignPackages returns all that building pkg builds, from outside this module
// and the standard library.
func foreignPackages(t *testing.T, pkg string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", pkg).Output()
	require.NoError(t, err)
	return slices.DeleteFunc(strings.Fields(string(out)), func(path string) bool { return strings.HasPrefix(path+"/", module+"/") })
}

func TestTheRootPackageBuildsNoYAMLOrOTelOrRedis(t *testing.T) {
	assert.ElementsMatch(t, []string{
		"github.com/cenkalti/backoff/v7",
		"github.com/hashicorp/go-cleanhttp",
		"github.com/sony/gobreaker/v2",
		"golang.org/x/time/rate",
	}, foreignPackages(t, module))
}

func TestConfigBuildsNoOTelOrRedis(t *testing.T) {
	assert.NotRegexp(t, "opentelemetry|redis", strings.Join(foreignPackages(t, module+"/config"), " "))
}

func TestKeelotelBuildsNoSDK(t *testing.T) {
	assert.NotRegexp(t, "otel/sdk|otelhttp|yaml", strings.Join(foreignPackages(t, module+"/keelotel"), " "))
}
