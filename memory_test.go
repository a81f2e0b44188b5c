package atomicbucket_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

func TestAnEmptyLimiterTakesUnder4KB(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		limiters := make([]*ab.Limiter[string], 200)
		start := liveHeap()
		for i := range limiters {
			limiters[i] = limiterOf[string](t, f.limit(1_000_000, time.Minute))
		}
		require.Less(t, (liveHeap()-start)/int64(len(limiters)), int64(4096))
		runtime.KeepAlive(limiters)
	})
}

func TestBytesAKey(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		start := liveHeap()
		l := limiterOf[int](t, f.limit(1_000_000, day), newManualClock().option())
		// Tables grow in steps, so the sizes lie close enough to land just after one.
		for keys := 10_000; keys < scaled(150_000); keys += keys / 8 {
			flood(l, l.Len(), keys-l.Len())
			require.Equal(t, keys, l.Len())
			heap := liveHeap() - start
			most := 32 * int64(keys)
			if keys < 100_000 {
				most += 2 << 20 // a small table trades memory for speed
			}
			require.LessOrEqual(t, heap, most, "%.1f bytes each for %d keys", float64(heap)/float64(keys), keys)
			require.InEpsilon(t, heap, l.Stats().Bytes, 0.25, "Stats.Bytes for %d keys", keys)
		}
	})
}

func TestStatsCountWhatKeysHoldBesideTheirWord(t *testing.T) {
	keys := scaled(30_000)
	for name, use := range map[string]func(l *ab.Limiter[int], f family, key int) error{
		"reserved and reset": func(l *ab.Limiter[int], _ family, key int) error {
			l.Reserve(key, 1, 0)
			l.Reset(key)
			l.Allow(key)
			return nil
		},
		"paused":    func(l *ab.Limiter[int], _ family, key int) error { return l.Pause(key, time.Hour) },
		"own limit": func(l *ab.Limiter[int], f family, key int) error { return l.SetKeyLimit(key, f.limit(5, day)) },
		"own limits, all different": func(l *ab.Limiter[int], f family, key int) error {
			return l.SetKeyLimit(key, f.limit(int64(1+key), day))
		},
		"own limits, for keys in use": func(l *ab.Limiter[int], f family, key int) error {
			l.Allow(key)
			return l.SetKeyLimit(key, f.limit(int64(1+key), day))
		},
		"set aside": func(l *ab.Limiter[int], f family, key int) error {
			if l.AllowN(key, 10); key < keys-1 {
				return nil
			}
			return l.SetLimit(f.limit(1, time.Hour))
		},
	} {
		t.Run(name, func(t *testing.T) {
			forFamilies(t, allFamilies, func(t *testing.T, f family) {
				start := liveHeap()
				l := limiterOf[int](t, f.limit(10, day), newManualClock().option())
				allocated := allocatedBy(func() {
					for key := range keys {
						if err := use(l, f, key); err != nil {
							t.Fatal(err)
						}
					}
				})
				require.InEpsilon(t, liveHeap()-start, l.Stats().Bytes, 0.25)
				require.Less(t, allocated/int64(keys), int64(2048), "bytes a key, where rebuilding a shard for each takes more")
			})
		})
	}
}

func TestChecksOfAKnownKeyDoNotAllocate(t *testing.T) {
	ctx, keys, allowed := context.Background(), []string{"key", "key"}, make([]bool, 2)
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		for name, opts := range map[string][]ab.Option{"plain": nil, "every option": {ab.WithSnapshots(), ab.WithDecisionCounts()}} {
			for outcome, step := range map[string]time.Duration{"granted": time.Second, "refused": 0} {
				clock := newManualClock()
				ticking := ab.WithClock(func() time.Time {
					clock.advance(step)
					return clock.now()
				})
				l, b := limiterOf[string](t, f.limit(1, ms), append(opts, ticking)...), bucketOf(t, f.limit(1, ms), append(opts, ticking)...)
				l.Allow("key")
				b.Allow()
				checks := map[string]func(){
					"Allow":     func() { l.Allow("key"); b.Allow() },
					"AllowN":    func() { l.AllowN("key", 1); b.AllowN(1) },
					"AllowEach": func() { l.AllowEach(keys, allowed) },
					"Take":      func() { l.Take("key", 1); b.Take(1) },
					"Peek":      func() { l.Peek("key", 1); b.Peek(1) },
					"Reserve":   func() { l.Reserve("key", 1, 0); b.Reserve(1, 0) },
					"TakeAll":   func() { ab.TakeAll(l.Claim("key", 1), b.Claim(1)) },
				}
				if step > 0 {
					checks["Wait"] = func() { _, _ = l.Wait(ctx, "key"), b.Wait(ctx) }
				}
				for method, check := range checks {
					require.Zero(t, testing.AllocsPerRun(100, check), "%s, %s, %s", method, outcome, name)
				}
			}
		}
	})
}

