package atomicbucket

import (
	"slices"
	"sort"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/credits"
)

const (
	spareEntries = 2 // beyond the grants: the one that has expired, and the append point
	shortWalk    = 8 // entries that are quicker to step through than to search
	// smallRing is the longest ring that is as cheap to copy as to credit.
	smallRing = 16
)

// A ring is a sliding log of several grants. Going round it, stamps never fall
// except at one place, the append point, which holds the oldest entry. A grant is
// one CAS on that entry. Each CAS raises the stamp, so a stalled one cannot
// succeed late, and while the append point is unchanged the whole ring is.
//
// An entry that has expired is always kept, so the cost in the window is the
// newest total less the newest expired one. Entries are never edited: what is
// given back is a credit against a stamp, until the ring is next copied.
type ring struct {
	entries []atomics.Word
	// hints holds where the newest entry and the newest expired one were last
	// seen, in its high and low halves. Any values in range are safe.
	hints   atomics.Word
	credits *credits.Tree
	// fullUntil is a time before which no cost fits. Any that a refusal has found will
	// do, since whatever gives budget back makes another ring.
	fullUntil atomics.Int
	// light says that the whole ring, expired entries too, adds up to no more than a
	// total holds. It is copied rather than take a grant that would end that.
	light bool
}

func packHints(newest, expired uint) uint64 { return uint64(newest)<<32 | uint64(expired) }

func unpackHints(hints uint64) (newest, expired uint) { return uint(hints >> 32), uint(uint32(hints)) }

// costBetween returns the cost of the entries after one, up to and including another.
func costBetween(from, to uint64) int64 { return int64((to - from) & totalMask) }

// entryAfter returns the entry for a grant of n.
func entryAfter(newest uint64, at, n int64) uint64 {
	return logEntry(max(microsCeil(at), stampOf(newest)), int64(newest)+n)
}

// cutoff returns the latest stamp that has expired. A ring is never judged before its
// newest grant: the window would hold entries which that relied on having expired, and
// together they could be more than a total holds.
func (l *slidingLog) cutoff(newest uint64, at int64) int64 {
	return max(microsFloor(at), stampOf(newest)-1) - l.per
}

// A grant is an entry on its own, with its time in microseconds on the limiter's clock.
type grant struct{ micros, cost int64 }

// ringSize returns the entries that a ring needs for some grants, with room to grow.
func ringSize(grants int, count int64) int {
	// A long log gets room beyond its count, or else a nearly full one would be
	// copied for each grant that is given back.
	most := int(count + count/1024*128)
	room := 2 * grants
	if most+spareEntries <= smallRing {
		room = most
	} else if grants < 256 {
		room = 3 * grants // copies cost more than the memory, while it is so little
	}
	return spareEntries + max(grants, min(room, most))
}

// fill makes a new ring hold some grants, which must not have expired.
func (r *ring) fill(grants []grant, base int64) {
	r.entries[0].Init(emptyLog) // and the spare entries, at 0, are older still
	var total int64
	for i, g := range grants {
		total += g.cost
		r.entries[1+i].Init(logEntry(g.micros-base/microsecond, total))
	}
	r.filledTo(len(grants))
}

// filledTo completes a new ring, given the index of its newest entry.
func (r *ring) filledTo(newest int) {
	r.hints.Init(packHints(uint(newest), 0))
	// Grants of twice the present size would not overflow it, so it will seldom be copied for that.
	r.light = 2*costBetween(0, r.entries[newest].Load())*int64(len(r.entries)) <= totalMask*int64(newest)
}

// A view is a ring as it stood at one moment. It holds for as long as the append
// point does; until that is checked, it may be nonsense but is in range.
type view struct {
	*ring
	*slidingLog
	start          uint   // the index of the append point
	oldest, newest uint64 // the entries at it and just before it
	expired        uint   // the index of the newest expired entry
	floor          uint64 // that entry
}

// after returns the index so many entries on, which is at most one turn.
func (r *ring) after(index, entries uint) uint {
	if index += entries; index >= uint(len(r.entries)) {
		index -= uint(len(r.entries))
	}
	return index
}

// look finds the append point.
func (v *view) look(r *ring, f *frame) {
	last, expired := unpackHints(r.hints.Load())
	newest := r.entries[last].Load()
	for walked := 0; ; walked++ {
		start := r.after(last, 1)
		oldest := r.entries[start].Load()
		if stampOf(oldest) < stampOf(newest) {
			v.ring, v.slidingLog, v.start, v.oldest, v.newest, v.expired = r, f.log, start, oldest, newest, expired
			if walked > shortWalk { // a stalled caller wrote it late
				r.hints.Store(packHints(last, expired))
			}
			return
		}
		last, newest = start, oldest
	}
}

func (v *view) appendPoint() *atomics.Word { return &v.entries[v.start] }

// live returns how many entries follow the newest expired one.
func (v *view) live() int { return int(v.after(v.start, uint(len(v.entries))-1-v.expired)) }

// entry returns the nth entry after the newest expired one.
func (v *view) entry(n int) uint64 { return v.entries[v.after(v.expired, uint(n))].Load() }

