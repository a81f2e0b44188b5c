package atomicbucket_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

func TestCallersDelayedInsideTheClockGetNoMoreThanTheLimit(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		for _, kind := range budgetKinds {
			clock := newManualClock()
			var overtaken, granted atomic.Int64
			b := kind.make(t, f.limit(10, 100*ms), ab.WithClock(func() time.Time {
				read := clock.now()
				for range rand.IntN(4) {
					runtime.Gosched()
				}
				if clock.now().After(read) {
					overtaken.Add(1)
				}
				return read
			}))
			var callers sync.WaitGroup
			for range 64 {
				callers.Go(func() {
					for range 50 {
						if clock.advance(ms); b.Allow() {
							granted.Add(1)
						}
					}
				})
			}
			callers.Wait()
			require.Positive(t, overtaken.Load(), "no caller was delayed")
			require.Positive(t, granted.Load())
			require.LessOrEqual(t, granted.Load(), 10+int64(clock.now().Sub(midnight)/(10*ms)), kind.name)
		}
	})
}

func TestWindowNumbersNeverWrap(t *testing.T) {
	forFamilies(t, windowFamilies, func(t *testing.T, f family) {
		// The largest counts leave the fewest bits for the window.
		most := map[family]int64{fixedWindows: 1e12, slidingLogs: 1e6, slidingCounters: 1e9}[f]
		for _, limit := range []ab.Limit{f.limit(1, ms), f.limit(1e6, ms), f.limit(most, 100*time.Second), f.limit(most, 31*day)} {
			_, per := limit.Rate()
			for idle := 2 * per; idle <= 20*year; idle *= 2 {
				for _, kind := range budgetKinds {
					clock := newManualClock()
					b := kind.make(t, limit, clock.option())
					require.True(t, b.AllowN(limit.Burst()))
					clock.advance(idle)
					require.True(t, b.AllowN(limit.Burst()), "%v after %v", limit, idle)
					require.False(t, b.Allow(), "%v after %v", limit, idle)
				}
			}
		}
	})
}

// The key is still a word, on a time base that has run out.
func TestAChargeAfterALongSilenceCounts(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		b := bucketOf(t, f.limit(1_000_000, ms), clock.option())
		require.True(t, b.Allow())
		clock.advance(100 * year)
		b.Charge(1_000_000)
		require.False(t, b.Allow())
		clock.advance(2 * ms)
		require.True(t, b.Allow())
	})
}

func TestWindowsAreAlignedToTheUnixEpoch(t *testing.T) {
	for _, start := range []string{"1969-12-31T23:15:00Z", "0001-01-01T23:15:00Z", "2031-05-05T04:45:00+05:30", "2500-01-01T23:15:00Z"} {
		now, err := time.Parse(time.RFC3339, start)
		require.NoError(t, err)
		b := bucketOf(t, ab.FixedWindow(1, day), ab.WithClock(func() time.Time { return now }))
		require.Equal(t, 45*time.Minute, b.Take(1).ResetAfter, start)
	}
}

func TestABucketsTakeContextIsTake(t *testing.T) {
	clock, limit := newManualClock(), ab.TokenBucket(2, time.Hour, 2)
	d, err := bucketOf(t, limit, clock.option()).TakeContext(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, bucketOf(t, limit, clock.option()).Take(1), d)
}

func TestAllowEachWantsRoomForEveryAnswer(t *testing.T) {
	l := limiterOf[int](t, ab.TokenBucket(1, time.Hour, 1))
	require.Panics(t, func() { l.AllowEach([]int{1, 2}, make([]bool, 1)) })
	allowed := []bool{false, false, true, true}
	l.AllowEach([]int{1, 2, 1}, allowed)
	require.Equal(t, []bool{true, true, false, true}, allowed)
}

func TestMistakesAreNamed(t *testing.T) {
	limit := ab.TokenBucket(1, time.Second, 1)
	for cause, option := range map[string]ab.Option{"nil": nil, "WithMaxKeys": ab.WithMaxKeys(10), "WithTopRefused": ab.WithTopRefused(10)} {
		_, err := ab.NewBucket(limit, option)
		require.ErrorContains(t, err, cause)
	}
	for _, c := range []struct {
		cause  string
		option ab.Option
	}{
		{"nil", nil}, {"WithStripes", ab.WithStripes()}, {"WithLockout", ab.WithLockout(-time.Second)},
		{"WithTopRefused", ab.WithTopRefused(-1)}, {"WithTopRefused", ab.WithTopRefused(1_000_000)},
	} {
		_, err := ab.New[string](limit, c.option)
		require.ErrorContains(t, err, c.cause)
	}

	for maker, b := range map[string]budget{"New": budgetOf(new(ab.Limiter[int]), 0), "NewBucket": new(ab.Bucket)} {
		for method, call := range map[string]func(){
			"Allow": func() { b.Allow() }, "AllowN": func() { b.AllowN(2) }, "Take": func() { b.Take(1) }, "Peek": func() { b.Peek(1) },
			"Wait": func() { _ = b.Wait(t.Context()) }, "Reserve": func() { b.Reserve(1, 0) }, "Charge": func() { b.Charge(1) },
			"Refund": func() { b.Refund(1) }, "Reset": b.Reset, "Usage": func() { b.Usage() }, "Pause": func() { _ = b.Pause(time.Second) },
			"Claim": func() { ab.TakeAll(b.Claim(1)) }, "SetLimit": func() { _ = b.SetLimit(limit) }, "Sweep": b.Sweep, "Stats": func() { b.Stats() },
		} {
			assert.Contains(t, panicOf(call), maker, method)
		}
	}
}

func panicOf(call func()) (text string) {
	defer func() { text = fmt.Sprint(recover()) }()
	call()
	return ""
}
