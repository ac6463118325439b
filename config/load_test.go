package config_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/config"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

const ms, sec = time.Millisecond, time.Second

func version1(tb testing.TB) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/version1.yaml")
	require.NoError(tb, err)
	return string(data)
}

func TestVersion1AlwaysMeansTheSame(t *testing.T) {
	when := keel.OnStatus()
	want := keel.Routes{
		"*": keel.Standard(),
		"*.internal": keel.Standard().Tune(
			&keel.Retry{MaxAttempts: 3, Delay: 50 * ms}, &keel.Breaker{BreakFor: 2 * sec}, &keel.Timeout{Patient: time.Minute}),
		"sdk": keel.ForSDK().Tune(&keel.Timeout{Idle: time.Hour}),
		"api.example.com": keel.NewChain(
			&keel.Fallback{When: when, Respond: keel.Static(200, "", ""), Writes: true},
			&keel.Bulkhead{Limit: 99},
			&cache.Policy{
				Name: "pages", MaxBytes: 64 << 20, MaxEntryBytes: 500_000, TTL: 30 * sec, StaleIfError: time.Hour,
				CredentialHeaders: []string{"X-Tenant"},
			},
			&keel.Timeout{Total: time.Minute},
			&resume.Policy{Patience: 10 * sec},
			&keel.Retry{
				Name: "main", MaxAttempts: 4, Delay: 200 * ms, Multiplier: 1.5, MaxDelay: 5 * sec, MaxElapsed: 20 * sec,
				When: when, Budget: keel.Budget{Ratio: 0.1, PerSecond: 5}, OverSDK: true,
			},
			&keel.Hedge{Name: "reads", Delay: 80 * ms, MaxAttempts: 2, When: when, Budget: keel.Budget{Ratio: 0.05, PerSecond: 1}},
			&failover.Policy{
				Name: "regions", Endpoints: []string{"https://api.example.com", "https://eu.example.com"}, AvoidFor: 3 * sec, When: when,
			},
			&keel.RateLimit{Name: "quota", PerSecond: 10, Burst: 20, MaxWait: 2 * sec, FollowServer: true},
			&keel.Bulkhead{Name: "pool", Limit: 50, Queue: 100, MaxWait: sec, Adaptive: true},
			&keel.Breaker{
				Name: "circuit", ConsecutiveFailures: 4, FailureRatio: 0.25, MinCalls: 10, Window: time.Minute,
				BreakFor: 3 * sec, Probes: 2, SlowCall: 2 * sec, Hold: sec, When: when,
			},
			&keel.Timeout{Headers: 2 * sec, Idle: 10 * sec, Patient: time.Minute},
			&chaos.Policy{Name: "drill", Off: true, Rate: 0.05, Seed: 7, Fault: chaos.OneOf(chaos.Refuse(), chaos.Reset(),
				chaos.Status(503), chaos.Error(fmt.Errorf("boom")), chaos.Latency(200*ms), chaos.Cut(1024), chaos.Stall(0))},
		),
		"batch.example.com:8443": keel.NewChain(
			&keel.Retry{MaxAttempts: keel.Unlimited, Backoff: keel.Every(sec), Budget: keel.Budget{Off: true}},
			&keel.Hedge{Budget: keel.Budget{Off: true}},
			&keel.RateLimit{PerSecond: 100, MaxWait: keel.NoWait, LocalPerSecond: 5},
		),
		"plain.example.com": {},
		"shared.example.com": keel.NewChain(
			&cache.Policy{Store: namedStore{name: "main"}},
			&keel.RateLimit{PerSecond: 10, Store: namedStore{name: "main"}},
			keel.Standard().Tune(&keel.Breaker{Store: namedStore{name: "spare"}}),
		),
	}
	assert.Equal(t, described(want), described(load(t, version1(t))))
}

