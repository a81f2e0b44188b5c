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
	// under 1 ns ahead of that. Both equal level until the limit changes.
	low, high *big.Rat
}

func newBucket(limit Limit, now int64) bucket { return bucket{limit, now, zero, zero, zero} }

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

// waitForRoom is the time until n can be booked, however late it would go.
func (b bucket) waitForRoom(n int64) time.Duration {
	room := b.limit.refill(maxDebt)
	if b.limit.Algorithm == LeakyBucket {
		room = whole(b.limit.Burst)
	}
	return b.timeToFallTo(sub(room, whole(n)))
}

func (b bucket) resetAfter() time.Duration { return b.timeToFallTo(zero) }

func (b bucket) spend(n int64) ledger {
	return b.move(func(level *big.Rat) *big.Rat { return add(level, whole(n)) })
}

func (b bucket) saturate() bucket {
	most := b.limit.refill(maxDebt)
	return b.move(func(level *big.Rat) *big.Rat { return least(level, most) })
}

func (b bucket) charge(n int64) ledger { return b.spend(n).(bucket).saturate() }

func (b bucket) refund(n int64) ledger { return b.lower(whole(n)) }

func (b bucket) pause(d time.Duration) ledger {
	paused := add(b.threshold(1), b.limit.refill(d))
	return b.move(func(level *big.Rat) *big.Rat { return greatest(level, paused) }).saturate()
}

func (b bucket) giveBack(r Reservation, n int64) ledger {
	if r.limit != b.limit {
		return b
	}
	alone := r.after.at(b.now).(bucket) // had nothing happened since
	if less(alone.level, b.level) && less(b.threshold(0), b.level) {
		return b // booked into the future behind r
	}
	sinceDue := max(time.Duration(b.now-r.made)-r.Delay, 0)
	return b.lower(least(whole(n), excess(whole(r.cost), b.limit.refill(sinceDue))))
}

func (b bucket) under(limit Limit) ledger {
	old := b.limit
	if b.high.Sign() > 0 {
		b.low, b.high = excess(b.low, old.refill(1)), add(b.high, old.refill(1))
	}
	b.limit = limit
	return b.move(func(level *big.Rat) *big.Rat {
		debt := excess(level, whole(old.Burst))
		return least(level, add(whole(limit.Burst), debt))
	}).saturate()
}

func (b bucket) bounds() (lenient, strict ledger) {
	// Levels and thresholds are multiples of 1/Per, so this is the most that is
	// under 1 ns of refill and can make a difference.
	early := big.NewRat(b.limit.Count-1, int64(b.limit.Per))
	low, high := excess(b.low, early), b.high
	return bucket{b.limit, b.now, low, low, low}, bucket{b.limit, b.now, high, high, high}
}

func (b bucket) equal(other ledger) bool {
	o, ok := other.(bucket)
	return ok && b.level.Cmp(o.level) == 0 && b.low.Cmp(o.low) == 0 && b.high.Cmp(o.high) == 0
}
