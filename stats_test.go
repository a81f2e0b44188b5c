package atomicbucket_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

func (s story) counted(granted, refused uint64) {
	s.Helper()
	stats := s.Stats()
	require.Equal(s, [2]uint64{granted, refused}, [2]uint64{stats.Granted, stats.Refused})
}

func TestDecisionsAreCountedOnlyOnRequest(t *testing.T) {
	tellDrained(t, time.Second, func(s story) {
		s.Allow()
		s.counted(0, 0)
		require.False(s, s.Stats().CountsDecisions)
	})
}

func TestEachRequestIsCountedOnce(t *testing.T) {
	tellDrained(t, time.Second, func(s story) {
		require.True(s, s.Stats().CountsDecisions)
		s.counted(1, 0)
		s.Allow()
		s.AllowN(-1)
		s.Take(1)
		s.Reserve(1, 0)
		ab.TakeAll(s.Claim(0), s.Claim(1))
		s.waitsIn(s.within(ms), 1).failsAt(0, ab.ErrDeadline)
		s.counted(1, 6)

		s.Peek(1)
		s.Charge(1)
		s.Refund(1)
		s.Reset()
		s.counted(1, 6)

		s.Reserve(1, 0).Cancel()
		ab.TakeAll(s.Claim(1))
		s.waits(1).giveUp()
		s.waits(1).goesAt(time.Second)
		s.counted(4, 6)
	}, ab.WithDecisionCounts())
}

func TestConcurrentDecisionsAreAllCounted(t *testing.T) {
	const callers, keys = 8, 5000
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l := limiterOf[int](t, f.limit(1, time.Hour), newManualClock().option(), ab.WithDecisionCounts())
		batch := make([]int, keys)
		for i := range batch {
			batch[i] = i
		}
		var group sync.WaitGroup
		for range callers / 2 {
			group.Go(func() { flood(l, 0, keys) })
			group.Go(func() { l.AllowEach(batch, make([]bool, keys)) })
		}
		group.Wait()
		stats := l.Stats()
		require.Equal(t, ab.Stats{Keys: keys, Bytes: stats.Bytes, CountsDecisions: true, Granted: keys, Refused: (callers - 1) * keys}, stats)
	})
}

func TestStatsFollowKeysInAndOut(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l := limiterOf[int](t, f.limit(1, time.Second), clock.option())
		flood(l, 0, 10_000)
		full := l.Stats()
		require.Equal(t, ab.Stats{Keys: 10_000, Bytes: full.Bytes}, full)

		clock.advance(time.Minute)
		l.Sweep()
		swept := l.Stats()
		require.Equal(t, ab.Stats{Bytes: swept.Bytes, Evictions: 10_000}, swept)
		require.Less(t, swept.Bytes, full.Bytes/10)
	})
}
