package redislimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/redislimit"
)

func TestWaitersOnTwoInstancesKeepToOneLimit(t *testing.T) {
	s := startServer(t)
	limits := everyAlgorithm(2, 40*time.Millisecond)
	limits[1] = atomicbucket.LeakyBucket(2, 40*time.Millisecond, 10) // room to queue
	forEach(t, s, limits, func(t *testing.T, limit atomicbucket.Limit) {
		fleet := []*redislimit.Limiter[string]{open(t, s.URL(), limit), open(t, s.URL(), limit)}
		start := time.Now()
		together(2, func(i int) {
			for range 7 {
				assert.NoError(t, fleet[i].Wait(t.Context(), "alice"))
			}
		})
		require.GreaterOrEqual(t, time.Since(start), 5*40*time.Millisecond, "14 need seven periods, less the first and the last")
	})
}

func TestAWaitThatCannotEndFailsAtOnce(t *testing.T) {
	s := startServer(t)
	forEach(t, s, everyAlgorithm(2, 30*day), func(t *testing.T, limit atomicbucket.Limit) {
		l := s.timeMachine(t).open(limit)
		require.NoError(t, l.WaitN(t.Context(), "alice", 0))
		require.ErrorIs(t, l.WaitN(t.Context(), "alice", 3), atomicbucket.ErrNeverFits)
		require.ErrorIs(t, l.WaitN(t.Context(), "alice", -1), atomicbucket.ErrNeverFits)
		require.NoError(t, l.WaitN(t.Context(), "alice", 2))

		before, want := l.Peek("alice", 1), atomicbucket.ErrDeadline
		if limit.Algorithm() == atomicbucket.AlgorithmLeakyBucket {
			want = atomicbucket.ErrQueueFull
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, l.Wait(ctx, "alice"), want)
		require.Equal(t, before, l.Peek("alice", 1))
	})
}

func TestCancelledWaitersCostNothing(t *testing.T) {
	s := startServer(t)
	forEach(t, s, everyAlgorithm(100, 30*day), func(t *testing.T, limit atomicbucket.Limit) {
		l := s.timeMachine(t).open(limit)
		require.True(t, l.AllowN("alice", 50))
		if limit.Algorithm() != atomicbucket.AlgorithmLeakyBucket {
			require.True(t, l.AllowN("alice", 50))
		}
		before := l.Peek("alice", 1)
		ctx, cancel := context.WithCancel(t.Context())
		errs, calls := make(chan error), l.Stats().Calls
		for range 20 {
			go func() { errs <- l.Wait(ctx, "alice") }()
		}
		eventually(t, "the first waiter to ask", func() bool {
			if isBucket(limit) {
				return l.Peek("alice", 1) != before
			}
			return l.Stats().Calls > calls+1
		})
		cancel()
		for range 20 {
			require.ErrorIs(t, <-errs, context.Canceled)
		}
		require.Equal(t, before, l.Peek("alice", 1))
	})
}

func TestWaitersBehindABookingAreTurnedAwayEarly(t *testing.T) {
	l := startServer(t).timeMachine(t).open(atomicbucket.LeakyBucket(1, time.Hour, 4))
	require.True(t, l.Allow("alice"))
	ctx, cancel := context.WithCancel(t.Context())
	head := make(chan error)
	go func() { head <- l.Wait(ctx, "alice") }()
	eventually(t, "the booking", func() bool { return l.Peek("alice", 1).RetryAfter == 2*time.Hour })

	require.ErrorIs(t, l.WaitN(ctx, "alice", 3), atomicbucket.ErrQueueFull)
	soon, release := context.WithTimeout(ctx, 90*time.Minute)
	defer release()
	require.ErrorIs(t, l.Wait(soon, "alice"), atomicbucket.ErrDeadline)
	cancel()
	require.ErrorIs(t, <-head, context.Canceled)
}

func TestAWaiterOnAWindowNoticesAReset(t *testing.T) {
	l := open(t, startServer(t).URL(), atomicbucket.SlidingLog(1, day))
	require.True(t, l.Allow("alice"))
	done := make(chan error)
	go func() { done <- l.Wait(t.Context(), "alice") }()
	eventually(t, "the waiter's refusals", func() bool { return l.Stats().Calls >= 3 })
	l.Reset("alice")
	require.NoError(t, <-done)
	require.False(t, l.Allow("alice"))
}
