package nginx_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Every path is relative to the prefix, so nothing of the system's nginx is touched.
const config = `
daemon off;
%s
pid nginx.pid;
error_log error.log;
worker_processes 2;
events { worker_connections 1024; }
http {
	access_log off;
	client_body_temp_path temp;
	fastcgi_temp_path temp;
	proxy_temp_path temp;
	scgi_temp_path temp;
	uwsgi_temp_path temp;
	server {
		listen %s;
		root %q;
		add_header Served-By %q;
		location /slow { limit_rate 1m; }
	}
}
`

// A server is one nginx: a master process and its workers.
type server struct {
	t                          *testing.T
	binary, prefix, root, addr string
	generation                 int // of the config

	pid    int
	exited chan struct{}
}

// startServer serves the files in root until the test ends.
func startServer(t *testing.T, root string) *server {
	s := &server{t: t, binary: findNginx(t), prefix: t.TempDir(), root: root, addr: freeAddr(t)}
	s.start()
	t.Cleanup(s.kill)
	return s
}

func findNginx(t *testing.T) string {
	for _, name := range []string{"nginx", "/usr/sbin/nginx"} { // Debian puts sbin on root's PATH alone
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("nginx is not installed, and CI=true requires it")
	}
	t.Skip("nginx is not installed")
	return ""
}

// freeAddr picks a port below Linux's ephemeral range, so that no other socket
// is given it while nginx is down.
func freeAddr(t *testing.T) string {
	for range 100 {
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 20000+rand.N(12000))); err == nil {
			require.NoError(t, l.Close())
			return l.Addr().String()
		}
	}
	t.Fatal("found no free port")
	return ""
}

func (s *server) url() string { return "http://" + s.addr }

// name is the Served-By header of responses under the current config.
func (s *server) name() string { return fmt.Sprint(s.addr, "/", s.generation) }

func (s *server) configure() {
	user := ""
	if os.Geteuid() == 0 {
		user = "user root;" // workers would otherwise be nobody, who cannot read the test's files
	}
	s.generation++
	require.NoError(s.t, os.WriteFile(filepath.Join(s.prefix, "nginx.conf"), fmt.Appendf(nil, config, user, s.addr, s.root, s.name()), 0o600))
}

func (s *server) command(args ...string) *exec.Cmd {
	return exec.Command(s.binary, append([]string{"-p", s.prefix, "-c", "nginx.conf", "-e", "error.log"}, args...)...)
}

// start returns once nginx listens, which it does before it writes its pid file.
func (s *server) start() {
	s.configure()
	cmd := s.command()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	require.NoError(s.t, cmd.Start())
	exited := make(chan struct{})
	s.pid, s.exited = cmd.Process.Pid, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()

	await(s.t, "nginx to start", func() bool {
		if !s.running() {
			s.t.Fatalf("nginx exited: %s", s.read("error.log"))
		}
		return bytes.Equal(s.read("nginx.pid"), fmt.Appendln(nil, s.pid))
	})
}

func (s *server) read(name string) []byte {
	content, _ := os.ReadFile(filepath.Join(s.prefix, name)) // it may not be there yet
	return content
}

func (s *server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

// signal runs nginx -s, which finds the master by the pid file in the prefix.
func (s *server) signal(name string) {
	output, err := s.command("-s", name).CombinedOutput()
	require.NoError(s.t, err, "%s", output)
}

func (s *server) reload() {
	s.configure()
	s.signal("reload")
}

// stop is nginx's fast shutdown, which does not wait for responses to finish.
func (s *server) stop() {
	s.signal("stop")
	await(s.t, "nginx to stop", func() bool { return !s.running() })
}

// kill ends the master and its workers, who are alone in its process group.
func (s *server) kill() {
	if s.running() {
		require.NoError(s.t, syscall.Kill(-s.pid, syscall.SIGKILL))
		<-s.exited
	}
}

// await polls, since another process gives nothing to wait on.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// A file is content that its seed and size determine.
type file struct {
	name string
	size int64
	seed byte

	modified time.Time // with the size, what nginx makes the ETag from
}

// oldFile returns a file that was written long ago, on a day of its own for each seed.
func oldFile(name string, size int64, seed byte) file {
	return file{name, size, seed, time.Date(2020, 1, int(seed), 0, 0, 0, 0, time.UTC)}
}

func (f file) content() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{f.seed}), f.size) }

// publish puts f in root, in one step, and returns its SHA-256.
func (f file) publish(t *testing.T, root string) string {
	draft, err := os.CreateTemp(root, "draft")
	require.NoError(t, err)
	sum, _, err := digest(io.TeeReader(f.content(), draft))
	require.NoError(t, err)
	require.NoError(t, draft.Close())
	require.NoError(t, os.Chtimes(draft.Name(), time.Time{}, f.modified))
	require.NoError(t, os.Rename(draft.Name(), filepath.Join(root, f.name)))
	return sum
}

// digest returns the SHA-256 and the size of what r gives before it ends or fails.
func digest(r io.Reader) (sum string, size int64, err error) {
	hash := sha256.New()
	size, err = io.Copy(hash, r)
	return fmt.Sprintf("%x", hash.Sum(nil)), size, err
}
