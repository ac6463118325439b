package config_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func assertOneProblem(t *testing.T, text string, line int, cause string) {
	t.Helper()
	problems := problemsOf(t, text)
	if assert.Len(t, problems, 1, cause) {
		assert.Contains(t, problems[0].Cause, cause)
		assert.Equal(t, line, problems[0].Line, cause)
	}
}

func TestABadItemIsOneProblemWithItsCause(t *testing.T) {
	for item, cause := range map[string]string{
		"":                          "the item is empty",
		"rety":                      `unknown policy "rety"; did you mean "retry"?`,
		"circuit_breaker":           `did you mean "breaker"?`,
		"retry: 3":                  "retry must be a mapping, with keys from backoff, budget",
		"retry: {max_atempts: 3}":   `unknown key "max_atempts" in retry; did you mean "max_attempts"?`,
		"retry: {attempts: 3}":      `did you mean "max_attempts"?`,
		"retry: {delay:200ms}":      `write "delay: ", with a colon and a space`,
		"timeout: {totl: 1s}":       `did you mean "total"?`,
		"retry: {when: [503]}":      `did you mean "statuses"?`,
		"breaker: {key: tenant}":    "breaker.key can be set only in code",
		"retry: {delay: }":          "retry.delay has no value",
		"retry: {delay: 200}":       `retry.delay is "200", which has no unit; write it as 200ms or 200s`,
		"retry: {delay: 1 5s}":      "must be a duration",
		"retry: {delay: 1m30}":      "must be a duration",
		"retry: {delay: 200000d}":   "must be a duration",
		"retry: {delay: [1s]}":      "must be a single value",
		"retry: {delay: -1s}":       "retry.delay is -1s, but cannot be negative",
		"retry: {backoff: -1s}":     "negative backoff",
		"retry: {multiplier: .nan}": "must be a number",
		"retry: {over_sdk: maybe}":  "must be true or false",

		"retry: {delay: 1s, Delay: 2s}":       `duplicate key "Delay"`,
		"retry: {backoff: 1s, delay: 2s}":     "cannot also have delay",
		"retry: {max_attempts: 0}":            "retry.max_attempts cannot be 0",
		"retry: {max_attempts: 2.5}":          "must be a whole number",
		"retry: {max_attempts: 1e12}":         "must be at most",
		"retry: {max_attempts: -2}":           "must be at least 1, or unlimited",
		"retry: {budget: {ratio: 0}}":         "retry.budget.ratio cannot be 0",
		"retry: {budget: {ratio: -1}}":        "retry.budget.ratio is -1",
		"retry: {budget: {rato: 1}}":          `in retry.budget; did you mean "ratio"?`,
		"retry: {statuses: [503, 999]}":       `is "999", but must be a status from 200 to 599`,
		"retry: {statuses: [504-502]}":        "a range such as 502-504",
		"retry: {<<: 3}":                      "only a mapping",
		"breaker: {failure_ratio: 0%}":        "cannot be 0",
		"breaker: {failure_ratio: 50}":        "breaker.failure_ratio is 50, but must be from 0 to 1",
		"breaker: {failure_ratio: '0,5'}":     "must be a share",
		"timeout":                             "timeout needs total, headers or idle",
		"bulkhead: {queue: 0}":                "bulkhead.limit is required unless adaptive is set",
		"bulkhead: {limit: ten}":              `bulkhead.limit is "ten", but must be a whole number`,
		"bulkhead: {limit: 1, max_wait: 0}":   "bulkhead.max_wait cannot be 0",
		"hedge: {delay: 0s}":                  "hedge.delay cannot be 0",
		"rate_limit: {per_second: 5/0s}":      "must be a rate",
		"cache: {max_bytes: 64 MiBs}":         "must be a size",
		"cache: {max_entry_bytes: 1 GiB}":     "cannot be more than max_bytes",
		"fallback":                            "needs a status or a body",
		"fallback: {body: []}":                "put text that has brackets in quotes",
		"fallback: {status: 99}":              "must be a status",
		"fallback: {content_type: a b}":       "must be a media type",
		"fallback: {content_type: json}":      "must be a media type",
		"failover: {endpoints: [a: b]}":       "must be a list of plain values",
		"failover: {endpoints: [a.test]}":     "failover.endpoints entry 1 must be http",
		"chaos: {fault: refuze}":              `did you mean "refuse"?`,
		"chaos: {fault: latency}":             "chaos.fault.latency has no value",
		"chaos: {fault: {latency: 0s}}":       "the delay must be above 0",
		"chaos: {fault: {reset: 1}}":          "takes no value",
		"chaos: {fault: [{}]}":                "needs the name of a fault",
		"chaos: {fault: []}":                  "there must be a fault to choose",
		"chaos: {seed: -1}":                   "must be a whole number above 0",
		"standard: yes":                       "standard must stand alone",
		"for_sdk: {retry: {}}":                `unknown key "retry" in for_sdk`,
		"standard: {breaker: {hold: 0s}}":     "standard.breaker.hold cannot be turned off in an override",
		"standard: {retry: {multiplier: .5}}": "standard.retry.multiplier is 0.5",
		"use":                                 "use needs the name",
		"use: audti":                          `did you mean "audit"?`,
		"use: broken":                         "is nil in File.Policies",
	} {
		assertOneProblem(t, withItem(item), 4, cause)
	}
}

