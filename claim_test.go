package atomicbucket_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

// farStore is a back end that keeps its budgets in buckets, and counts its round trips.
type farStore struct {
	trips, undone int
	err           error
}

type farBudget struct {
	store  *farStore
	bucket *ab.Bucket
}

type farTicket struct {
	*ab.Reservation
	store *farStore
}

func (t farTicket) Wait(ctx context.Context) (ab.Decision, error) {
	return t.Decision, t.Reservation.Wait(ctx)
}

func (t farTicket) Undo() {
	t.store.undone++
	t.Cancel()
}

func (b farBudget) Limiter() any { return b.store }

func (b farBudget) Decide(_ context.Context, requests []ab.RemoteRequest) {
	b.store.trips++
	for i := range requests {
		q := &requests[i]
		switch budget, ours := q.Budget.(farBudget); {
		case !ours:
		case b.store.err != nil:
			q.Answer = &ab.RemoteAnswer{Err: b.store.err}
		case q.Peek:
			q.Answer = &ab.RemoteAnswer{Decision: budget.bucket.Peek(q.Cost)}
		default:
			r := budget.bucket.Reserve(q.Cost, q.MaxWait)
			q.Answer = &ab.RemoteAnswer{Decision: r.Decision, Delay: r.Delay, Ticket: farTicket{r, b.store}}
		}
	}
}

func TestRemoteClaimsShareOneRoundTrip(t *testing.T) {
	store := new(farStore)
	local, wide, tight := bucketOf(t, ab.SlidingLog(3, time.Hour)), bucketOf(t, ab.SlidingLog(9, time.Hour)), bucketOf(t, ab.SlidingLog(1, time.Minute))
	claims := []ab.Claim{ab.RemoteClaim(farBudget{store, wide}, 4), local.Claim(1), ab.RemoteClaim(farBudget{store, tight}, 1)}
	left := func() [2]int64 { return [2]int64{wide.Peek(0).Remaining, local.Peek(0).Remaining} }

	all := ab.ReserveAll(0, claims...)
	require.NoError(t, all.Wait(t.Context()))
	all.At(0).Settle(2)
	require.Equal(t, [2]int64{7, 2}, left())

	d, index := ab.TakeAll(claims...)
	require.False(t, d.Allowed)
	require.Equal(t, 2, index)
	require.Equal(t, [2]int64{7, 2}, left())
	require.Equal(t, farStore{trips: 2, undone: 1}, *store)

	store.err = errors.New("down")
	require.ErrorIs(t, ab.ReserveAll(0, claims...).Wait(t.Context()), store.err)
	require.Equal(t, [2]int64{7, 2}, left())

	local.Charge(2)
	all = ab.ReserveAll(0, claims...)
	require.NoError(t, all.Err, "a refusal needs no second opinion")
	require.Equal(t, 1, all.Index)

	store.err = nil
	tight.Reset()
	d, _ = ab.TakeAll(claims...)
	require.False(t, d.Allowed)
	require.Equal(t, farStore{trips: 5, undone: 1}, *store, "after a local refusal the store is only asked")
}

// doubling is a wrapper that changes one method of the limiter that it embeds.
type doubling struct{ *ab.Limiter[string] }

func (l doubling) TakeContext(ctx context.Context, key string, n int64) (ab.Decision, error) {
	return l.Limiter.TakeContext(ctx, key, 2*n)
}

func TestClaimOfAsksAWrapperThroughItsOwnMethods(t *testing.T) {
	wrapped, first := doubling{limiterOf[string](t, ab.SlidingLog(9, time.Hour))}, bucketOf(t, ab.SlidingLog(2, time.Hour))
	for range 3 {
		ab.TakeAll(first.Claim(1), ab.ClaimOf(wrapped, "key", 1))
	}
	require.EqualValues(t, 5, wrapped.Peek("key", 0).Remaining)

	d, _ := ab.TakeAll(ab.ClaimOf(wrapped, "key", 1), ab.ClaimOf(wrapped, "other", 5))
	require.False(t, d.Allowed)
	require.EqualValues(t, 5, wrapped.Peek("key", 0).Remaining, "an earlier claim is held, and given back")
}

func TestAdmitQueuesAtALeakyBucketWithoutCountingARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf[string](t, ab.Unlimited(), ab.WithDecisionCounts())
		require.NoError(t, l.SetKeyLimit("key", ab.LeakyBucket(1, time.Second, 5)))
		requests, start := make([]ab.Reservations, 6), time.Now()
		for i := range requests {
			go requests[i].Admit(t.Context(), l.Claim("key", 1))
			synctest.Wait()
		}
		require.Equal(t, 2*time.Second, requests[5].RetryAfter)
		require.EqualValues(t, 1, l.Stats().Granted)
		synctest.Sleep(4*time.Second - time.Since(start))
		for i, room := range []int64{4, 1, 2, 3, 4} {
			require.True(t, requests[i].Allowed)
			require.Equal(t, room, requests[i].Remaining)
		}
		require.EqualValues(t, 5, l.Stats().Granted)
		require.EqualValues(t, 1, l.Stats().Refused)
	})
}

func TestAdmitHoldsWithoutAllocating(t *testing.T) {
	a, b := bucketOf(t, ab.TokenBucket(10, time.Hour, 10)), bucketOf(t, ab.FixedWindow(10, time.Hour))
	var all ab.Reservations
	require.Zero(t, testing.AllocsPerRun(100, func() {
		all.Admit(context.Background(), a.Claim(1), b.Claim(1))
		all.Cancel()
	}))
	require.True(t, all.Allowed)
}

func TestZeroClaimPanicsWithTheCause(t *testing.T) {
	b := bucketOf(t, ab.TokenBucket(1, time.Hour, 1))
	require.PanicsWithValue(t, "atomicbucket: a zero Claim has no budget: make claims with a limiter's Claim method",
		func() { ab.TakeAll(b.Claim(1), ab.Claim{}) })
	require.True(t, b.Allow())
}

func TestTakeAllOfNothingIsGranted(t *testing.T) {
	d, index := ab.TakeAll()
	require.True(t, d.Allowed)
	require.Equal(t, -1, index)
}

// A rival drains the last budget from inside the first one's clock, and so
// after TakeAll has looked at it.
func TestTakeAllRollsBackWhenItLosesARace(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		clock, rival := newManualClock(), func() {}
		first := bucketOf(t, f.limit(10, time.Minute), ab.WithClock(func() time.Time {
			rival()
			return clock.now()
		}))
		middle, last := limiterOf[string](t, first.Limit(), clock.option()), bucketOf(t, f.limit(1, time.Minute), clock.option())
		rival = func() { last.Allow() }

		d, index := ab.TakeAll(first.Claim(3), middle.Claim("key", 4), last.Claim(1))
		require.False(t, d.Allowed)
		require.Equal(t, 2, index)
		require.EqualValues(t, 10, first.Peek(0).Remaining)
		require.EqualValues(t, 10, middle.Peek("key", 0).Remaining)
	})
}
