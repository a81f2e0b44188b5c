package atomicbucket

import (
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// gcra is the generic cell rate algorithm, the meter of both buckets. Its word
// is the moment at which the key is fresh again, on a clock that counts refill:
// spending moves that moment later, and its distance from now is the backlog.
//
// A token is a whole number of units, ceil(per/count), and the clock runs at
// exactly count tokens per period. So a unit is never longer than a nanosecond,
// and the only rounding, of now, cannot accumulate.
//
// A word stays under 2^63: at most 2^61 units pass within a span, and 10 years
// to fill plus 10 of debt, at 10 units a nanosecond at most, are under 2^62.
type gcra struct {
	// The clock is floor(nanoseconds × ticksPerNano) × unitsPerTick.
	ticksPerNano intmath.Ratio
	unitsPerTick uint64

	token uint64
	burst uint64
	// leeway is the backlog allowed for each token of the burst that a request
	// leaves unspent: a token, or 0 in a leaky bucket, which must be empty.
	leeway uint64

	ticks, per uint64 // ticksPerNano as a fraction
	maxBacklog uint64 // where debt saturates
	span       int64
}

func newGCRA(l Limit) gcra {
	count, per := uint64(l.count), uint64(l.per)
	g := gcra{unitsPerTick: 1, token: (per + count - 1) / count, burst: uint64(l.burst), per: per}
	g.ticks, g.leeway = count*g.token, g.token
	switch l.algorithm {
	case AlgorithmLeakyBucket:
		g.leeway = 0
	case AlgorithmFixedWindow:
		g.tickOnceAWindow(count)
	}
	g.ticksPerNano = intmath.NewRatio(g.ticks, per)
	g.span = int64(min(intmath.MulDiv(1<<61, per, g.ticks*g.unitsPerTick), maxSpan))
	g.maxBacklog = g.burst*g.token + g.now(int64(maxFill))
	return g
}

// now reads the refill clock, within the span.
func (g *gcra) now(at int64) uint64 { return g.ticksPerNano.Floor(uint64(at)) * g.unitsPerTick }

// nowOrEnd reads it at any time. Four spans drain every word, and fit in 64 bits.
func (g *gcra) nowOrEnd(at int64) uint64 { return g.now(min(at, 4*g.span)) }

// timeOf returns the first moment at which the refill clock has reached units.
func (g *gcra) timeOf(units uint64) int64 {
	if g.unitsPerTick > 1 {
		units = (units + g.unitsPerTick - 1) / g.unitsPerTick
	}
	if g.ticks == g.per {
		return int64(units)
	}
	return int64(intmath.MulDivCeil(units, g.per, g.ticks))
}

func (g *gcra) admit(word uint64, at, n int64) (next uint64, ok bool) {
	now := g.now(at)
	return max(word, now) + uint64(n)*g.token, word <= now+(g.burst-uint64(n))*g.leeway
}

func (g *gcra) wait(word uint64, at, ahead, n int64) time.Duration {
	return g.drain(word, at, ahead, (g.burst-uint64(n))*g.leeway)
}

// drain returns the time until the backlog, with more tokens added, is down to a level.
func (g *gcra) drain(word uint64, at, more int64, level uint64) time.Duration {
	now := g.now(at)
	backlog := intmath.Excess(word, now) + intmath.MulUpTo(uint64(more), g.token, g.maxBacklog)
	excess := intmath.Excess(backlog, level)
	if excess == 0 {
		return 0
	}
	return time.Duration(g.timeOf(now+excess) - at)
}

func (g *gcra) status(word uint64, at int64) (remaining int64, resetAfter time.Duration) {
	now := g.now(at)
	if word <= now {
		return int64(g.burst), 0
	}
	return int64(intmath.Excess(g.burst*g.leeway, word-now) / g.token), time.Duration(g.timeOf(word) - at)
}

// room returns the whole tokens for which a leaky bucket's queue has room.
func (g *gcra) room(word uint64, at int64) int64 {
	return int64(intmath.Excess(g.burst*g.token, intmath.Excess(word, g.nowOrEnd(at))) / g.token)
}

func (g *gcra) charge(word uint64, at, n int64) uint64 {
	b := g.unpack(word, at)
	b.current += intmath.MulUpTo(uint64(n), g.token, g.maxBacklog)
	return g.pack(b, at)
}

// canBook reports whether n can be charged in full.
func (g *gcra) canBook(word uint64, at, n int64) bool {
	return g.unpack(word, at).current+uint64(n)*g.token <= g.maxBacklog
}

// overbooked reports whether a balance includes grants that are not yet due.
func (g *gcra) overbooked(b balance) bool { return b.current > g.burst*g.leeway }

// pause raises the backlog until one token is due no sooner than until.
func (g *gcra) pause(word uint64, at, until int64) uint64 {
	backlog := g.now(until) - g.now(at) + (g.burst-1)*g.leeway
	return max(word, g.pack(balance{current: backlog}, at))
}

func (g *gcra) idleAt(word uint64) int64 { return g.timeOf(word) }

func (g *gcra) idleBelow(at int64) uint64 { return g.nowOrEnd(at) + 1 }

func (g *gcra) unpack(word uint64, at int64) balance {
	return balance{current: intmath.Excess(word, g.nowOrEnd(at))}
}

func (g *gcra) pack(b balance, at int64) uint64 { return g.now(at) + min(b.current, g.maxBacklog) }

// convert keeps the tokens spent, up to the new burst, and any debt on top.
func (g *gcra) convert(b balance, _ int64, to *rule) balance {
	next := &to.gcra
	debt := intmath.Excess(b.current, g.burst*g.token)
	spent := min(intmath.MulDiv(b.current-debt, next.token, g.token), next.burst*next.token)
	return balance{current: spent + intmath.MulDiv(debt, next.token, g.token)}
}
