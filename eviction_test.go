package atomicbucket_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/internal/model"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first may only have run cleanups and emptied pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func allocatedBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// flood makes one request with each of n keys, and returns how many were granted.
func flood(l *ab.Limiter[int], first, n int) int {
	return countTrue(n, func(i int) bool { return l.Allow(first + i) })
}

// A sweep reads the clock between its steps, so spending from inside the clock
// lands between them: at each in turn, until the sweep has no more.
func TestAKeyThatSpendsDuringASweepIsNotForgiven(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		for step := 1; ; step++ {
			var l *ab.Limiter[int]
			clock, readingsLeft := newManualClock(), 0
			l = limiterOf[int](t, f.limit(1, time.Hour), ab.WithClock(func() time.Time {
				if readingsLeft--; readingsLeft == 0 {
					require.True(t, l.Allow(0))
				}
				return clock.now()
			}))
			flood(l, 0, 2)
			clock.advance(2 * time.Hour)
			readingsLeft = step
			if l.Sweep(); readingsLeft > 0 {
				require.Greater(t, step, 1, "the key never spent during a sweep")
				return
			}
			require.False(t, l.Allow(0), "after spending at reading %d", step)
		}
	})
}

func TestSweepsForgiveNoOne(t *testing.T) {
	forBudgets(t, allFamilies, hourly, func(t *testing.T, b budget) {
		require.Equal(t, 1, countTrue(59*6, func(int) bool {
			defer time.Sleep(10 * time.Second)
			b.Sweep()
			return b.Allow()
		}))
	})
}

func TestSweepEvictsAKeyTheMomentItIsFresh(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l := limiterOf[int](t, f.limit(1, time.Minute), clock.option())
		flood(l, 0, 5000)
		clock.advance(f.recovery(time.Minute) - 1)
		l.Sweep()
		require.Equal(t, 5000, l.Len())
		clock.advance(1)
		l.Sweep()
		require.Zero(t, l.Len())
		require.EqualValues(t, 5000, l.Stats().Evictions)
	})
}

func TestGrowthLosesNoKey(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l := limiterOf[int](t, f.limit(1, time.Hour), newManualClock().option())
		keys := scaled(50_000)
		require.Equal(t, keys, flood(l, 0, keys))
		require.Zero(t, flood(l, 0, keys))
		require.Equal(t, keys, l.Len())
	})
}

func TestNewKeysEvictOldOnesWithoutASweeper(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l := limiterOf[int](t, f.limit(1, time.Second), clock.option())
		for second := range scaled(100) {
			require.Equal(t, 500, flood(l, 500*second, 500))
			clock.advance(time.Second)
		}
		require.Less(t, l.Len(), 5000)
	})
}

func TestAFloodPastTheCapForgivesNoOne(t *testing.T) {
	const drained, rested, maxKeys, newKeys = -1, -2, 100, 10_000
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l := limiterOf[int](t, f.limit(2, time.Hour), clock.option(), ab.WithMaxKeys(maxKeys))
		require.True(t, l.AllowN(drained, 2))
		require.True(t, l.Allow(rested))
		before := l.Peek(rested, 1)

		served := make(map[int]bool)
		for range 3 {
			for key := range newKeys {
				if l.AllowN(key, 2) {
					require.False(t, served[key], "key %d got more than its limit", key)
					served[key] = true
				}
			}
			l.Sweep()
		}
		require.False(t, l.Allow(drained))
		require.Equal(t, before, l.Peek(rested, 1))
		require.Greater(t, len(served), 10*maxKeys)
		require.InDelta(t, maxKeys, l.Len(), maxKeys/8)
		require.GreaterOrEqual(t, l.Stats().Overflowed, uint64(3*(newKeys-2*maxKeys)))

		clock.advance(2 * time.Hour)
		overflowed := l.Stats().Overflowed
		require.Equal(t, maxKeys/2, flood(l, newKeys, maxKeys/2))
		require.Equal(t, overflowed, l.Stats().Overflowed, "the limiter did not reopen")
	})
}

