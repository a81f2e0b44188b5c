//go:build unix

package redislimit_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/atomicbucket/atomicbucket/redislimit"
)

const stallTimeout = 300 * time.Millisecond

// stop freezes the server, which goes on accepting connections.
func (s *server) stop() {
	require.NoError(s.t, s.Signal(syscall.SIGSTOP))
	s.t.Cleanup(s.resume)
	eventually(s.t, "the server to stop", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		return s.admin.Do(ctx, s.admin.B().Ping().Build()).Error() != nil
	})
}

func (s *server) resume() { _ = s.Signal(syscall.SIGCONT) }

func TestAStoppedServerCostsTheTimeOutOnlyAtFirst(t *testing.T) {
	for name, callers := range map[string]int{"one caller": 1, "many callers": 3000} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t)
			var h health
			l := open(t, s.URL(), slow(10_000), fallBack, redislimit.WithTimeout(stallTimeout), h.hook())
			remaining(t, l, "alice")
			s.stop()

			sent := l.Stats().Calls
			together(callers, func(int) {
				for range 3 {
					start := time.Now()
					assert.True(t, l.Allow("alice"))
					assert.Less(t, time.Since(start), 10*stallTimeout)
				}
			})
			h.await(t, false)
			calls := l.Stats().Calls
			require.Equal(t, 100, grants(l, "alice", 100))
			require.Equal(t, calls, l.Stats().Calls)

			s.resume()
			require.GreaterOrEqual(t, remaining(t, l, "alice"), 10_000-int64(calls-sent), "late, but at most once")
		})
	}
}

func TestImpatientCallersStillRevealAStall(t *testing.T) {
	s := startServer(t)
	l := open(t, s.URL(), slow(10), redislimit.WithTimeout(time.Second))
	s.stop()
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := l.TakeContext(ctx, "alice", 1)
		cancel()
		require.Equal(t, context.DeadlineExceeded, err)
	}
	eventually(t, "the outage", func() bool { return l.Stats().Outage != nil })
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	for name, mishap := range map[string]func(*server){"up": func(*server) {}, "stopped": (*server).stop, "killed": func(s *server) { s.Kill() }} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t)
			s.do("PING")
			before := goleak.IgnoreCurrent()
			exact := open(t, s.URL(), slow(10_000), redislimit.WithTimeout(stallTimeout))
			leased := open(t, s.URL(), slow(10_000), redislimit.WithTimeout(stallTimeout), redislimit.WithLeases(time.Minute))
			traffic := func(int) { grants(exact, "alice", 10); grants(leased, "bob", 10) }
			together(8, traffic)
			mishap(s)
			together(9, func(i int) {
				if traffic(i); i == 0 {
					exact.Close()
					leased.Close()
				}
			})
			eventually(t, "the goroutines to end", func() bool { return goleak.Find(before) == nil })
		})
	}
}
