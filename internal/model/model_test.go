package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The limiters are tested against the model, so the model is tested against
// answers worked out on paper.

func at(d time.Duration) time.Time { return time.Unix(0, 0).Add(d) }

func TestTake(t *testing.T) {
	const s = time.Second
	type step struct {
		at   time.Duration
		cost int64
		want Decision
	}
	for name, c := range map[string]struct {
		limit Limit
		steps []step
	}{
		"token bucket": {Limit{TokenBucket, 3, s, 2}, []step{
			{0, 2, Decision{true, 0, 0, 666_666_667}},
			{333_333_333, 1, Decision{false, 0, 1, 333_333_334}},
			{333_333_334, 1, Decision{true, 0, 0, 666_666_666}},
			{s, 3, Decision{false, 2, Never, 0}},
		}},
		"leaky bucket": {Limit{LeakyBucket, 1, s, 5}, []step{
			{0, 2, Decision{true, 0, 0, 2 * s}},
			{s, 1, Decision{false, 0, s, s}},
			{2 * s, 0, Decision{true, 5, 0, 0}},
		}},
		"fixed window": {Limit{FixedWindow, 10, 60 * s, 10}, []step{
			{20 * s, 10, Decision{true, 0, 0, 40 * s}},
			{59 * s, 1, Decision{false, 0, s, s}},
			{60 * s, 1, Decision{true, 9, 0, 60 * s}},
		}},
		"sliding log": {Limit{SlidingLog, 2, 60 * s, 2}, []step{
			{0, 1, Decision{true, 1, 0, 60 * s}},
			{10 * s, 1, Decision{true, 0, 0, 60 * s}},
			{20 * s, 1, Decision{false, 0, 40 * s, 50 * s}},
			{60 * s, 2, Decision{false, 1, 10 * s, 10 * s}},
		}},
		"sliding counter": {Limit{SlidingCounter, 10, 60 * s, 10}, []step{
			{20 * s, 10, Decision{true, 0, 0, 100 * s}},
			{20 * s, 1, Decision{false, 0, 46 * s, 100 * s}},
			{90 * s, 1, Decision{true, 4, 0, 90 * s}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			k := New(c.limit)
			for _, step := range c.steps {
				var got Decision
				k, got = k.Take(at(step.at), step.cost)
				require.Equal(t, step.want, got, "at %v", step.at)
			}
		})
	}
}

func TestCancelReturnsWhatHasNotRefilled(t *testing.T) {
	k, r := New(Limit{TokenBucket, 1, time.Second, 10}).Reserve(at(0), 4, 0)
	k, _ = k.Take(at(0), 6)
	require.EqualValues(t, 4, k.Cancel(at(3*time.Second), r).Peek(at(3*time.Second), 0).Remaining)
	require.EqualValues(t, 5, k.Cancel(at(5*time.Second), r).Peek(at(5*time.Second), 0).Remaining)
}

func TestJudgesAllowOnlyThePromisedRounding(t *testing.T) {
	for name, c := range map[string]struct {
		limit           Limit
		soonest, latest time.Duration // at which a drained key may first be granted
	}{
		"a whole number of nanoseconds": {Limit{TokenBucket, 1, time.Second, 1}, time.Second, time.Second},
		"a bucket, under 1 ns early":    {Limit{TokenBucket, 3, time.Second, 1}, 333_333_333, 333_333_334},
		"a log, under 1 µs late":        {Limit{SlidingLog, 1, time.Second, 1}, time.Second, time.Second + 999},
		"a window, not at all":          {Limit{FixedWindow, 1, time.Second, 1}, time.Second, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			k, _ := New(c.limit).Take(at(0), 1)
			accepts := func(d time.Duration, allowed bool) bool {
				_, err := k.FollowAllow(at(d), 1, allowed)
				return err == nil
			}
			require.False(t, accepts(c.soonest-1, true))
			require.True(t, accepts(c.soonest, true))
			require.True(t, accepts(c.latest-1, false))
			require.False(t, accepts(c.latest, false))
		})
	}
}

func TestJudgesCheckEveryField(t *testing.T) {
	k, _ := New(Limit{TokenBucket, 1, time.Second, 5}).Take(at(0), 3)
	require.NoError(t, k.CheckPeek(at(0), 3, Decision{false, 2, time.Second, 3 * time.Second}))
	for _, wrong := range []Decision{
		{true, 2, time.Second, 3 * time.Second},
		{false, 3, time.Second, 3 * time.Second},
		{false, 2, time.Second + 1, 3 * time.Second},
		{false, 2, time.Second, 3*time.Second - 1},
	} {
		require.Error(t, k.CheckPeek(at(0), 3, wrong), "%+v", wrong)
	}
}
