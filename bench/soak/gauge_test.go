package soak

import (
	"math"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Toxiproxy strands goroutines, and their buffers, when a connection breaks with
// data on its way. What has it on the stack is therefore not counted.
const uncounted = "github.com/Shopify/toxiproxy"

// A gauge is what the process holds at one moment.
type gauge struct {
	heap                    float64 // bytes
	goroutines, descriptors int
}

func readGauge(t *testing.T) gauge {
	t.Helper()
	return gauge{goroutines: goroutines(t), descriptors: descriptors(t), heap: heap()}
}

func stacks(t *testing.T) []string {
	t.Helper()
	var dump strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&dump, 2))
	var counted []string
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if !strings.Contains(stack, uncounted) {
			counted = append(counted, stack)
		}
	}
	return counted
}

func goroutines(t *testing.T) int {
	t.Helper()
	return len(stacks(t))
}

func descriptors(t *testing.T) int {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("descriptors are counted in /dev/fd")
	}
	dir, err := os.Open("/dev/fd")
	require.NoError(t, err)
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	require.NoError(t, err)
	return len(names)
}

func profileHeapClosely() { runtime.MemProfileRate = 4 << 10 }

// heap estimates the bytes in use from the memory profile, which knows who allocated them.
func heap() (bytes float64) {
	for range 3 { // pools take two cycles to empty, and the profile lags
		runtime.GC()
	}
	n, _ := runtime.MemProfile(nil, false)
	records := make([]runtime.MemProfileRecord, 2*n+100)
	n, _ = runtime.MemProfile(records, false)
	for _, r := range records[:n] {
		if r.InUseObjects() > 0 && isCounted(r.Stack()) {
			size := float64(r.InUseBytes()) / float64(r.InUseObjects())
			chanceOfSampling := 1 - math.Exp(-size/float64(runtime.MemProfileRate))
			bytes += float64(r.InUseBytes()) / chanceOfSampling
		}
	}
	return bytes
}

func isCounted(stack []uintptr) bool {
	for frames := runtime.CallersFrames(stack); ; {
		frame, more := frames.Next()
		// The record of a goroutine does not say whose it is. Goroutines have their own count.
		if strings.HasPrefix(frame.Function, uncounted) || frame.Function == "runtime.malg" {
			return false
		}
		if !more {
			return true
		}
	}
}

func TestGaugeSeesALeak(t *testing.T) {
	before := readGauge(t)
	const leaks, size = 100, 40 << 10
	for range leaks {
		file, err := os.Open(os.DevNull)
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		held := make([][]byte, size/256)
		for i := range held {
			held[i] = make([]byte, 256)
		}
		go func() {
			<-t.Context().Done()
			runtime.KeepAlive(held)
		}()
	}
	after := readGauge(t)
	assert.InEpsilon(t, leaks, after.goroutines-before.goroutines, 0.1)
	assert.InEpsilon(t, leaks, after.descriptors-before.descriptors, 0.1)
	assert.InEpsilon(t, leaks*size, after.heap-before.heap, 0.5)
}
