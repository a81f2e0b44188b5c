package atomicbucket_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

func TestOnlyTheFirstCancelCounts(t *testing.T) {
	tellEach(t, allFamilies, 1, time.Second, func(s story) {
		r := s.reserves(1, 0)
		s.at(ms)
		r.Cancel()
		s.grants(1)
		r.Cancel()
		s.grantsOf(0, 1)
	})
}

func TestADeferredCancelDoesNotUndoASettle(t *testing.T) {
	tellEach(t, burstFamilies, 10, time.Minute, func(s story) {
		for _, actual := range []int64{1, 2, 3, -7} {
			r := s.reserves(2, 0)
			r.Settle(actual)
			r.Cancel()
			r.Settle(9)
		}
		s.has(4)
	})
}

func TestARefusedReservationSettlesNothing(t *testing.T) {
	tellEach(t, allFamilies, 2, time.Minute, func(s story) {
		s.drain()
		before := s.Peek(1)
		s.Reserve(1, 0).Cancel()
		s.Reserve(1, 0).Settle(5)
		new(ab.Reservation).Cancel()
		require.Equal(s, before, s.Peek(1))
	})
}

func TestOnlyTheBucketsBookAhead(t *testing.T) {
	tellPaced(t, func(s story) {
		require.False(s, s.Reserve(1, time.Second-1).Allowed)
		require.Equal(s, time.Second, s.Reserve(1, time.Second).Delay)
	})
	tellEach(t, windowFamilies, 1, time.Second, func(s story) {
		s.reserves(1, 0)
		require.Equal(s, s.Peek(1), s.reserves(1, ab.Never).Decision)
	})
}

func TestALeakyReservationReportsTheRoomInTheQueue(t *testing.T) {
	tell(t, ab.LeakyBucket(1, time.Second, 3), func(s story) {
		for place := range int64(3) {
			require.Equal(s, 2-place, s.reserves(1, time.Duration(place)*time.Second).Remaining)
		}
		require.ErrorIs(s, s.reserves(1, ab.Never).Wait(s.Context()), ab.ErrQueueFull)
		s.at(time.Second).reserves(1, 2*time.Second)
	})
}

var onePerSecond = []ab.Limit{ab.TokenBucket(1, time.Second, 1), ab.LeakyBucket(1, time.Second, 1000)}

// tellPaced tells a story on both buckets, just drained and granting once a second.
func tellPaced(t *testing.T, test func(s story)) {
	t.Helper()
	for _, limit := range onePerSecond {
		t.Run(limit.Algorithm().String(), func(t *testing.T) {
			tell(t, limit, func(s story) {
				s.grants(1)
				test(s)
			})
		})
	}
}

func TestACancelledSlotIsNotGivenOutTwice(t *testing.T) {
	tellPaced(t, func(s story) {
		first := s.reserves(1, time.Second)
		s.reserves(1, 2*time.Second)
		first.Cancel()
		s.reserves(1, 3*time.Second)
	})
}

func TestAReservationSettledBeforeItIsDueKeepsItsSlot(t *testing.T) {
	tell(t, ab.TokenBucket(1, time.Second, 10), func(s story) {
		first, second := s.reserves(10, 0), s.reserves(10, 10*time.Second)
		second.Settle(1)
		s.at(time.Second)
		first.Cancel()
		require.False(s, s.at(10*time.Second).AllowN(10), "the second reservation goes now too")
	})
}

func TestCancellingFromTheBackReturnsEverySlot(t *testing.T) {
	tellPaced(t, func(s story) {
		first, second := s.reserves(1, time.Second), s.reserves(1, 2*time.Second)
		second.Cancel()
		first.Cancel()
		s.reserves(1, time.Second)
	})
}

func TestCancellingInAnyOrderReturnsEverything(t *testing.T) {
	tellEach(t, burstFamilies, 6, time.Minute, func(s story) {
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			held := []*ab.Reservation{s.reserves(1, 0), s.reserves(2, 0), s.reserves(3, 0)}
			for _, i := range order {
				held[i].Cancel()
			}
			s.isFresh()
		}
	})
}

func TestCancelReturnsOnlyWhatHasNotRefilled(t *testing.T) {
	tell(t, ab.TokenBucket(1, time.Second, 10), func(s story) {
		r := s.reserves(4, 0)
		s.grants(6)
		s.at(3 * time.Second).has(3)
		r.Cancel()
		s.has(4)
	})
}

