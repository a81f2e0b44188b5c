package clock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheRealClockTracksTimeSince(t *testing.T) {
	// An anchor lags by a bracket at most, and the scale by one part in agreement.
	const maxLag = maxBracket + reach/agreement
	// The kernel may be slewing its clock by 500 parts in a million.
	const maxLead = reach / 1000

	c := New(nil)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			interpolated := 0
			for time.Since(c.Epoch()) < 200*time.Millisecond || c.counting && interpolated == 0 && time.Since(c.Epoch()) < time.Minute {
				before, now, after := time.Since(c.Epoch()), time.Duration(c.Now()), time.Since(c.Epoch())
				if now < before-maxLag || now > after+maxLead {
					assert.Failf(t, "wrong time", "read %v between %v and %v", now, before, after)
					return
				}
				if _, ok := c.cycles.at(readCounter()); ok {
					interpolated++
				}
			}
			assert.Equal(t, c.counting, interpolated > 0, "whether the counter was used")
		})
	}
	wg.Wait()
}

func TestInABubbleTheClockFollowsFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(nil)
		require.False(t, c.counting)
		time.Sleep(time.Hour + 1)
		require.EqualValues(t, time.Hour+1, c.Now())
	})
}

func TestACallersClockIsHeldAtItsHighestAndStopsAtTheEnd(t *testing.T) {
	start := time.Unix(1000, 0)
	wall := start
	c := New(func() time.Time { return wall })
	for _, step := range []struct {
		wall time.Time
		want int64
	}{
		{start.Add(-time.Second), 0},
		{start.Add(100), 100},
		{start.Add(90), 100},
		{start.Add(101), 101},
		{start.AddDate(500, 0, 0), End},
		{start, End},
	} {
		wall = step.wall
		require.Equal(t, step.want, c.Now())
	}
}