// expire finds the newest entry that has expired, from the hint.
func (v *view) expire(at int64) {
	cutoff := v.cutoff(v.newest, at)
	expired := v.expired
	floor := v.entries[expired].Load()
	if stampOf(floor) > cutoff {
		expired, floor = v.start, v.oldest
	}
	for range shortWalk {
		next := v.after(expired, 1)
		entry := v.entries[next].Load()
		if stampOf(entry) > cutoff || next == v.start {
			v.expired, v.floor = expired, floor
			return
		}
		expired, floor = next, entry
	}
	v.expired = expired
	v.expired = v.after(expired, uint(v.stampedBy(cutoff)))
	v.floor = v.entry(0)
}

// stampedBy returns how many entries after the newest expired one are stamped no later than stamp.
func (v *view) stampedBy(stamp int64) int {
	return sort.Search(v.live(), func(i int) bool { return stampOf(v.entry(1+i)) > stamp })
}

// search returns the first entry in the window that passes a test, or else the newest.
func (v *view) search(among int, test func(entry uint64) bool) uint64 {
	among = min(among, v.live())
	if i := sort.Search(among, func(i int) bool { return test(v.entry(1 + i)) }); i < among {
		return v.entry(1 + i)
	}
	return v.newest
}

// grantedAfter returns the cost of the entries after one, before any credits.
func (v *view) grantedAfter(entry uint64) int64 { return costBetween(entry, v.newest) }

// heldAfter returns the cost in the window that is stamped later than stamp.
func (v *view) heldAfter(stamp int64) int64 {
	return v.grantedAfter(v.entry(v.stampedBy(stamp))) - v.credits.After(max(stamp, stampOf(v.floor)))
}

// held returns the cost in the window.
func (v *view) held() int64 { return v.grantedAfter(v.floor) - v.credits.After(stampOf(v.floor)) }

// lastToGo returns the entry whose expiry brings what is held down to a level below it.
func (v *view) lastToGo(level int64) uint64 {
	switch {
	case level == 0 && v.credits.After(stampOf(v.newest)-1) == 0:
		return v.newest
	case v.credits != nil:
		return v.search(len(v.entries), func(entry uint64) bool { return v.heldAfter(stampOf(entry)) <= level })
	}
	// Every entry costs at least 1, which bounds the search.
	return v.search(int(v.held()-level), func(entry uint64) bool { return v.grantedAfter(entry) <= level })
}

// timeToFallTo returns the time until no more than level is held.
func (v *view) timeToFallTo(level, at int64) time.Duration {
	if v.held() <= level {
		return 0
	}
	return time.Duration(max(1, v.idleAt(v.lastToGo(level))-at))
}

// wait is the meter's wait, for a ring.
func (v *view) wait(at, ahead, n int64) time.Duration {
	wait, level := v.afterOthers(ahead, n)
	return wait + v.timeToFallTo(level, at)
}

// status is the meter's status, for a ring.
func (v *view) status(at int64) (remaining int64, resetAfter time.Duration) {
	return max(0, v.count-v.held()), v.timeToFallTo(0, at)
}

// asWord returns the stricter log that holds all the grants at the time of the newest.
func (v *view) asWord() uint64 {
	if held := v.held(); held > 0 {
		return logEntry(stampOf(v.lastToGo(0)), held)
	}
	return emptyLog
}

// next returns the entry for a grant of n, and whether the ring can take it
// without losing its last expired entry or overflowing the total.
func (v *view) next(at, n int64) (entry uint64, ok bool) {
	from := v.floor
	if v.light {
		from = v.oldest
	}
	return entryAfter(v.newest, at, n), v.expired != v.start && v.grantedAfter(from)+n <= totalMask
}

// appended records where an entry has just gone, for the next caller.
func (v *view) appended() { v.hints.Store(packHints(v.start, v.expired)) }

// copyTo fills a new ring, which has room, with the view's entries from its floor
// on and one more. It is what fill would make of them, if there are no credits.
func (v *view) copyTo(r *ring, entry uint64) {
	live := v.live()
	recount := func(entry uint64) uint64 { return logEntry(stampOf(entry), costBetween(v.floor, entry)) }
	for n := range live + 1 {
		r.entries[n].Init(recount(v.entry(n)))
	}
	r.entries[live+1].Init(recount(entry))
	r.filledTo(live + 1)
}

// grants appends what is in the window to dst, oldest first, one for each microsecond.
func (v *view) grants(dst []grant, base int64) []grant {
	live, last := v.live(), v.floor
	dst = slices.Grow(dst, live+1)
	for n := range live {
		entry := v.entry(1 + n)
		if stamp := stampOf(entry); stamp != stampOf(last) || len(dst) == 0 {
			dst = append(dst, grant{base/microsecond + stamp, -v.credits.At(stamp)})
		}
		dst[len(dst)-1].cost += costBetween(last, entry)
		last = entry
	}
	return dst
}

// withdraw takes n off the newest grants that are stamped from first to last.
func withdraw(grants []grant, n, first, last int64) []grant {
	for i := len(grants) - 1; i >= 0 && n > 0; i-- {
		if g := &grants[i]; first <= g.micros && g.micros <= last {
			taken := min(g.cost, n)
			g.cost, n = g.cost-taken, n-taken
		}
	}
	return grants
}