// Keys come and go around a small cap, so shards close and open again and again.
func TestNoKeyGetsMoreThanItsLimitAroundTheCap(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		var overflowed, evictions uint64
		for seed := range seeds(5) {
			random, clock := rand.New(rand.NewPCG(seed, 0)), newManualClock()
			limit := f.withBurst(1+random.Int64N(3), time.Second, 1+random.Int64N(3))
			l := limiterOf[int](t, limit, clock.option(), ab.WithMaxKeys(1+random.IntN(40)))
			keys := slices.Repeat([]model.Key{model.New(model.LimitOf(limit))}, 60)
			for range 2000 {
				key, n := random.IntN(1+random.IntN(len(keys))), 1+random.Int64N(limit.Burst())
				switch choice := random.IntN(100); {
				case choice < 4:
					clock.advance(time.Duration(random.Int64N(int64(time.Second))) >> random.IntN(4))
				case choice < 6:
					l.Sweep()
				case choice < 10:
					l.Reset(key)
					keys[key] = keys[key].Reset(clock.now())
				case choice < 15:
					l.Reserve(key, n, 0).Cancel()
				case choice < 18:
					require.NoError(t, l.SetKeyLimit(key, limit))
					l.ClearKeyLimit(key)
				case l.AllowN(key, n):
					var err error
					keys[key], err = keys[key].FollowAllow(clock.now(), n, true)
					require.NoError(t, err, "seed %d, key %d", seed, key)
				}
			}
			overflowed, evictions = overflowed+l.Stats().Overflowed, evictions+l.Stats().Evictions
		}
		require.Positive(t, overflowed)
		require.Positive(t, evictions)
	})
}

func TestOrdinaryTrafficJustPastASmallCapIsServed(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l := limiterOf[int](t, f.limit(1, time.Hour), newManualClock().option(), ab.WithMaxKeys(10))
		require.GreaterOrEqual(t, flood(l, 0, 60), 54)
	})
}

// A stream makes one request with each of a run of keys that never come back.
type stream struct {
	*ab.Limiter[int]
	clock *manualClock
	next  int
}

func newStream(t *testing.T, limit ab.Limit, maxKeys int) *stream {
	clock := newManualClock()
	return &stream{Limiter: limiterOf[int](t, limit, clock.option(), ab.WithMaxKeys(maxKeys)), clock: clock}
}

// refusedOf spreads keys evenly over d, and returns the share that was refused.
func (s *stream) refusedOf(keys int, d time.Duration) float64 {
	granted := countTrue(keys, func(int) bool {
		s.next++
		s.clock.advance(d / time.Duration(keys))
		return s.Allow(s.next)
	})
	return 1 - float64(granted)/float64(keys)
}

// brief returns a limit with some burst, under which one request holds a key for up to a second.
func (f family) brief(burst int64) ab.Limit {
	switch {
	case f.isBucket():
		return f.withBurst(1, time.Second, burst)
	case f == slidingCounters:
		return f.limit(burst, time.Second/2)
	}
	return f.limit(burst, time.Second)
}

// skipUnderRace is for long runs on one goroutine, in which the detector has nothing to find.
func skipUnderRace(t *testing.T) {
	if raceSlowdown > 1 {
		t.Skip("too slow under the race detector")
	}
}

func TestAFloodEnds(t *testing.T) {
	skipUnderRace(t)
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		maxKeys, refill := 4096, time.Second
		if f == tokenBuckets {
			maxKeys, refill = 8192, 100*time.Second
		}
		s := newStream(t, f.brief(100), maxKeys)
		s.refusedOf(15*10*maxKeys, 15*time.Second)
		require.Positive(t, s.Stats().Overflowed)
		s.refusedOf(int(3*refill/time.Second)*maxKeys*8/10, 3*refill)
		require.Less(t, s.refusedOf(5*maxKeys*8/10, 5*time.Second), 0.001)
	})
}

func TestOneOffKeysAroundTheCapAreServed(t *testing.T) {
	skipUnderRace(t)
	const maxKeys, seconds = 4096, 40
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		require.Less(t, newStream(t, f.brief(10), maxKeys).refusedOf(seconds*maxKeys*9/10, seconds*time.Second), 0.001)
		if f != leakyBuckets { // which has no burst to share
			require.Less(t, newStream(t, f.brief(10), maxKeys).refusedOf(seconds*maxKeys*3/2, seconds*time.Second), 0.01)
		}
	})
}

