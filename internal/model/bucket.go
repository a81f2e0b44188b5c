package model

import (
	"math/big"
	"time"
)

// bucket is a token bucket or a leaky bucket: a level, in tokens, that spending
// raises and that falls continuously.
type bucket struct {
	limit Limit
	now   int64
	level *big.Rat
	// A limiter that rounds may have any level from low to high, and may run
	// under 1 ns ahead of that. Both equal level until something leaves
	// room for doubt: a change of limit, saturated debt, a disturbed reservation.
	low, high *big.Rat

	// These let a reservation see what has happened since it was made.
	changes  int
	returned *big.Rat // the most that refunds and cancels have taken off

	shortfall time.Duration // by how much refill rounding has lowered the ceiling
}

func newBucket(limit Limit, now int64) bucket {
	return bucket{limit: limit, now: now, level: zero, low: zero, high: zero, returned: zero}
}

// refill is how many tokens come back in d.
func (l Limit) refill(d time.Duration) *big.Rat {
	return mul(whole(int64(d)), big.NewRat(l.Count, int64(l.Per)))
}

// move applies f, which must keep order, to the level and its bounds.
func (b bucket) move(f func(level *big.Rat) *big.Rat) bucket {
	level := f(b.level)
	if b.low == b.level && b.high == b.level {
		b.low, b.high = level, level
	} else {
		b.low, b.high = f(b.low), f(b.high)
	}
	b.level = level
	return b
}

func (b bucket) lower(tokens *big.Rat) bucket {
	return b.move(func(level *big.Rat) *big.Rat { return excess(level, tokens) })
}

// timeToFallTo is the time until the level is at most target.
func (b bucket) timeToFallTo(target *big.Rat) time.Duration {
	return time.Duration(ceil(quo(excess(b.level, target), b.limit.refill(1))))
}

func (b bucket) at(now int64) ledger {
	if now > b.now {
		b = b.lower(b.limit.refill(time.Duration(now - b.now)))
		b.now = now
	}
	return b
}

func (b bucket) unspent() int64 { return floor(excess(whole(b.limit.Burst), b.level)) }

func (b bucket) remaining() int64 {
	if b.limit.Algorithm == LeakyBucket && b.level.Sign() > 0 {
		return 0
	}
	return b.unspent()
}

// threshold is the highest level at which n goes at once.
func (b bucket) threshold(n int64) *big.Rat {
	if b.limit.Algorithm == LeakyBucket {
		return zero
	}
	return whole(b.limit.Burst - n)
}

func (b bucket) wait(n int64) time.Duration { return b.timeToFallTo(b.threshold(n)) }

// ceiling is the level at which debt saturates.
func (b bucket) ceiling() *big.Rat { return add(whole(b.limit.Burst), b.limit.refill(maxDebt)) }

func (b bucket) belowCeilingWith(n int64) bool {
	return !less(sub(b.ceiling(), b.limit.refill(b.shortfall)), add(b.level, whole(n)))
}

func (b bucket) resetAfter() time.Duration { return b.timeToFallTo(zero) }

func (b bucket) spend(n int64) ledger {
	b.changes++
	return b.move(func(level *big.Rat) *big.Rat { return add(level, whole(n)) })
}

func (b bucket) saturate() bucket {
	most := b.ceiling()
	b = b.move(func(level *big.Rat) *big.Rat { return least(level, most) })
	b.low = least(b.low, sub(most, b.limit.refill(1)))
	return b
}

func (b bucket) charge(n int64) ledger { return b.spend(n).(bucket).saturate() }

func (b bucket) refund(n int64) ledger {
	b.changes, b.returned = b.changes+1, add(b.returned, least(whole(n), b.high))
	return b.lower(whole(n))
}

func (b bucket) pause(d time.Duration) ledger {
	b.changes++
	paused := add(b.threshold(1), b.limit.refill(d))
	return b.move(func(level *big.Rat) *big.Rat { return greatest(level, paused) }).saturate()
}

// giveBack takes refill to be first in, first out, so a reservation is the last
// of the level that it left to refill. What was returned since may have moved it
// forward, by an amount that only a full history could tell.
func (b bucket) giveBack(r Reservation, n int64) ledger {
	alone := r.after.at(b.now).(bucket) // had nothing happened since
	if alone.high.Sign() == 0 {
		return b
	}
	if n < r.cost && b.now < r.made+int64(r.Delay) {
		b.low = excess(b.low, whole(n)) // the rest still goes when it is due, so nothing need come back
		return b
	}
	moved, tick, full := sub(b.returned, alone.returned), b.limit.refill(1), b.threshold(0)
	disturbed := b.changes != alone.changes
	surely, likely, atMost := excess(alone.low, moved), excess(alone.level, moved), alone.high
	if disturbed || alone.low.Cmp(alone.high) != 0 {
		surely, atMost = excess(surely, tick), add(atMost, tick)
	}

	// Nothing comes back while the key is booked into the future behind it.
	if disturbed && less(full, b.high) {
		surely = zero
	}
	if less(alone.level, b.level) && less(full, b.level) {
		likely = zero
	}
	if less(add(greatest(alone.high, full), tick), b.low) {
		return b
	}

	lower := func(level, by *big.Rat) *big.Rat { return excess(level, least(whole(n), by)) }
	b.low, b.level, b.high = lower(b.low, atMost), lower(b.level, likely), lower(b.high, surely)
	b.changes, b.returned = b.changes+1, add(b.returned, least(whole(n), atMost))
	return b
}

// resetsAfter narrows the doubt about the level to what a limiter has shown.
func (b bucket) resetsAfter(d time.Duration) bucket {
	b.low = least(greatest(b.low, b.limit.refill(d-1)), b.high)
	b.high = greatest(least(b.high, b.limit.refill(d)), b.low)
	b.level = least(greatest(b.level, b.low), b.high)
	return b
}

func (b bucket) under(limit Limit) ledger {
	old := b.limit
	if b.high.Sign() > 0 {
		b.low, b.high = excess(b.low, old.refill(1)), add(b.high, old.refill(1))
	}
	b.limit = limit
	b = b.move(func(level *big.Rat) *big.Rat {
		debt := excess(level, whole(old.Burst))
		return add(least(sub(level, debt), whole(limit.Burst)), debt)
	}).saturate()
	b.low = excess(b.low, limit.refill(2)) // the spending and the debt are each rounded
	return b
}

func (b bucket) bounds() (lenient, strict ledger) {
	// Levels and thresholds are multiples of 1/Per, so this is the most that is
	// under 1 ns of refill and can make a difference.
	early := big.NewRat(b.limit.Count-1, int64(b.limit.Per))
	if b.low.Cmp(b.high) != 0 {
		early = b.limit.refill(1)
	}
	exactly := func(level *big.Rat, shortfall time.Duration) bucket {
		b := b
		b.level, b.low, b.high, b.shortfall = level, level, level, shortfall
		return b
	}
	return exactly(excess(b.low, early), 0), exactly(b.high, 1)
}

func (b bucket) equal(other ledger) bool {
	o, ok := other.(bucket)
	return ok && b.level.Cmp(o.level) == 0 && b.low.Cmp(o.low) == 0 && b.high.Cmp(o.high) == 0 &&
		b.changes == o.changes && b.returned.Cmp(o.returned) == 0
}
