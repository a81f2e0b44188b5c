package model

import (
	"math/big"
	"time"
)

// window numbers the windows from the Unix epoch.
func (l Limit) window(now int64) int64 { return now / int64(l.Per) }

// left is the time to the end of the window that now is in.
func (l Limit) left(now int64) time.Duration { return l.Per - time.Duration(now)%l.Per }

// fixedWindow counts in the current window. What is used beyond the count is
// debt, of which each new window pays off count.
type fixedWindow struct {
	limit Limit
	now   int64
	used  int64
}

func (w fixedWindow) at(now int64) ledger {
	paid := mul(whole(w.limit.window(now)-w.limit.window(w.now)), whole(w.limit.Count))
	w.now, w.used = now, floor(excess(whole(w.used), paid))
	return w
}

// timeToFallTo is the time until at most target is used.
func (w fixedWindow) timeToFallTo(target int64) time.Duration {
	if w.used <= target {
		return 0
	}
	windows := ceil(big.NewRat(w.used-target, w.limit.Count))
	return w.limit.left(w.now) + time.Duration(windows-1)*w.limit.Per
}

func (w fixedWindow) remaining() int64           { return max(w.limit.Count-w.used, 0) }
func (w fixedWindow) wait(n int64) time.Duration { return w.timeToFallTo(w.limit.Count - n) }
func (w fixedWindow) resetAfter() time.Duration  { return w.timeToFallTo(0) }
func (w fixedWindow) spend(n int64) ledger       { return w.charge(n) }

func (w fixedWindow) charge(n int64) ledger {
	most := (int64(maxDebt/w.limit.Per) + 1) * w.limit.Count
	w.used = min(w.used+min(n, most), most)
	return w
}

func (w fixedWindow) refund(n int64) ledger {
	w.used = max(w.used-n, 0)
	return w
}

func (w fixedWindow) giveBack(r Reservation, n int64) ledger {
	if w.limit.window(r.made) != w.limit.window(w.now) || w.used > w.limit.Count {
		return w
	}
	return w.refund(n)
}

func (w fixedWindow) under(limit Limit) ledger {
	debt := max(w.used-w.limit.Count, 0)
	return fixedWindow{limit: limit, now: w.now}.charge(min(w.used-debt, limit.Count) + debt)
}

func (w fixedWindow) bounds() (lenient, strict ledger) { return w, w }
func (w fixedWindow) equal(other ledger) bool          { return other == ledger(w) }

// slidingCounter counts in the current window and the one before.
type slidingCounter struct {
	limit             Limit
	now               int64
	previous, current int64
}

func (c slidingCounter) at(now int64) ledger {
	switch c.limit.window(now) - c.limit.window(c.now) {
	case 0:
	case 1:
		c.previous, c.current = c.current, 0
	default:
		c.previous, c.current = 0, 0
	}
	c.now = now
	return c
}

func (c slidingCounter) used() *big.Rat {
	weight := big.NewRat(int64(c.limit.left(c.now)), int64(c.limit.Per))
	return add(mul(whole(c.previous), weight), whole(c.current))
}

// timeToFallTo is the time until at most target is used.
func (c slidingCounter) timeToFallTo(target int64) time.Duration {
	left := c.limit.left(c.now)
	switch {
	case !less(whole(target), c.used()):
		return 0
	case c.current > target:
		return left + c.at(c.now+int64(left)).(slidingCounter).timeToFallTo(target)
	}
	weight := big.NewRat(target-c.current, c.previous)
	return left - time.Duration(floor(mul(weight, whole(int64(c.limit.Per)))))
}

func (c slidingCounter) remaining() int64           { return floor(excess(whole(c.limit.Count), c.used())) }
func (c slidingCounter) wait(n int64) time.Duration { return c.timeToFallTo(c.limit.Count - n) }
func (c slidingCounter) resetAfter() time.Duration  { return c.timeToFallTo(0) }
func (c slidingCounter) charge(n int64) ledger      { return c.spend(min(n, c.remaining())) }

func (c slidingCounter) spend(n int64) ledger {
	c.current += n
	return c
}

func (c slidingCounter) refund(n int64) ledger {
	fromCurrent := min(n, c.current)
	c.current -= fromCurrent
	c.previous = max(c.previous-(n-fromCurrent), 0)
	return c
}

func (c slidingCounter) giveBack(r Reservation, n int64) ledger {
	if c.limit.window(r.made) == c.limit.window(c.now) {
		c.current = max(c.current-n, 0)
	}
	return c
}

func (c slidingCounter) under(limit Limit) ledger {
	if limit.Per != c.limit.Per || max(c.previous, ceil(c.used())) > limit.Count {
		c.previous, c.current = 0, min(limit.Count, ceil(c.used()))
	}
	c.limit = limit
	return c
}

func (c slidingCounter) bounds() (lenient, strict ledger) { return c, c }
func (c slidingCounter) equal(other ledger) bool          { return other == ledger(c) }
