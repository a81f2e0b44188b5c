package atomicbucket

import (
	"math"
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// A ring's entry is one word:
//
//	frozen | stamp: 43 bits | total: 20 bits
//
// The stamp is the time of a grant in microseconds since the ring's base,
// rounded up, so that it never expires early. The total is the cost of all
// grants so far, modulo 2^20, which is more than any count.
const (
	totalBits = 20
	totalMask = 1<<totalBits - 1
	maxStamp  = 1<<43 - 1 // 101 days; a period is at most 31

	spareEntries = 2 // beyond the count: the one that has expired, and the append point
	shortWalk    = 8 // entries that are quicker to step through than to search

	microsecond = int64(time.Microsecond)
)

func stampOf(entry uint64) int64 { return int64(entry &^ frozen >> totalBits) }

// microsFloor is for readings of the clock, which are never negative.
func microsFloor(ns int64) int64 { return int64(uint64(ns) / uint64(microsecond)) }

func microsCeil(ns int64) int64 { return (ns + modulo(-ns, microsecond)) / microsecond }

// A ring is one key's sliding log. Going round it, stamps never fall except at
// one place, the append point, which holds the oldest entry. A grant is one CAS
// on that entry. Each CAS raises the stamp, so a stalled one cannot succeed
// late, and while the append point is unchanged the whole ring is.
//
// An entry that has expired is always kept, so the cost in the window is the
// newest total less the newest expired one. Anything but an append freezes the
// append point and replaces the ring with a copy.
type ring struct {
	entries []atomics.Word
	rule    *rule
	base    int64 // in microseconds
	// hints holds where the newest entry and the newest expired one were last
	// seen, in its high and low halves. Any values in range are safe.
	hints atomics.Word
}

// A grant is an entry on its own, with its time on the limiter's clock.
type grant struct{ micros, cost int64 }

func newRing(r *rule, grants []grant, now int64) *ring { return new(ring).fill(r, grants, now) }

// fill makes a new ring hold the newest of some grants, up to the count, with
// room for as many more. It keeps the entries that it has if they are enough.
func (r *ring) fill(under *rule, grants []grant, now int64) *ring {
	// Stamp 0 is for spare entries and stamp 1 for the one that has expired.
	r.rule, r.base = under, now/microsecond-under.per-1
	first, room := len(grants), under.metered.count
	for first > 0 && room > 0 && grants[first-1].micros-r.base > 1 {
		first--
		room -= grants[first].cost
	}
	grants = grants[first:]

	size := spareEntries + min(2*len(grants)+2, int(under.metered.count))
	r.entries = slices.Grow(r.entries[:0], size)
	r.entries = r.entries[:cap(r.entries)]
	r.entries[0].Init(1 << totalBits)
	total := min(room, 0) // the oldest grant may count only in part
	for i, g := range grants {
		total += g.cost
		r.entries[1+i].Init(uint64(g.micros-r.base)<<totalBits | uint64(total))
	}
	r.hints.Init(uint64(len(grants)) << 32)
	return r
}

// built returns when the ring was made. It is never judged at an earlier time.
func (r *ring) built() int64 { return (r.base + r.rule.per + 1) * microsecond }

// A view is a ring as it stood at one moment. It holds for as long as the
// append point does; until that is checked, it may be nonsense but is in range.
type view struct {
	*ring
	start          int    // the index of the append point
	oldest, newest uint64 // the entries at it and just before it
	expired        int    // how far from start the newest expired entry is
	floor          uint64 // that entry
}

// look finds the append point.
func (v *view) look(r *ring) {
	hints := r.hints.Load()
	last := int(hints >> 32)
	newest := r.entries[last].Load()
	for walked := 0; ; walked++ {
		start := r.wrap(last + 1 - len(r.entries))
		oldest := r.entries[start].Load()
		if stampOf(oldest) < stampOf(newest) {
			v.ring, v.start, v.oldest, v.newest = r, start, oldest, newest
			v.expired = r.wrap(int(uint32(hints)) - start)
			if walked > shortWalk { // a stalled caller wrote it late
				r.hints.Store(uint64(last)<<32 | uint64(uint32(hints)))
			}
			return
		}
		last, newest = start, oldest
	}
}

// wrap brings an index that is at most one turn too low into range, without a branch.
func (r *ring) wrap(i int) int { return i + len(r.entries)&(i>>(bits.UintSize-1)) }

func (v *view) index(offset int) int { return v.wrap(v.start + offset - len(v.entries)) }

func (v *view) entry(offset int) uint64 { return v.entries[v.index(offset)].Load() }

// expire finds the newest entry that has expired by now, searching outwards
// from the hint, so in time logarithmic in how many have expired since.
func (v *view) expire(now int64) {
	// Never before the newest grant or the ring's making: the window would hold
	// entries that they relied on having expired.
	cutoff := max(microsFloor(now)-v.base, stampOf(v.newest)-1, v.rule.per+1) - v.rule.per
	expired, floor := v.expired, v.entry(v.expired)
	switch {
	case stampOf(v.newest) <= cutoff:
		v.expired, v.floor = len(v.entries)-1, v.newest
		return
	case stampOf(floor) > cutoff:
		expired, floor = 0, v.oldest
	}
	// Few have usually expired, so the strides start to double only after a few steps.
	for stride, steps := 1, 0; stride > 0; steps++ {
		offset := min(expired+stride, len(v.entries)-1)
		if entry := v.entry(offset); offset == expired || stampOf(entry) > cutoff {
			stride, steps = stride/2, math.MinInt
		} else if expired, floor = offset, entry; steps >= shortWalk {
			stride *= 2
		}
	}
	v.expired, v.floor = expired, floor
}

// since returns the cost in the window up to and including an entry.
func (v *view) since(entry uint64) int64 { return int64((entry - v.floor) & totalMask) }

func (v *view) used() int64 { return v.since(v.newest) }

func (v *view) expiry(entry uint64) int64 {
	return (v.base + stampOf(entry) + v.rule.per) * microsecond
}

// wait returns the least time until n fits, after others have spent ahead.
func (v *view) wait(now, ahead, n int64) time.Duration {
	count := v.rule.metered.count
	periods := (ahead + n - 1) / count
	wait := int64(intmath.MulUpTo(uint64(periods), uint64(v.rule.metered.per), maxSpan))
	if excess := v.used() + ahead + n - (periods+1)*count; excess > 0 {
		// Every entry costs at least 1, so it is among the first excess.
		among := min(len(v.entries)-v.expired-2, int(excess)-1)
		offset := sort.Search(among, func(i int) bool { return v.since(v.entry(v.expired+1+i)) >= excess })
		wait += max(1, v.expiry(v.entry(min(v.expired+1+offset, len(v.entries)-1)))-now)
	}
	return time.Duration(wait)
}

func (v *view) resetAfter(now int64) time.Duration {
	if v.used() == 0 {
		return 0
	}
	return time.Duration(v.expiry(v.newest) - now)
}

// appendable returns the entry for a grant of n, and whether the ring can take
// it without losing its last expired entry or running out of stamps.
func (v *view) appendable(now, n int64) (entry uint64, ok bool) {
	stamp := max(microsFloor(now+microsecond-1)-v.base, stampOf(v.newest), v.rule.per+1)
	return uint64(stamp)<<totalBits | (v.newest+uint64(n))&totalMask, v.expired > 0 && stamp <= maxStamp
}

// push appends an entry, unless the view no longer holds.
func (v *view) push(entry uint64) bool {
	if !v.entries[v.start].CompareAndSwap(v.oldest, entry) {
		return false
	}
	v.hints.Store(uint64(v.start)<<32 | uint64(v.index(v.expired)))
	v.newest = entry
	return true
}

func (v *view) holds() bool { return v.entries[v.start].Load() == v.oldest }

func (v *view) isFrozen() bool { return v.oldest&frozen != 0 }

// tryFreeze freezes the ring, unless the view no longer holds.
func (v *view) tryFreeze() bool {
	return v.isFrozen() || v.entries[v.start].CompareAndSwap(v.oldest, v.oldest|frozen)
}

// freeze stops a ring for good, and views how it ended.
func (v *view) freeze(r *ring) {
	for v.look(r); !v.tryFreeze(); {
		v.look(r)
	}
}

// grants appends what is in the window to dst, oldest first, one for each microsecond.
func (v *view) grants(dst []grant) []grant {
	dst = slices.Grow(dst, len(v.entries)-v.expired-1)
	last := v.floor
	for offset := v.expired + 1; offset < len(v.entries); offset++ {
		entry := v.entry(offset)
		if cost := int64((entry - last) & totalMask); stampOf(entry) == stampOf(last) && len(dst) > 0 {
			dst[len(dst)-1].cost += cost
		} else {
			dst = append(dst, grant{v.base + stampOf(entry), cost})
		}
		last = entry
	}
	return dst
}

// withdraw takes n off the newest grants: of any time, or only of the given one.
func withdraw(grants []grant, n int64, only *int64) []grant {
	for i := len(grants) - 1; i >= 0 && n > 0; i-- {
		if g := &grants[i]; only == nil || g.micros == *only {
			taken := min(g.cost, n)
			g.cost, n = g.cost-taken, n-taken
		}
	}
	return slices.DeleteFunc(grants, func(g grant) bool { return g.cost == 0 })
}

// admit is apply for a plain cost, with no details.
func (v *view) admit(now, n int64) (allowed bool, result outcome) {
	if v.isFrozen() {
		return false, blocked
	}
	v.expire(now)
	if v.used()+n > v.rule.metered.count {
		n = 0
	}
	return n > 0, v.spend(now, n)
}

// spend appends a cost, which may be 0. It is blocked if that needs a copy.
func (v *view) spend(now, n int64) outcome {
	if n > 0 {
		if entry, ok := v.appendable(now, n); ok && v.push(entry) {
			return done
		}
	}
	switch {
	case !v.holds():
		return raced
	case n > 0:
		return blocked
	}
	return done
}

// step decides a request on a view, and returns the cost to append.
func (v *view) step(now int64, q *request, a *answer) (spend int64) {
	r := v.rule
	*a = answer{verdict: verdict{rule: r}, now: now}
	room := r.metered.count - v.used()
	switch {
	case q.verb == verbCharge:
		return min(q.cost, room)
	case q.verb > verbCharge || r.answerOddCost(q.cost, a):
	case q.ahead()+q.cost <= room:
		if a.allowed = true; q.verb.spends() {
			return q.cost
		}
	case q.verb != verbAllow:
		a.retryAfter = v.wait(now, q.ahead(), q.cost)
	}
	return 0
}

// apply tries a request on the ring in place. It is blocked if it needs a copy.
func (v *view) apply(now int64, q *request, a *answer) outcome {
	v.expire(now)
	n := v.step(now, q, a)
	if result := v.spend(now, n); result != done {
		return result
	}
	if n > 0 {
		a.ticket = ticket{rule: v.rule, base: v.base + stampOf(v.newest), due: now, cost: n}
	}
	a.remaining, a.resetAfter = v.rule.metered.count-v.used(), v.resetAfter(now)
	return done
}