// A new field of a policy joins the format unasked, and for good. When this fails,
// check the key's name, its unit and what 0 means; then add it here, to
// testdata/version1.yaml and to the docs.
func TestTheKeysAreExactlyThese(t *testing.T) {
	docs, err := os.ReadFile("../docs/config.md")
	require.NoError(t, err)
	for item, keys := range map[string]string{
		"?":                    "breaker bulkhead cache chaos failover fallback for_sdk hedge rate_limit resume retry standard timeout use",
		"standard: {?}":        "breaker retry timeout",
		"for_sdk: {?}":         "breaker timeout",
		"retry: {?}":           "backoff budget delay max_attempts max_delay max_elapsed multiplier name over_sdk statuses",
		"retry: {budget: {?}}": "off per_second ratio",
		"breaker: {?}":         "break_for consecutive_failures failure_ratio hold min_calls name probes slow_call statuses store window",
		"timeout: {?}":         "headers idle patient total",
		"bulkhead: {?}":        "adaptive limit max_wait name queue",
		"rate_limit: {?}":      "burst follow_server local_per_second max_wait name per_second store",
		"hedge: {?}":           "budget delay max_attempts name statuses",
		"fallback: {?}":        "body content_type status statuses writes",
		"cache: {?}":           "credential_headers max_bytes max_entry_bytes name stale_if_error store ttl",
		"chaos: {?}":           "enabled fault name rate seed",
		"chaos: {fault: ?}":    "cut error latency refuse reset stall status",
		"failover: {?}":        "avoid_for endpoints name statuses",
		"resume: {?}":          "patience",
	} {
		_, listed, _ := strings.Cut(problemsOf(t, withItem(strings.Replace(item, "?", "zzzzzzzz", 1)))[0].Cause, "expected one of ")
		assert.Equal(t, strings.Fields(keys), strings.Split(listed, ", "), item)
		for key := range strings.FieldsSeq(keys) {
			assert.Regexp(t, "`"+key+"[`:]", string(docs), "the docs must have %s", key)
			assert.Contains(t, version1(t), key)
		}
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThemLoadTheSame(t *testing.T) {
	text := version1(t)
	want := described(load(t, text))
	for name, variant := range map[string]string{
		"BOM":              "\uFEFF" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16LE":         inUTF16(binary.LittleEndian, strings.ReplaceAll(text, "\n", "\r\n")),
		"UTF-16BE":         inUTF16(binary.BigEndian, text),
		"markers":          "---\n" + text + "---\n",
		"no final newline": strings.TrimSpace(text),
		"tabs after keys":  strings.ReplaceAll(text, ": ", ":\t"),
		"hyphens":          strings.ReplaceAll(strings.ReplaceAll(text, "_", "-"), "max-", "Max "),
	} {
		assert.Equal(t, want, described(load(t, variant)), name)
	}
}

func TestJSONLoads(t *testing.T) {
	routes := load(t, "{\n\t\"version\":1,\n\t\"routes\":{\"https:\\/\\/a.test\":[{\"retry\":{\"maxAttempts\":3}},\"for_sdk\"]}\n}")
	assert.Equal(t, described(keel.Routes{"a.test": keel.ForSDK().Outside(&keel.Retry{MaxAttempts: 3})}), described(routes))
}

func TestValuesAsPeopleWriteThem(t *testing.T) {
	for item, want := range map[string]keel.Policy{
		"retry":                          &keel.Retry{},
		"Retry:":                         &keel.Retry{},
		"keel.Retry: {MaxAttempts: '3'}": &keel.Retry{MaxAttempts: 3},
		"retry: {MAX_ATTEMPTS: 010}":     &keel.Retry{MaxAttempts: 10},
		"retry: {max_attempts: 1_000, OverSDK: Yes}":        &keel.Retry{MaxAttempts: 1000, OverSDK: true},
		"retry: {max_attempts: Unlimited}":                  &keel.Retry{MaxAttempts: keel.Unlimited},
		"retry: {delay: 200 ms, max_delay: 1m 30s}":         &keel.Retry{Delay: 200 * ms, MaxDelay: 90 * sec},
		"retry: {delay: 1.5 Seconds, max_delay: 1d}":        &keel.Retry{Delay: 1500 * ms, MaxDelay: 24 * time.Hour},
		"retry: {delay: 5 millis, max_delay: 2 hrs}":        &keel.Retry{Delay: 5 * ms, MaxDelay: 2 * time.Hour},
		"retry: {delay: 0, max_elapsed: off}":               &keel.Retry{Backoff: keel.Every(0)},
		"breaker: {failure_ratio: 50 %, hold: 0s}":          &keel.Breaker{FailureRatio: 0.5},
		"RateLimit: {per_second: 3/5s, max_wait: 0s}":       &keel.RateLimit{PerSecond: 0.6, MaxWait: keel.NoWait},
		"rate-limit: {per_second: 7200 per hour}":           &keel.RateLimit{PerSecond: 2},
		"ratelimit: {per_second: .5, maxWait: NoWait}":      &keel.RateLimit{PerSecond: 0.5, MaxWait: keel.NoWait},
		"bulkhead: {limit: 2.0, max_wait: unlimited}":       &keel.Bulkhead{Limit: 2},
		"hedge: {budget: off}":                              &keel.Hedge{Budget: keel.Budget{Off: true}},
		"cache.Policy: {max_bytes: 1.5Gi, TTL: 5 min}":      &cache.Policy{MaxBytes: 3 << 29, TTL: 5 * time.Minute},
		"cache: {max_bytes: 10MB, credential_headers: X-A}": &cache.Policy{MaxBytes: 1e7, CredentialHeaders: []string{"X-A"}},
		"chaos: {rate: 0, enabled: on, fault: refuse}":      &chaos.Policy{Fault: chaos.Refuse()},
		"ForSDK": keel.ForSDK(),
	} {
		assert.Equal(t, keel.NewChain(want).String(), load(t, withItem(item))["*"].String(), item)
	}
}

func TestAnyDurationOrSizeReadsBackAsGoPrintsIt(t *testing.T) {
	file := fileOf(t, "")
	rapid.Check(t, func(rt *rapid.T) {
		want := &cache.Policy{TTL: time.Duration(rapid.Int64Min(1).Draw(rt, "ttl")), MaxBytes: rapid.Int64Range(1, 1<<53).Draw(rt, "size")}
		write(t, file.Path, withItem(fmt.Sprintf("cache: {ttl: %v, max_bytes: %d}", want.TTL, want.MaxBytes)))
		routes, err := file.Load()
		require.NoError(rt, err)
		assert.Equal(rt, want.String(), routes["*"].String())
	})
}

func TestRoutesMayBePastedURLs(t *testing.T) {
	for key, want := range map[string]string{
		"API.Example.COM":                               "api.example.com",
		"https://api.example.com/":                      "api.example.com",
		"HTTPS://me:s3cret@Api.example.com:8443/v1?k=v": "api.example.com:8443",
		"api.example.com/next?to=https://other.test":    "api.example.com",
		"https://*.example.com":                         "*.example.com",
		"http://[::1]:8080/x":                           "[::1]:8080",
		"Payments":                                      "payments",
	} {
		routes := load(t, fmt.Sprintf("version: 1\nroutes: {%q: standard}", key))
		assert.Equal(t, []string{want}, slices.Collect(maps.Keys(routes)))
	}
}

func TestAnchorsShareSettingsButNotState(t *testing.T) {
	server := httptestutil.NewServer(t, httptestutil.Status(500))
	reg := registryOf(t, server.Transport(), fileOf(t, `
version: 1
shared: &strict
  - breaker: &one {consecutive_failures: 1, break_for: 1h}
routes:
  a: *strict
  b: [*strict, breaker: {<<: *one, ConsecutiveFailures: 2}]
`))
	a, err := reg.Named("a")
	require.NoError(t, err)
	b, err := reg.Named("b")
	require.NoError(t, err)

	err = get(a, server.URL)
	require.NoError(t, err)
	err = get(a, server.URL)
	require.ErrorIs(t, err, keel.ErrCircuitOpen)
	err = get(b, server.URL)
	require.NoError(t, err)
	assert.Equal(t, (&keel.Breaker{ConsecutiveFailures: 2, BreakFor: time.Hour}).String(), reg.Status()[1].Policies[1])
}

func TestFallbackAnswersAsWritten(t *testing.T) {
	server := httptestutil.NewServer(t, httptestutil.Status(503))
	file := fileOf(t, withItem(`fallback: {status: 203, content_type: application/json, body: '{"ok": "é"}'}`))
	var events httptestutil.Recorder
	file.Observer = events.Observe

	resp, err := registryOf(t, server.Transport(), file).Client().Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, []string{"203", "application/json", `{"ok": "é"}`}, []string{resp.Status[:3], resp.Header.Get("Content-Type"), string(body)})
	assert.Equal(t, 1, events.Count(keel.FallbackServed), "the observer is on the chain")
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	_, err := config.File{}.Load()
	assert.ErrorContains(t, err, "File.Path is required")
	_, err = config.File{Path: filepath.Join(t.TempDir(), "absent.yaml")}.Load()
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = config.File{Path: t.TempDir()}.Load()
	assert.ErrorContains(t, err, "is not a regular file")
}

func manyRoutes(n int) string {
	var b strings.Builder
	b.WriteString("version: 1\nx-chain: &c [retry: {max_attempts: 3, delay: 200ms}, breaker: {break_for: 3s}, timeout: {headers: 2s}]\nroutes:\n")
	for i := range n {
		fmt.Fprintf(&b, "  host%d.example.com: *c\n", i)
	}
	return b.String()
}

func TestTenThousandRoutesMayShareAChain(t *testing.T) {
	assert.Len(t, load(t, manyRoutes(10_000)), 10_000)
}

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(n, "routes"), func(b *testing.B) {
			file := fileOf(b, manyRoutes(n))
			for b.Loop() {
				_, err := file.Load()
				require.NoError(b, err)
			}
		})
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{version1(f), manyRoutes(2), withItem("retry: &a {<<: *a}"), inUTF16(binary.BigEndian, withItem("hedge"))} {
		f.Add([]byte(seed))
	}
	file := fileOf(f, "")
	f.Fuzz(func(t *testing.T, data []byte) {
		write(t, file.Path, string(data))
		routes, err := file.Load()
		if err == nil {
			_, err = keel.NewRegistry(nil, routes)
			require.NoError(t, err, "what loads must build")
			return
		}
		for line := range strings.Lines(err.Error()) {
			require.Regexp(t, `^:[1-9]\d*: \S`, strings.TrimPrefix(line, file.Path))
		}
	})
}
