package model

import (
	"slices"
	"time"
)

// logLateness is the most by which a log may keep a grant too long.
const logLateness = time.Microsecond - 1

type grant struct{ at, cost int64 }

// slidingLog is every grant that may still count, oldest first.
type slidingLog struct {
	limit  Limit
	now    int64
	grants []grant
	late   time.Duration // how much longer than Per a grant counts
}

// life is how much longer g counts.
func (l slidingLog) life(g grant) time.Duration {
	return max(time.Duration(g.at-l.now)+l.limit.Per+l.late, 0)
}

func (l slidingLog) at(now int64) ledger {
	l.now = now
	for len(l.grants) > 0 && time.Duration(now-l.grants[0].at) >= l.limit.Per+logLateness {
		l.grants = l.grants[1:]
	}
	return l
}

// timeToFallTo is the time until the grants that count come to at most target.
func (l slidingLog) timeToFallTo(target int64) time.Duration {
	for _, g := range slices.Backward(l.grants) {
		if target -= g.cost; target < 0 {
			return l.life(g)
		}
	}
	return 0
}

func (l slidingLog) remaining() int64 {
	left := l.limit.Count
	for _, g := range l.grants {
		if l.life(g) > 0 {
			left -= g.cost
		}
	}
	return max(left, 0)
}

func (l slidingLog) wait(n int64) time.Duration { return l.timeToFallTo(l.limit.Count - n) }
func (l slidingLog) resetAfter() time.Duration  { return l.timeToFallTo(0) }
func (l slidingLog) charge(n int64) ledger      { return l.spend(min(n, l.remaining())) }

func (l slidingLog) spend(n int64) ledger {
	if n > 0 {
		l.grants = append(slices.Clip(l.grants), grant{l.now, n})
	}
	return l
}

// remove takes n off the grants that match, newest first.
func (l slidingLog) remove(n int64, match func(grant) bool) slidingLog {
	grants := slices.Clone(l.grants)
	for i, g := range slices.Backward(grants) {
		if match(g) {
			taken := min(n, g.cost)
			grants[i].cost, n = g.cost-taken, n-taken
		}
	}
	l.grants = slices.DeleteFunc(grants, func(g grant) bool { return g.cost == 0 })
	return l
}

func (l slidingLog) refund(n int64) ledger { return l.remove(n, func(grant) bool { return true }) }

func (l slidingLog) giveBack(r Reservation, n int64) ledger {
	return l.remove(n, func(g grant) bool { return g.at == r.made })
}

func (l slidingLog) under(limit Limit) ledger {
	var kept []grant
	room := limit.Count
	for _, g := range slices.Backward(l.grants) {
		if g.cost = min(g.cost, room); g.cost > 0 && l.life(g) > 0 {
			kept, room = append(kept, g), room-g.cost
		}
	}
	slices.Reverse(kept)
	return slidingLog{limit: limit, grants: kept}.at(l.now)
}

func (l slidingLog) bounds() (lenient, strict ledger) {
	late := l
	late.late = logLateness
	return l, late
}

func (l slidingLog) equal(other ledger) bool {
	o, ok := other.(slidingLog)
	return ok && slices.Equal(l.grants, o.grants)
}
