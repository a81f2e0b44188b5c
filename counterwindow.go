package atomicbucket

import (
	"math/bits"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// tickOnceAWindow makes g a fixed window, which is a token bucket that refills
// all at once, on each window's edge. Its word is window × count + used.
func (g *gcra) tickOnceAWindow(count uint64) {
	g.token, g.leeway = 1, 1
	g.ticks, g.unitsPerTick = 1, count
}

// counter is the meter of the sliding counter. Its word is
//
//	window | previous | current
//
// where each count is as wide as the limit needs, and the window takes the
// rest: 3 bits at least. It counts from the frame's base, and a frame expires
// before its windows run out, so the number never wraps.
//
// The window is the last in which anything is counted, so that a word is idle
// exactly when its window is two behind.
type counter struct {
	windowsPerNano intmath.Ratio
	count, per     uint64
	width          uint8 // of previous and of current
	mask           uint64
}

func newCounter(l Limit) counter {
	count, per := uint64(l.count), uint64(l.per)
	width := uint8(bits.Len64(count))
	return counter{intmath.NewRatio(1, per), count, per, width, 1<<width - 1}
}

func (c *counter) span() int64 {
	return int64(intmath.MulUpTo(frozen>>(2*c.width), c.per, maxSpan))
}

func (c *counter) join(window uint64, b balance) uint64 {
	return (window<<(c.width&63)|b.previous)<<(c.width&63) | b.current
}

// A position is a key's counts as they stand in the window of some moment.
type position struct {
	balance
	window uint64
	left   uint64 // nanoseconds until the window ends: previous weighs left/per
}

func (c *counter) position(word uint64, at int64) position {
	window := max(c.windowsPerNano.Floor(uint64(at)), c.windowOf(word)) // the clock may step back
	return position{c.countsIn(window, word), window, c.leftOf(window, at)}
}

func (c *counter) windowOf(word uint64) uint64 { return word >> (2 * c.width & 63) }

func (c *counter) leftOf(window uint64, at int64) uint64 {
	return min((window+1)*c.per-uint64(at), c.per)
}

func (c *counter) countsIn(window, word uint64) (b balance) {
	switch window - c.windowOf(word) {
	case 0:
		return balance{word & c.mask, word >> (c.width & 63) & c.mask}
	case 1:
		b.previous = word & c.mask
	}
	return b
}

// admit takes position in its parts, which are inlined where the whole is not.
func (c *counter) admit(word uint64, at, n int64) (next uint64, ok bool) {
	window := max(c.windowsPerNano.Floor(uint64(at)), c.windowOf(word))
	b := c.countsIn(window, word)
	b.current += uint64(n)
	ok = b.current+b.previous <= c.count ||
		b.current <= c.count && intmath.ProductAtMost(b.previous, c.leftOf(window, at), c.count-b.current, c.per)
	return c.join(window, b), ok
}

func (c *counter) wait(word uint64, at, ahead, n int64) time.Duration {
	p := c.position(word, at)
	total := p.current + uint64(ahead) + uint64(n)

	// The cost lands in the first window with room, once an excess has faded
	// from the window before it.
	later := (total - 1) / c.count
	excess, fading := total-later*c.count, p.current
	if later == 0 {
		excess, fading = intmath.Excess(total+p.previous, c.count), max(p.previous, 1)
	} else if ahead > 0 {
		fading = c.count // at best, those ahead fill it
	}
	due := intmath.MulUpTo(p.window+later, c.per, 4*maxSpan) + intmath.MulDivCeil(excess, c.per, fading)
	if due <= (p.window+1)*c.per-p.left {
		return 0
	}
	return time.Duration(int64(due) - at)
}

// used returns the weighted count, rounded up.
func (c *counter) used(p position) uint64 {
	if p.previous == 0 {
		return p.current
	}
	return p.current + intmath.MulDivCeil(p.previous, p.left, c.per)
}

func (c *counter) status(word uint64, at int64) (remaining int64, resetAfter time.Duration) {
	return int64(intmath.Excess(c.count, c.used(c.position(word, at)))), time.Duration(max(0, c.idleAt(word)-at))
}

// charge stops at full.
func (c *counter) charge(word uint64, at, n int64) uint64 {
	if remaining, _ := c.status(word, at); remaining > 0 {
		word, _ = c.admit(word, at, min(n, remaining))
	}
	return word
}

func (c *counter) idleAt(word uint64) int64 { return int64((c.windowOf(word) + 2) * c.per) }

func (c *counter) idleBelow(at int64) uint64 {
	window := intmath.Excess(c.windowsPerNano.Floor(uint64(at)), 1)
	return intmath.MulUpTo(window, 1<<(2*c.width), frozen)
}

func (c *counter) unpack(word uint64, at int64) balance { return c.position(word, at).balance }

func (c *counter) pack(b balance, at int64) uint64 {
	window := c.windowsPerNano.Floor(uint64(at))
	switch {
	case b.current > 0:
		return c.join(window, b)
	case b.previous > 0:
		return c.join(window-1, balance{current: b.previous})
	}
	return c.join(window-2, balance{})
}

// convert keeps both counts if they mean the same under the new limit, and
// otherwise counts their weighted sum in the current window.
func (c *counter) convert(b balance, at int64, to *rule) balance {
	next := &to.counter
	used := c.used(position{balance: b, left: c.per - uint64(at)%c.per})
	if c.per == next.per && max(used, b.previous) <= next.count {
		return b
	}
	return balance{current: min(used, next.count)}
}