func TestOnlyASecondGrantGivesALogARing(t *testing.T) {
	clock := newManualClock()
	l := limiterOf[string](t, ab.SlidingLog(3, time.Hour), clock.option())
	require.True(t, l.Allow("key"))
	asAWord := l.Stats().Bytes

	clock.advance(time.Minute)
	require.True(t, l.Peek("key", 2).Allowed)
	require.False(t, l.Take("key", 3).Allowed)
	require.Equal(t, asAWord, l.Stats().Bytes)

	require.True(t, l.AllowN("key", 2))
	require.Greater(t, l.Stats().Bytes, asAWord)
	require.Equal(t, 59*time.Minute, l.Peek("key", 1).RetryAfter, "the first grant keeps its time")
}

func TestASweepTurnsARingWithOneGrantBackIntoAWord(t *testing.T) {
	for name, c := range map[string]struct {
		dropOne func(*manualClock, *ab.Reservation)
		wait    time.Duration // for the grant that is left
	}{
		"cancelled": {func(_ *manualClock, second *ab.Reservation) { second.Cancel() }, 59 * time.Minute},
		"expired":   {func(clock *manualClock, _ *ab.Reservation) { clock.advance(59 * time.Minute) }, time.Minute},
	} {
		clock := newManualClock()
		l := limiterOf[string](t, ab.SlidingLog(5, time.Hour), clock.option())
		require.True(t, l.AllowN("key", 2))
		asAWord := l.Stats().Bytes
		clock.advance(time.Minute)
		c.dropOne(clock, l.Reserve("key", 2, 0))
		require.Greater(t, l.Stats().Bytes, asAWord, name)

		l.Sweep()
		require.Equal(t, asAWord, l.Stats().Bytes, name)
		d := l.Peek("key", 4)
		require.EqualValues(t, 3, d.Remaining, name)
		require.Equal(t, c.wait, d.RetryAfter, name)
	}
}

func TestCancelOnALongLogCopiesNothing(t *testing.T) {
	const grants, rounds = 100_000, 200
	clock := newManualClock()
	l := limiterOf[string](t, ab.SlidingLog(2*grants, time.Hour), clock.option())
	var old []*ab.Reservation
	for i := range grants {
		clock.advance(ms)
		if r := l.Reserve("key", 1, 0); i%(grants/rounds) == 0 {
			old = append(old, r)
		}
	}
	bytes := allocatedBy(func() {
		for _, r := range old {
			clock.advance(ms)
			l.Reserve("key", 1, 0).Cancel()
			r.Cancel()
		}
	})
	require.EqualValues(t, grants-rounds, l.Usage("key"))
	require.Less(t, bytes/rounds, int64(grants/4), "bytes a round, where a copy of the log takes %d", 8*grants)
}

func TestSettlingLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := liveHeap()
		l := limiterOf[int](t, ab.TokenBucket(1, time.Second, 2))
		for key := range 30_000 {
			r := l.Reserve(key, 1, 0)
			l.Allow(key)
			r.Cancel()
			l.Reset(key)
			require.NoError(t, l.Pause(key, time.Second))
		}
		synctest.Sleep(time.Minute)
		require.Less(t, liveHeap()-start, int64(256<<10))
		require.Zero(t, l.Len())
	})
}