func TestABadFileIsOneProblemAtItsLine(t *testing.T) {
	const head = "version: 1\nroutes:\n"
	for _, c := range []struct {
		text  string
		line  int
		cause string
	}{
		{"", 1, "the file is empty"},
		{"# nothing\n---\n", 1, "the file is empty"},
		{"- retry", 1, "must be a mapping"},
		{"routes: {}", 1, `needs "version: 1"`},
		{"version: 1", 1, `needs "routes"`},
		{"routes: {}\nversion: 2", 2, `unknown version "2"`},
		{"version: 1\nroutes: {}\nroute: {}", 3, `did you mean "routes"?`},
		{"version: 1\nb.test: &c [retry]\nroutes: {a.test: *c}", 2, `unknown key "b.test"`},
		{"version: 1\ndefaults: &unused [retry]\nroutes: {}", 2, `unknown key "defaults"`},
		{head, 2, "for none, write {}"},
		{head + "  a.test:\n", 3, "for none, write []"},
		{head + "  a.test: []\n  https://A.test/v1: []\n", 4, "repeats the one on line 3"},
		{head + "  a.test, b.test: []\n", 3, "must be one host"},
		{head + "  .test: []\n", 3, "must be one host"},
		{head + "  10.0.0.0/8: []\n", 3, "a range of addresses"},
		{head + "  a.test:99999: []\n", 3, "a port from 1 to 65535"},
		{head + "  [a]: []\n", 3, "a key must be a name"},
		{head + "  a:\n    retry:\n    hedge:\n", 3, "must be a list"},
		{head + "  a:\n    - retry:\n      max_attempts: 3\n", 5, "indent it further"},
		{head + "  a:\n    - breaker:\n        probes: 1\n        window: -1s\n", 6, "breaker.window is -1s"},
		{head + "  a: &c [rety]\n  b: *c\n", 3, "unknown policy"},
		{head + "  a: []\n---\n" + head, 4, "a second YAML document"},
		{head + "  *.a.test: []\n", 3, "put a wildcard route in quotes"},
		{head + "  *: []\n", 3, "put a wildcard route in quotes"},
		{head + "  a:\n    - retry: {delay: 1s\n    - hedge\n", 4, "that starts here"},
		{head + "  a:\n    - retry\n   - hedge\n", 5, "invalid YAML"},
		{head + "  a:\n\t- retry\n", 4, "indented with a tab"},
		{inUTF16(binary.LittleEndian, head+"  a:\n\t- retry\n"), 4, "indented with a tab"},
		{head + "  a:\n    - retry\n\t- hedge\n", 5, "indented with a tab"},
		{head + "  caf\xe9: []\n", 3, "save it as UTF-8"},
		{"version:\u00a01\n\nroutes: {}\n", 1, "no-break space"},
		{"```yaml\n" + head, 1, "Markdown fence"},
		{head + "  a: &self [*self]\n", 3, "refers to itself"},
		{head + "  a: [" + strings.Repeat("retry,", 101) + "]", 3, "the limit is 100"},
	} {
		assertOneProblem(t, c.text, c.line, c.cause)
	}
}

