package keelredis_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if os.Getenv(memberRedis) != "" {
		runMember()
		return
	}
	// Defaults, which the command line overrides. The slow tests mostly wait.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.checks": "25", "test.parallel": "6"} {
		_ = flag.Set(name, value)
	}
	// go-redis redials a lost server once a second, and notices Close only then.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// A server is a redis-server on loopback, or miniredis where there is none.
type server struct {
	t       testing.TB
	addr    string
	args    []string
	process *exec.Cmd
	mini    *miniredis.Miniredis
}

func haveRedis(tb testing.TB) bool {
	tb.Helper()
	_, err := exec.LookPath("redis-server")
	if os.Getenv("CI") == "true" {
		require.NoError(tb, err, "CI must test against a real Redis")
	}
	return err == nil
}

var portsGiven atomic.Int32

// freePort never returns a port twice, nor one that the system might give to
// another socket before Redis has bound it.
func freePort(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		port := strconv.Itoa(10_000 + (os.Getpid()*100+int(portsGiven.Add(1)))%10_000)
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(tb, l.Close())
			return port
		}
	}
	tb.Fatal("found no free port")
	return ""
}

func startRedis(tb testing.TB, args ...string) *server {
	tb.Helper()
	if !haveRedis(tb) {
		mini := miniredis.RunT(tb)
		return &server{t: tb, addr: mini.Addr(), mini: mini}
	}
	port := freePort(tb)
	s := &server{t: tb, addr: "127.0.0.1:" + port}
	s.args = append([]string{"--bind", "127.0.0.1", "--port", port, "--dir", tb.TempDir(), "--save", ""}, args...)
	tb.Cleanup(s.kill)
	s.restart()
	return s
}

// restart starts the server with no data.
func (s *server) restart() {
	if s.mini != nil {
		s.mini.FlushAll()
		require.NoError(s.t, s.mini.Restart())
		return
	}
	s.process = exec.Command("redis-server", s.args...)
	require.NoError(s.t, s.process.Start())
	eventually(s.t, "redis-server listens", func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err == nil && conn.Close() == nil
	})
}

func (s *server) kill() {
	if s.mini != nil {
		s.mini.Close()
	} else if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// freeze keeps the server's connections open, and has it answer nothing until thaw.
func (s *server) freeze() (thaw func()) {
	if s.mini != nil {
		s.mini.Lock()
		return s.mini.Unlock
	}
	signal := func(name string) {
		require.NoError(s.t, exec.Command("sh", "-c", fmt.Sprintf("kill -%s %d", name, s.process.Process.Pid)).Run())
	}
	signal("STOP")
	return func() { signal("CONT") }
}

// client returns a client with go-redis's default options.
func (s *server) client(tb testing.TB) *redis.Client {
	tb.Helper()
	client := redis.NewClient(&redis.Options{Addr: s.addr})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// dump returns every key, with its value as text.
func dump(tb testing.TB, client *redis.Client) map[string]string {
	tb.Helper()
	ctx, all := context.Background(), map[string]string{}
	keys, err := client.Keys(ctx, "*").Result()
	require.NoError(tb, err)
	for _, key := range keys {
		switch client.Type(ctx, key).Val() {
		case "string":
			all[key] = client.Get(ctx, key).Val()
		case "hash":
			all[key] = fmt.Sprintf("%q", client.HGetAll(ctx, key).Val())
		case "zset":
			for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				all[key] += fmt.Sprintf("%s=%.0f;", z.Member, z.Score)
			}
		}
	}
	return all
}

// eventually polls in real time, for what other processes do.
func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	require.Eventually(tb, holds, 20*time.Second, 10*time.Millisecond, what)
}
