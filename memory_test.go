package atomicbucket_test

import (
	"context"
	"runtime"
	"testing"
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
		most := int64(32)
		if f == slidingLogs {
			most = 199 // for one request, however large the count
		}
		start := liveHeap()
		l := limiterOf[int](t, f.limit(1_000_000, day), newManualClock().option())
		// Tables grow in steps, so the sizes lie close enough to land just after one.
		for keys := 10_000; keys < scaled(150_000); keys += keys / 8 {
			flood(l, l.Len(), keys-l.Len())
			require.Equal(t, keys, l.Len())
			heap := liveHeap() - start
			require.LessOrEqual(t, heap, most*int64(keys), "%.1f bytes each for %d keys", float64(heap)/float64(keys), keys)
			require.InEpsilon(t, heap, l.Stats().Bytes, 0.25, "Stats.Bytes for %d keys", keys)
		}
	})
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
