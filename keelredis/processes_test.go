package keelredis_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/keelredis"
)

// With these set, the test binary is one member of a fleet.
const memberRedis, memberURL, memberWorkers = "KEEL_TEST_REDIS", "KEEL_TEST_URL", "KEEL_TEST_WORKERS"

// runMember calls as fast as it may, until its input ends.
func runMember() {
	store := keelredis.New(redis.NewClient(&redis.Options{Addr: os.Getenv(memberRedis)}))
	client, err := keel.NewChain(&keel.RateLimit{PerSecond: 100, Store: store}).Client()
	if err != nil {
		log.Fatal(err)
	}
	workers, _ := strconv.Atoi(os.Getenv(memberWorkers))
	for range workers {
		go func() {
			for {
				resp, err := client.Get(os.Getenv(memberURL))
				if err != nil {
					log.Fatal(err)
				}
				_ = resp.Body.Close()
			}
		}()
	}
	fmt.Println("started")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startMember(t *testing.T, redisAddr, url string, workers int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	member := exec.CommandContext(ctx, os.Args[0])
	member.Env = append(os.Environ(), memberRedis+"="+redisAddr, memberURL+"="+url, memberWorkers+"="+strconv.Itoa(workers))
	member.Stderr = os.Stderr
	input, err := member.StdinPipe()
	require.NoError(t, err)
	output, err := member.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, member.Start())
	t.Cleanup(func() {
		defer cancel()
		assert.NoError(t, input.Close())
		assert.NoError(t, member.Wait())
	})
	require.True(t, bufio.NewScanner(output).Scan())
}

func TestFiveProcessesShareOneRate(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	var mu sync.Mutex
	arrivals := map[string][]time.Time{}
	var total atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		total.Add(1)
		name := strings.TrimPrefix(req.URL.Path, "/")
		arrivals[name] = append(arrivals[name], time.Now())
	}))
	t.Cleanup(origin.Close)
	for _, workers := range []int{1, 2, 8, 20, 100} {
		startMember(t, server.addr, fmt.Sprint(origin.URL, "/", workers), workers)
	}
	started := total.Load()
	eventually(t, "the burst is spent", func() bool { return total.Load() > started+150 })

	from := time.Now()
	time.Sleep(10 * sec) // the measurement
	mu.Lock()
	defer mu.Unlock()
	sum, sent := 0, map[string]int{}
	for name, times := range arrivals {
		for _, at := range times {
			if at.After(from) && at.Sub(from) <= 10*sec {
				sent[name]++
				sum++
			}
		}
	}
	t.Logf("%d calls in 10s; by number of callers in the process: %v", sum, sent)
	assert.InEpsilon(t, 1000, sum, 0.05)
	require.Len(t, sent, 5)
	for name, n := range sent {
		assert.Greater(t, n, 100, "half of a fair share, for the process with %s callers", name)
	}
}