func TestAllProblemsComeAtOnceInOrder(t *testing.T) {
	file := fileOf(t, "version: 1\nroutes:\n  a:\n    - retry:\n        multiplier: 0.1\n        delay: 5\n  b:\n    - use: mine\n")
	file.Policies = nil
	_, err := file.Load()
	assert.EqualError(t, err, file.Path+":5: retry.multiplier is 0.1, but must be from 1 to 1000\n"+
		file.Path+`:6: retry.delay is "5", which has no unit; write it as 5ms or 5s`+"\n"+
		file.Path+`:8: use names "mine", but the program gives no File.Policies`)
}

func TestAFileOfJunkGivesABoundedError(t *testing.T) {
	problems := problemsOf(t, strings.ReplaceAll(manyRoutes(1000), "*c", "junk"))
	require.Len(t, problems, 201)
	assert.Contains(t, problems[200].Cause, "too many problems")
}

func TestTheSizeLimitIsOneMiB(t *testing.T) {
	text := withItem("retry") + "#"
	text += strings.Repeat(" ", 1<<20-len(text))
	assert.Len(t, load(t, text), 1)
	assertOneProblem(t, text+" ", 1, "the limit is 1 MiB")
}

func TestTooManyPoliciesAreRefused(t *testing.T) {
	text := strings.Replace(manyRoutes(1001), "[retry", "["+strings.Repeat("hedge,", 97)+"retry", 1)
	assertOneProblem(t, text, 3, "100100 policies; the limit is 100000")
}

func TestAliasBombsAreRefused(t *testing.T) {
	for _, shape := range []string{"[%s]", "{<<: [%s]}"} {
		text := "version: 1\nx-0: &a0 {retry: }\n"
		for i := 1; i <= 80; i++ {
			text += fmt.Sprintf("x-%d: &a%d "+shape+"\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
		}
		assertOneProblem(t, text+"routes: {a: *a80}", 8, "expand to more than 16 MiB")
	}
	longBody := strings.Replace(manyRoutes(100), "[retry", "[fallback: {body: "+strings.Repeat("x", 500_000)+"}, retry", 1)
	assertOneProblem(t, longBody, 37, "expand to more than 16 MiB")
}

func TestProblemsQuoteNoSecrets(t *testing.T) {
	for _, url := range []string{
		"https://me:SECRET@a.test:0/", "https://a.test:0/SECRET", "https://a.test:0?SECRET", "https://SECRET/x@a.test", "me:SECRET@",
	} {
		for _, text := range []string{
			"version: URL", "URL: 1", "routes: {'URL': [], 'URL': []}", "routes:\n  *URL: []", "URL", withItem("URL"),
			withItem("use: URL"), withItem("retry: {'URL': 1, delay: 'URL', statuses: ['URL']}"), withItem("{retry: , 'URL': }"),
			withItem("failover: {endpoints: ['URL', 'URL']}"), withItem("cache: {credential_headers: ['URL']}"), withItem("chaos: {fault: 'URL'}"),
		} {
			for _, problem := range problemsOf(t, strings.ReplaceAll(text, "URL", url)) {
				assert.NotContains(t, strings.ToUpper(problem.Cause), "SECRET")
			}
		}
	}
}
