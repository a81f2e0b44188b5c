package conformance

import (
	"context"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

const (
	ms   = time.Millisecond
	day  = 24 * time.Hour
	year = 366 * day
)

// midnight is where a bubble's clock starts.
var midnight = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A manualClock moves only when it is told to.
type manualClock struct{ unixNano atomic.Int64 }

func newManualClock() *manualClock {
	c := new(manualClock)
	c.set(midnight)
	return c
}

func (c *manualClock) now() time.Time          { return time.Unix(0, c.unixNano.Load()) }
func (c *manualClock) set(t time.Time)         { c.unixNano.Store(t.UnixNano()) }
func (c *manualClock) advance(d time.Duration) { c.unixNano.Add(int64(d)) }
func (c *manualClock) option() option          { return withClock(c.now) }

// A story is a budget on a timeline of its own, which starts at midnight. Its
// helpers are named for the outcome that they demand.
type story struct {
	*tester
	Budget
	limit ab.Limit
}

// tell runs a story on every kind of budget, each in a synctest bubble.
func tell(t *tester, limit ab.Limit, test func(s story), opts ...option) {
	t.Helper()
	for _, kind := range t.Kinds {
		t.Run(kind.Name, func(t *tester) {
			t.inBubble(func(t *tester) { test(story{t, kind.make(t, limit, opts...), limit}) })
		})
	}
}

// tellEach tells a story under count per period in each of some algorithms.
func tellEach(t *tester, families []family, count int64, per time.Duration, test func(s story), opts ...option) {
	t.Helper()
	forFamilies(t, families, func(t *tester, f family) { tell(t, f.limit(count, per), test, opts...) })
}

func (s story) family() family { return family{s.limit.Algorithm()} }

// at lets time pass until d after midnight, and everyone who is due act.
func (s story) at(d time.Duration) story {
	s.Helper()
	require.LessOrEqual(s, time.Since(midnight), d, "the story is past that moment")
	synctest.Sleep(time.Until(midnight.Add(d)))
	return s
}

func (s story) after(d time.Duration) story { return s.at(time.Since(midnight) + d) }

func (s story) grants(n int64) {
	s.Helper()
	d := s.Take(n)
	require.True(s, d.Allowed, "a cost of %d at %v: %+v", n, time.Since(midnight), d)
}

func (s story) refuses(n int64, retryAfter time.Duration) {
	s.Helper()
	d := s.Take(n)
	require.Equal(s, retryAfter, d.RetryAfter, "a cost of %d at %v: %+v", n, time.Since(midnight), d)
	require.False(s, d.Allowed)
}

func (s story) drain() {
	s.Helper()
	s.grants(s.limit.Burst())
}

func (s story) has(remaining int64) {
	s.Helper()
	require.Equal(s, remaining, s.Peek(0).Remaining, "remaining at %v", time.Since(midnight))
}

func (s story) uses(n int64) {
	s.Helper()
	require.Equal(s, n, s.Usage(), "usage at %v", time.Since(midnight))
}

func (s story) isFresh() {
	s.Helper()
	d := s.Peek(1)
	require.Equal(s, ab.Decision{Allowed: true, Remaining: d.Limit.Burst(), Limit: d.Limit}, d)
}

// grantsOf makes some calls at one moment, and demands that so many are granted.
func (s story) grantsOf(want, calls int) {
	s.Helper()
	require.Equal(s, want, countTrue(calls, func(int) bool { return s.Allow() }), "granted of %d at %v", calls, time.Since(midnight))
}

func (s story) reserves(n int64, delay time.Duration) *ab.Reservation {
	s.Helper()
	r := s.Reserve(n, ab.Never)
	require.Equal(s, delay, r.Delay, "reserving %d at %v: %+v", n, time.Since(midnight), r.Decision)
	return r
}

func (s story) changesTo(limit ab.Limit) {
	s.Helper()
	require.NoError(s, s.SetLimit(limit))
	if s.differsIn(lazySetLimit) {
		s.Peek(0) // which moves the key
	}
}

func (s story) pauses(d time.Duration) {
	s.Helper()
	require.NoError(s, s.Pause(d))
}

// holder returns the Bucket or the limiter of a budget, as an I if it is one.
func holder[I any](b Budget) (h I, ok bool) {
	if key, isKey := b.(Key[string]); isKey {
		h, ok = key.Of.(I)
	} else {
		h, ok = b.(I)
	}
	return h, ok
}

// sweep evicts idle keys, on a back end that can be told to.
func sweep(b Budget) {
	if h, ok := holder[interface{ Sweep() }](b); ok {
		h.Sweep()
	}
}

func (s story) sweep() { sweep(s.Budget) }

// keys returns how many keys are held, or 0 on a back end that does not say.
func (s story) keys() int {
	if h, ok := holder[interface{ Len() int }](s.Budget); ok {
		return h.Len()
	}
	return 0
}

// keepsNoLine demands that nothing is left on behalf of waiters, on a back end that says.
func (s story) keepsNoLine() {
	s.Helper()
	if h, ok := holder[interface{ Lines() int }](s.Budget); ok {
		require.Zero(s, h.Lines())
	}
}

func countTrue(calls int, call func(i int) bool) (n int) {
	for i := range calls {
		if call(i) {
			n++
		}
	}
	return n
}

// within returns a context whose deadline is d from now.
func (s story) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), d)
	s.Cleanup(cancel)
	return ctx
}