func TestCancelNeverCreditsALaterWindow(t *testing.T) {
	tellEach(t, allFamilies, 10, time.Minute, func(s story) {
		r := s.reserves(5, 0)
		s.at(time.Minute).grants(5)
		before := s.Peek(10)
		r.Cancel()
		require.Equal(s, before, s.Peek(10))
	})
}

func TestCancelFollowsOneChangeOfLimit(t *testing.T) {
	tellEach(t, allFamilies, 10, time.Minute, func(s story) {
		r := s.reserves(4, 0)
		s.at(time.Second).changesTo(s.family().limit(20, time.Minute))
		s.at(2 * time.Second)
		r.Cancel()
		s.isFresh()
	})
}

// In each of these a reservation's cost has already come back by another road,
// and others have spent it since.
func TestAStaleReservationReturnsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		families []family
		goStale  func(s story) *ab.Reservation
	}{
		"after a Reset": {allFamilies, func(s story) *ab.Reservation {
			defer s.Reset()
			return s.reserves(10, 0)
		}},
		"after a Refund and a Reset": {allFamilies, func(s story) *ab.Reservation {
			r := s.reserves(10, 0)
			s.Refund(10)
			s.Reset()
			return r
		}},
		"after a Reset and a slower limit": {allFamilies, func(s story) *ab.Reservation {
			r := s.reserves(10, 0)
			s.Reset()
			s.changesTo(s.family().limit(10, time.Hour))
			if s.family() == slidingLogs {
				s.drain() // in the reservation's own microsecond
			}
			s.at(time.Minute).Sweep()
			return r
		}},
		"refilled early by a Refund": {[]family{tokenBuckets}, func(s story) *ab.Reservation {
			s.grants(5)
			r := s.reserves(5, 0)
			s.Refund(5)
			s.at(5 * time.Second)
			return r
		}},
		"refilled early by a Cancel": {[]family{tokenBuckets}, func(s story) *ab.Reservation {
			first, r := s.reserves(5, 0), s.reserves(5, 0)
			first.Cancel()
			s.at(5 * time.Second)
			return r
		}},
		"refilled under a faster limit": {allFamilies, func(s story) *ab.Reservation {
			r := s.reserves(10, 0)
			s.changesTo(s.family().limit(10, ms))
			s.at(time.Second).changesTo(s.limit)
			return r
		}},
	} {
		t.Run(name, func(t *testing.T) {
			tellEach(t, c.families, 10, 10*time.Second, func(s story) {
				r := c.goStale(s)
				s.AllowN(10)
				s.has(0)
				r.Cancel()
				s.has(0)
			})
		})
	}
}

func TestAReservationRefilledUnderAKeysOwnLimitReturnsNothing(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock := newManualClock()
		l := limiterOf[string](t, f.limit(10, time.Hour), clock.option())
		r := l.Reserve("key", 10, 0)
		require.NoError(t, l.SetKeyLimit("key", f.limit(10, time.Second)))
		clock.advance(2 * time.Second)
		l.Sweep()
		l.ClearKeyLimit("key")
		require.True(t, l.AllowN("key", 10))
		r.Cancel()
		require.False(t, l.Allow("key"))
	})
}

func TestConcurrentLoginsCannotOutrunTheLimit(t *testing.T) {
	tellEach(t, burstFamilies, 5, 15*time.Minute, func(s story) {
		var checked atomic.Int32
		var logins sync.WaitGroup
		for range 200 {
			logins.Go(func() {
				if s.Reserve(1, 0).Allowed {
					checked.Add(1)
					time.Sleep(100 * ms) // the password is wrong
				}
			})
		}
		logins.Wait()
		require.EqualValues(s, 5, checked.Load())
	})
}

func TestSettlingForMoreLeavesDebtOrStopsAtFull(t *testing.T) {
	for f, wait := range map[family]time.Duration{
		tokenBuckets:    90*time.Second + 6*ms,
		leakyBuckets:    150 * time.Second,
		fixedWindows:    2 * time.Minute,
		slidingLogs:     time.Minute,
		slidingCounters: time.Minute + 6*ms,
	} {
		tellEach(t, []family{f}, 10_000, time.Minute, func(s story) {
			s.reserves(1000, 0).Settle(25_000)
			s.refuses(1, wait)
			s.Reset()
			s.Charge(25_000)
			s.refuses(1, wait)
			s.at(wait).grants(1)
		})
	}
}

func TestDebtSaturatesAtTenYears(t *testing.T) {
	tellEach(t, []family{tokenBuckets, leakyBuckets, fixedWindows}, 1e10, time.Second, func(s story) {
		for range 5 {
			s.Charge(math.MaxInt64)
		}
		s.refuses(1e10, 10*year+time.Second)
		s.reserves(1, ab.Never)
		s.at(10*year + time.Second).isFresh()
	}, ab.WithClock(time.Now))
}

