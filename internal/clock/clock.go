// Package clock tells a limiter the time, in nanoseconds since it was made.
package clock

import (
	"sync/atomic"
	"time"
)

// End is where a caller's clock stops, 146 years on. It leaves room to add
// any wait to a reading without overflow.
const End = 1 << 62

// A Clock is a monotonic timeline. It is safe for concurrent use, and never
// locks or allocates.
type Clock struct {
	counting bool // whether cycles is in use
	cycles   interpolator

	epoch   time.Time
	source  func() time.Time // the caller's clock, or nil for the real one
	highest atomic.Int64     // of source's readings
}

// New returns a clock that starts at 0 and follows source, or the real
// monotonic clock if source is nil.
func New(source func() time.Time) *Clock {
	c := &Clock{source: source, epoch: time.Now()}
	if source != nil {
		c.epoch = source()
	}
	// Inside a synctest bubble time.Now has no monotonic part, and cycles
	// say nothing about its time.
	monotonic := c.epoch != c.epoch.Round(0)
	c.counting = source == nil && monotonic && counterUsable()
	c.cycles.anchor.Store(unanchored)
	return c
}

// Epoch returns the wall time at which Now was 0.
func (c *Clock) Epoch() time.Time { return c.epoch }

// Wall returns one moment both by the wall clock, which may step, and as Now gives it.
func (c *Clock) Wall() (wall time.Time, now int64) {
	if c.source != nil {
		now = c.read()
		return c.epoch.Add(time.Duration(now)), now
	}
	wall = time.Now()
	return wall, int64(wall.Sub(c.epoch))
}

// IsReal reports whether the clock is the system's, and so may be read from a timer.
func (c *Clock) IsReal() bool { return c.source == nil }

// Now returns the nanoseconds since the epoch. Between cores it may step back
// by a few hundred.
func (c *Clock) Now() int64 {
	if !c.counting {
		return c.read()
	}
	counter := readCounter()
	if now, ok := c.cycles.at(counter); ok {
		return now
	}
	return c.reanchor(counter)
}

func (c *Clock) reanchor(before uint64) int64 {
	now := c.read()
	if c.cycles.due(now) {
		c.cycles.observe(before, now, readCounter())
	}
	return now
}

func (c *Clock) read() int64 {
	if c.source == nil {
		return int64(time.Since(c.epoch))
	}
	now := min(int64(c.source().Sub(c.epoch)), End)
	for {
		highest := c.highest.Load()
		if now <= highest || c.highest.CompareAndSwap(highest, now) {
			return max(now, highest)
		}
	}
}