func TestKeysJustPastALargeCapAreServed(t *testing.T) {
	maxKeys := scaled(1 << 17)
	forFamilies(t, quotaFamilies, func(t *testing.T, f family) {
		s := newStream(t, f.limit(10, time.Minute), maxKeys)
		require.Zero(t, s.refusedOf(maxKeys*103/100, time.Second))
		require.Positive(t, s.Stats().Overflowed)
	})
}

func TestOneKeysLongLimitDoesNotStopEviction(t *testing.T) {
	maxKeys := scaled(100_000)
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		s := newStream(t, f.limit(5, time.Minute), maxKeys)
		require.NoError(t, s.SetKeyLimit(-1, f.limit(1, day)))
		require.True(t, s.Allow(-1))
		require.Zero(t, s.refusedOf(15*maxKeys/10, 15*time.Minute))
		require.Zero(t, s.Stats().Overflowed)
		require.Greater(t, s.Stats().Evictions, uint64(maxKeys/2))
		require.False(t, s.Allow(-1))
	})
}

func TestKeysWithTheirOwnLimitDoNotCountTowardsTheCap(t *testing.T) {
	forFamilies(t, everyFamily, func(t *testing.T, f family) {
		l := limiterOf[int](t, f.limit(1, time.Hour), newManualClock().option(), ab.WithMaxKeys(1000))
		for key := range 1900 {
			if key < 1000 {
				require.NoError(t, l.SetKeyLimit(key, f.limit(2, time.Hour)))
			}
			require.True(t, l.Reserve(key, 1, 0).Allowed)
		}
		require.Zero(t, l.Stats().Overflowed)
		require.Equal(t, 1900, l.Len())
	})
}

func TestAKeyPastTheCapCanBePausedUntilTheTableHoldsTwiceAsMany(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l, key, _ := overflowedKey(t, f, newManualClock())
		require.NoError(t, l.Pause(key, day))
		require.Equal(t, day, l.Peek(key, 1).RetryAfter)
		paused := countTrue(100, func(i int) bool { return l.Pause(-1-i, day) == nil })
		require.InDelta(t, 16, paused, 2)
		require.Less(t, allocatedBy(func() { require.Error(t, l.Pause(-1000, day)) }), int64(4096), "a refusal rebuilds nothing")
	})
}

// What the shared budgets spent under the old limit rounds to nothing under the new,
// so a rebuild always looks worth it, and never frees a slot.
func TestANewKeyIsAnsweredWhenNoRebuildMakesRoom(t *testing.T) {
	const maxKeys = 8
	clock := newManualClock()
	l := limiterOf[int](t, ab.TokenBucket(1, time.Hour, 2), clock.option(), ab.WithMaxKeys(maxKeys))
	flood(l, 0, 3*maxKeys)
	clock.advance(time.Minute)
	require.NoError(t, l.SetLimit(ab.TokenBucket(2, time.Nanosecond, 1)))
	l.Sweep()
	require.GreaterOrEqual(t, flood(l, 100, 3*maxKeys), 2*maxKeys)
}

// overflowedKey returns a full limiter, and a key that has drained a shared budget.
func overflowedKey(t *testing.T, f family, clock *manualClock) (*ab.Limiter[int], int, *ab.Reservation) {
	l := limiterOf[int](t, f.limit(1, time.Hour), clock.option(), ab.WithMaxKeys(16))
	for key := 0; ; key++ {
		if r := l.Reserve(key, 1, 0); l.Stats().Overflowed > 0 {
			require.True(t, r.Allowed)
			return l, key, r
		}
	}
}

func TestNothingIsGivenBackToASharedBudget(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l, key, r := overflowedKey(t, f, newManualClock())
		r.Cancel()
		l.Refund(key, 1)
		l.Reset(key)
		require.False(t, l.Allow(key))
	})
}