func TestReservationWait(t *testing.T) {
	t.Run("sleeps out what is left of the delay", func(t *testing.T) {
		tellPaced(t, func(s story) {
			r := s.reserves(1, time.Second)
			require.NoError(s, r.Wait(s.at(300*ms).Context()))
			require.Equal(s, time.Second, time.Since(midnight))
			require.NoError(s, r.Wait(s.Context()))
			s.refuses(1, time.Second)
		})
	})
	t.Run("cancels when the context ends", func(t *testing.T) {
		tellPaced(t, func(s story) {
			ctx, cancel := context.WithCancel(s.Context())
			time.AfterFunc(500*ms, cancel)
			require.ErrorIs(s, s.reserves(1, time.Second).Wait(ctx), context.Canceled)
			s.refuses(1, 500*ms)
		})
	})
	t.Run("cancels at once if the deadline is too soon", func(t *testing.T) {
		tellPaced(t, func(s story) {
			require.ErrorIs(s, s.reserves(1, time.Second).Wait(s.within(999*ms)), ab.ErrDeadline)
			s.at(0).refuses(1, time.Second)
		})
	})
	t.Run("says why it was refused", func(t *testing.T) {
		tellPaced(t, func(s story) {
			require.ErrorIs(s, s.Reserve(1, 0).Wait(s.Context()), ab.ErrDeadline)
			require.ErrorIs(s, s.Reserve(1001, 0).Wait(s.Context()), ab.ErrNeverFits)
		})
	})
}

func TestPauseHoldsAKeyBackAndAllowsNoBurstAfterwards(t *testing.T) {
	tellEach(t, bucketFamilies, 10, 10*time.Second, func(s story) {
		r := s.reserves(1, 0)
		s.pauses(time.Minute)
		s.pauses(time.Second)
		s.pauses(-time.Second)
		r.Cancel()
		s.Refund(100)
		s.changesTo(s.family().withBurst(10, time.Second, 100))
		s.Sweep()
		s.refuses(1, time.Minute)
		s.at(time.Minute).grantsOf(1, 10)
		s.refuses(1, 100*ms)
	})
}

func TestResetEndsAPause(t *testing.T) {
	tellEach(t, bucketFamilies, 10, time.Second, func(s story) {
		s.pauses(ab.Never)
		s.refuses(1, 10*year)
		s.Reset()
		s.drain()
		s.Refund(10)
		s.isFresh()
	})
}

func TestOnlyTheBucketsPause(t *testing.T) {
	tellEach(t, windowFamilies, 1, time.Second, func(s story) {
		err := s.Pause(time.Minute)
		require.ErrorIs(s, err, errors.ErrUnsupported)
		require.ErrorContains(s, err, s.limit.String())
		s.isFresh()
	})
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
		time.Sleep(time.Minute)
		synctest.Wait()
		require.Less(t, liveHeap()-start, int64(256<<10))
		require.Zero(t, l.Len())
	})
}

// within returns a context whose deadline is d from now.
func (s story) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), d)
	s.Cleanup(cancel)
	return ctx
}

func TestAReservationThatWasGivenBackCannotBeWaitedFor(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		r := limiterOf[string](t, f.limit(10, day)).Reserve("key", 10, 0)
		require.NoError(t, r.Wait(t.Context()))
		require.ErrorIs(t, r.Wait(ended), context.Canceled)
		require.ErrorContains(t, r.Wait(t.Context()), "given back")
	})
}

func TestARefusedReservationSucceedsAfterItsRetryAfterAndNoSooner(t *testing.T) {
	for limit, maxWait := range map[ab.Limit]time.Duration{
		ab.LeakyBucket(1, time.Second, 5): ab.Never,
		ab.LeakyBucket(3, time.Second, 5): 500 * ms,
		ab.TokenBucket(3, time.Second, 5): 2 * time.Second,
	} {
		clock := newManualClock()
		clock.set(midnight)
		l := limiterOf[string](t, limit, clock.option())
		r := l.Reserve("key", 1, maxWait)
		for r.Allowed {
			r = l.Reserve("key", 1, maxWait)
		}
		clock.set(midnight.Add(r.RetryAfter - 1))
		require.False(t, l.Reserve("key", 1, maxWait).Allowed, limit)
		clock.set(midnight.Add(r.RetryAfter))
		require.True(t, l.Reserve("key", 1, maxWait).Allowed, limit)
	}
}
