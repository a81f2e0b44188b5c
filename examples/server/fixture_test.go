//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket/internal/redisserver"
)

// asServer makes the test binary run main, so that tests drive real processes.
const asServer = "ATOMICBUCKET_TEST_AS_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(asServer) != "" {
		main()
		return
	}
	m.Run()
}

func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"-addr", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(os.Environ(), asServer+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

type server struct {
	t        *testing.T
	cmd      *exec.Cmd
	log      bytes.Buffer // read it only after stop
	curlLine string
	url      string
}

func start(t *testing.T, args ...string) *server {
	s := &server{t: t, cmd: command(t, args...)}
	s.cmd.Stderr = &s.log
	out, err := s.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.cmd.Start())
	t.Cleanup(func() { _ = s.cmd.Wait() })

	for lines := bufio.NewScanner(out); lines.Scan(); {
		if line, ok := strings.CutPrefix(lines.Text(), "Try: "); ok {
			s.curlLine, s.url = line, regexp.MustCompile(`http://[^/]+`).FindString(line)
			return s
		}
	}
	require.FailNow(t, "the server did not start", "%v: %s", s.cmd.Wait(), &s.log)
	return nil
}

// stop asks the server to shut down, and returns its log.
func (s *server) stop() string {
	require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(s.t, s.cmd.Wait(), "%s", &s.log)
	return s.log.String()
}

type reply struct {
	status int
	header http.Header
	body   string
}

// get may be called from any goroutine. A failure gives a status of 0.
func (s *server) get(path string, header http.Header) reply {
	r, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, nil)
	r.Header, r.Close = header, true
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body)}
}

func withKey(key string) http.Header { return http.Header{"X-Api-Key": {key}} }

// statuses sends a request with each key, to the servers in turn.
func statuses(keys string, servers ...*server) (all []int) {
	for i, key := range strings.Split(keys, ",") {
		all = append(all, servers[i%len(servers)].get("/", withKey(key)).status)
	}
	return all
}

func (s *server) metrics() string { return s.get("/metrics", http.Header{}).body }

func startRedis(t *testing.T, config ...string) *redisserver.Server {
	redis, err := redisserver.Start(t.TempDir(), config...)
	if errors.Is(err, redisserver.ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(redis.Kill)
	return redis
}