func TestAnOverflowedKeyKeepsItsSpendingWhenItGetsRoom(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l, key, _ := overflowedKey(t, f, clock)
		for other := range key {
			l.Reset(other)
		}
		l.Sweep()
		require.False(t, l.Allow(key))
		require.NoError(t, l.SetLimit(f.limit(1, 2*time.Hour)))
		require.False(t, l.Allow(key))
		require.NoError(t, l.SetKeyLimit(key, f.limit(1, 3*time.Hour)))
		require.False(t, l.Allow(key))
		clock.advance(6 * time.Hour)
		require.True(t, l.Allow(key))
	})
}

func TestMemoryIsBoundedUnderAFlood(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		start := liveHeap()
		l := limiterOf[int](t, f.limit(1, time.Hour), newManualClock().option(), ab.WithMaxKeys(2000))
		for key := range scaled(100_000) {
			l.Reserve(key, 1, 0)
			if key >= 2000 {
				l.Reset(key)
				_ = l.Pause(key, time.Hour) // it fails at twice the cap
			}
		}
		require.Less(t, liveHeap()-start, int64(2<<20))
		runtime.KeepAlive(l)
	})
}

func TestMemoryIsGivenBackWhenTrafficStops(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		keys := scaled(100_000)
		if f == tokenBuckets {
			keys *= 10
		}
		synctest.Test(t, func(t *testing.T) {
			start := liveHeap()
			l := limiterOf[int](t, f.limit(1, time.Second))
			require.Equal(t, keys, flood(l, 0, keys))
			full := liveHeap() - start

			synctest.Sleep(5 * time.Second)
			require.Zero(t, l.Len())
			require.Less(t, liveHeap()-start, min(2<<20, full/10))

			flood(l, 0, 10)
			synctest.Sleep(5 * time.Second)
			require.Zero(t, l.Len(), "the sweeper did not start again")
		})
	})
}

func TestDroppedLimitersAreCollected(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		dropped := make([]weak.Pointer[ab.Limiter[int]], 1000)
		for i := range dropped {
			l := limiterOf[int](t, f.limit(1, day))
			flood(l, 0, 10)
			dropped[i] = weak.Make(l)
		}
		require.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
		// Each leaves a timer, until that next fires.
		require.Less(t, liveHeap()-heap, int64(len(dropped)*400))
		for _, l := range dropped {
			require.Nil(t, l.Value())
		}
	})
}

func TestACallersClockIsReadOnlyByItsCalls(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		synctest.Test(t, func(t *testing.T) {
			readings := 0
			l := limiterOf[int](t, f.limit(1, time.Second), ab.WithClock(func() time.Time {
				readings++
				return time.Now()
			}))
			flood(l, 0, 10)
			before := readings
			time.Sleep(time.Hour)
			require.Equal(t, before, readings)
		})
	})
}

func TestLoweringALimitForgivesNoKeyPastTheCap(t *testing.T) {
	high, low := ab.FixedWindow(1000, time.Hour), ab.FixedWindow(10, time.Hour)
	l, err := ab.New[int](high, ab.WithMaxKeys(100), ab.WithClock(func() time.Time { return time.Unix(0, 0) }))
	require.NoError(t, err)
	for key := 1; l.Stats().Overflowed == 0; key++ {
		l.Allow(key)
	}
	require.True(t, l.AllowN(0, l.Peek(0, 1).Remaining))
	require.NoError(t, l.SetLimit(low))
	require.NoError(t, l.SetLimit(high))
	require.Zero(t, l.Peek(0, 1).Remaining)
}

// What is booked under a lowered limit is on top of what was set aside, on a shared budget too.
func TestABookingUnderALoweredLimitIsNotLostPastTheCap(t *testing.T) {
	high, low := ab.TokenBucket(20, time.Minute, 20), ab.TokenBucket(16, time.Minute, 16)
	l := limiterOf[int](t, high, ab.WithMaxKeys(1), newManualClock().option())
	require.True(t, l.Allow(1))
	require.True(t, l.AllowN(0, 20))
	require.NoError(t, l.SetLimit(low))
	require.True(t, l.Reserve(0, 3, ab.Never).Allowed)
	require.NoError(t, l.SetLimit(high))
	require.EqualValues(t, 2, l.Stats().Overflowed)
	require.EqualValues(t, 23, l.Usage(0))
}
