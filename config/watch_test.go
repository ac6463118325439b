package config_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/config"
	"github.com/keel/keel/httptestutil"
)

func limited(n int) string { return withItem(fmt.Sprintf("bulkhead: {limit: %d}", n)) }

func assertLimit(t *testing.T, reg *keel.Registry, n int) {
	t.Helper()
	assert.Equal(t, []string{(&keel.Bulkhead{Limit: n}).String()}, reg.Status()[0].Policies)
}

// watch starts Watch in a bubble, and returns what it reports.
func watch(t *testing.T, file config.File, reg *keel.Registry) *httptestutil.Recorder {
	events := new(httptestutil.Recorder)
	file.Observer = events.Observe
	go func() { assert.ErrorIs(t, file.Watch(t.Context(), reg), context.Canceled) }()
	synctest.Wait()
	return events
}

func TestWatchAppliesAChangeWithinTwoSeconds(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, dir, text string){
		"in place, with the same size and time": func(t *testing.T, dir, text string) {
			path := filepath.Join(dir, "keel.yaml")
			write(t, path, text)
			require.NoError(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		},
		"renamed over": func(t *testing.T, dir, text string) {
			write(t, filepath.Join(dir, "new"), text)
			require.NoError(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "keel.yaml")))
		},
		"as Kubernetes swaps a ConfigMap": func(t *testing.T, dir, text string) {
			version := t.TempDir()
			write(t, filepath.Join(version, "keel.yaml"), text)
			require.NoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
			_ = os.Symlink("..data/keel.yaml", filepath.Join(dir, "keel.yaml")) // only the first time
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				change(t, dir, limited(1))
				file := config.File{Path: filepath.Join(dir, "keel.yaml")}
				reg := registryOf(t, nil, file)
				events := watch(t, file, reg)
				time.Sleep(10*time.Second + time.Millisecond)

				for n := 2; n <= 3; n++ {
					change(t, dir, limited(n))
					time.Sleep(2 * time.Second)
					assertLimit(t, reg, n)
				}
				assert.Equal(t, []string{"start", "changed", "changed"}, events.Reasons(config.Reloaded))
			})
		})
	}
}

func TestWatchAppliesAChangeMadeBeforeItStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := fileOf(t, limited(1))
		reg := registryOf(t, nil, file)
		write(t, file.Path, limited(2))
		watch(t, file, reg)
		time.Sleep(2 * time.Second)
		assertLimit(t, reg, 2)
	})
}

func TestWatchNeverAppliesAFileInMidWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := fileOf(t, limited(1))
		reg := registryOf(t, nil, file)
		events := watch(t, file, reg)
		time.Sleep(5*time.Second + time.Millisecond)
		events.Reset()

		const start = "version: 1\nroutes:\n  '*':\n    - bulkhead:\n        limit: "
		for _, sofar := range []string{"", start, start + "2", start + "25", start + "250"} {
			write(t, file.Path, sofar)
			time.Sleep(900 * time.Millisecond)
			assertLimit(t, reg, 1)
		}
		time.Sleep(time.Second)
		assertLimit(t, reg, 250)

		write(t, file.Path, "") // written again as it was
		time.Sleep(500 * time.Millisecond)
		write(t, file.Path, start+"250")
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"changed"}, events.Reasons())
	})
}

func TestWatchKeepsTheSettingsAndReportsEachBadFileOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := fileOf(t, limited(1))
		file.Policies["unsound"] = &keel.Timeout{}
		reg := registryOf(t, nil, file)
		events := watch(t, file, reg)

		for _, spoil := range []func(){
			func() { write(t, file.Path, limited(-1)) },
			func() { write(t, file.Path, "") },
			func() { write(t, file.Path, withItem("use: unsound")) },
			func() { require.NoError(t, os.Remove(file.Path)) },
			func() { require.NoError(t, os.Mkdir(file.Path, 0o700)) },
		} {
			spoil()
			time.Sleep(time.Minute)
			assertLimit(t, reg, 1)
		}
		require.Equal(t, []string{"invalid", "invalid", "invalid", "missing", "unreadable"}, events.Reasons(config.Refused))
		assert.ErrorContains(t, events.Events(config.Refused)[0].Err, "keel.yaml:4: bulkhead.limit is -1")

		require.NoError(t, os.Remove(file.Path))
		write(t, file.Path, limited(2))
		time.Sleep(2 * time.Second)
		assertLimit(t, reg, 2)
	})
}

func TestWatchWithNoObserverLogsARefusedFile(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	synctest.Test(t, func(t *testing.T) {
		file := fileOf(t, limited(1))
		reg := registryOf(t, nil, file)
		write(t, file.Path, withItem("rety"))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		assert.ErrorIs(t, file.Watch(ctx, reg), context.DeadlineExceeded)
	})
	assert.Contains(t, logged.String(), "keel.yaml:4: unknown policy")
}

func TestAnOpenCircuitOutlastsAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := httptestutil.Config{InMemory: true}.NewServer(t, httptestutil.Status(500))
		file := fileOf(t, withItem("standard: {retry: {max_attempts: 1}, breaker: {consecutive_failures: 1, break_for: 1h}}"))
		reg := registryOf(t, server.Transport(), file)
		events := watch(t, file, reg)
		err := get(reg.Client(), server.URL)
		require.NoError(t, err)

		write(t, file.Path, withItem("breaker: {consecutive_failures: 9, break_for: 1h}"))
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, events.Count(config.Reloaded))
		err = get(reg.Client(), server.URL)
		assert.ErrorIs(t, err, keel.ErrCircuitOpen)
	})
}

func TestWatchNeedsAPathAndARegistry(t *testing.T) {
	assert.ErrorContains(t, config.File{}.Watch(t.Context(), nil), "File.Path is required")
	assert.ErrorContains(t, config.File{Path: "keel.yaml"}.Watch(t.Context(), nil), "needs a Registry")
}
