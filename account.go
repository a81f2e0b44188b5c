package atomicbucket

import (
	"math"
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// An account is a private copy of all that is known of one key. A request reads
// it from the table, changes it, and writes it back in one atomic step. Its
// methods are the meter's, for a word or a ring alike.
type account struct {
	terms
	now int64 // when it is judged
	// word is the key's state. With a ring, it is the entry to append, or 0.
	word uint64
	log  view // its ring is nil if the word is all
	// successor is a cell that nobody else has seen, which holds the ring if that has changed.
	successor *cell
	// shared says that the word also holds what other keys have spent.
	shared bool
}

// terms are what a key has beside its spending. A key whose terms are those of
// its slot needs no cell.
type terms struct {
	frame       *frame
	aside       *aside
	pausedUntil int64
	plan        planID
	own         bool // frame is of the key's own limit, and plan means nothing
	soleFrame   bool // frame was made for this key, whose memory it counts as
}

func (k *account) at() int64 { return k.frame.at(k.now) }

func (k *account) paused() bool { return k.pausedUntil > k.now }

// age brings the account to a moment no earlier than its reading.
func (k *account) age(now int64) {
	k.now = max(k.now, now, k.frame.made)
	if k.log.ring != nil {
		k.log.expire(k.at())
	}
}

func (k *account) wait(ahead, n int64) time.Duration {
	if k.log.ring != nil {
		return k.log.wait(k.at(), ahead, n)
	}
	return k.frame.meter.wait(k.word, k.at(), ahead, n)
}

func (k *account) status() (remaining int64, resetAfter time.Duration) {
	if k.log.ring != nil {
		return k.log.status(k.at())
	}
	return k.frame.meter.status(k.word, k.at())
}

// asWord returns the spending as one word, which for a ring is a stricter log.
func (k *account) asWord() uint64 {
	if k.log.ring != nil {
		return k.log.asWord()
	}
	return k.word
}

func (k *account) used() uint64 { return k.frame.meter.used(k.asWord(), k.at()) }

// idleAt returns when the key is as good as new, but for a limit of its own.
func (k *account) idleAt() int64 {
	return max(k.frame.idleAt(k.asWord()), k.pausedUntil, k.aside.idleAt())
}

// fitsAWord reports whether the key could do without a cell.
func (k *account) fitsAWord() bool {
	return !k.own && (k.log.ring == nil || k.log.live() <= 1) && !k.paused() && k.aside.idleAt() <= k.now
}

// spend counts a cost that fits, and returns the word of its ticket.
func (k *account) spend(n int64) uint64 {
	if k.log.ring == nil {
		next, _ := k.frame.meter.admit(k.word, k.at(), n)
		if next == 0 && k.shared { // a shared word cannot become a ring, so it becomes a stricter log
			next = k.frame.meter.charge(k.word, k.at(), uint64(n))
		}
		if next != 0 {
			k.word = next
			return next
		}
	}
	entry, ok := logEntry(microsCeil(k.at()), n), false
	if k.log.ring != nil {
		entry, ok = k.log.next(k.at(), n)
	}
	switch {
	case ok && k.successor == nil: // write will append it in place
		k.word, k.log.newest = entry, entry
	case k.log.ring != nil && k.log.credits == nil && k.log.held() > 0: // a quicker copy than by setGrants
		k.log.copyTo(k.newRing(k.log.live()+1), entry)
		k.lookAtSuccessor()
	default:
		var few [smallRing]grant
		k.setGrants(append(k.grants(few[:0]), grant{k.frame.base/microsecond + stampOf(entry), n}))
	}
	return logEntry(stampOf(entry), n)
}

// charge counts units, whether or not they fit.
func (k *account) charge(units uint64) {
	if k.frame.log == nil {
		k.word = k.frame.meter.charge(k.word, k.at(), units)
	} else if room, _ := k.status(); room > 0 {
		k.spend(min(int64(units), room))
	}
}

// refund takes units off what the key has spent, and then off what is set aside.
func (k *account) refund(units uint64) {
	most := units
	if floor := k.pauseFloor(); floor > 0 { // a pause's backlog is not spending
		most = min(units, intmath.Excess(k.word, floor))
	}
	k.takeAside(units-most+k.takeOffNewest(most), k.frame)
}

// takeOffNewest takes units off the newest spending, and returns how many were not there.
func (k *account) takeOffNewest(units uint64) (left uint64) {
	if k.log.ring != nil {
		left = intmath.Excess(units, k.used())
		k.setGrants(withdraw(k.grants(nil), int64(units), math.MinInt64, math.MaxInt64))
		return left
	}
	b := k.frame.unpack(k.word, k.now)
	if b.current+b.previous == 0 {
		return units
	}
	left = intmath.Excess(units, b.current+b.previous)
	b.current, b.previous = intmath.Excess(b.current, units), intmath.Excess(b.previous, intmath.Excess(units, b.current))
	k.word = k.frame.pack(b, k.now)
	return left
}

// takeOffGrant takes up to units off a grant, if it still counts.
func (k *account) takeOffGrant(grantedAt int64, units uint64) {
	switch v, at := &k.log, grantedAt-k.frame.base; {
	case v.ring == nil:
		k.word = k.frame.meter.giveBack(k.word, k.at(), at, units)
	case len(v.entries) <= smallRing || k.successor != nil:
		var few [smallRing]grant
		k.setGrants(withdraw(k.grants(few[:0]), int64(units), grantedAt/microsecond, grantedAt/microsecond))
	default:
		stamp := at / microsecond
		if n := min(int64(units), v.heldAfter(stamp-1)-v.heldAfter(stamp)); n > 0 {
			k.successor = &cell{ring: ring{entries: v.entries, credits: v.credits.With(stamp, n, stampOf(v.floor))}}
			k.successor.ring.hints.Init(v.hints.Load())
			v.ring = &k.successor.ring
		}
	}
}

// grants appends to dst what a sliding log has in its window, oldest first.
func (k *account) grants(dst []grant) []grant {
	if k.log.ring != nil {
		return k.log.grants(dst, k.frame.base)
	}
	if b := k.frame.unpack(k.word, k.now); b.current > 0 {
		return append(dst, grant{(k.now - b.age) / microsecond, int64(b.current)})
	}
	return dst
}

// setGrants replaces a sliding log's spending with those of some grants that count.
// A key that has needed a ring keeps one for a lone grant, until it is next rebuilt.
func (k *account) setGrants(grants []grant) {
	f, hadRing := k.frame, k.log.ring != nil
	age := func(g grant) int64 { return k.now - g.micros*microsecond }
	grants = slices.DeleteFunc(grants, func(g grant) bool { return g.cost <= 0 || age(g) >= int64(f.metered.per) })
	k.word, k.log, k.successor = emptyLog, view{}, nil
	if len(grants) == 1 && !hadRing {
		k.word = f.pack(balance{current: uint64(grants[0].cost), age: age(grants[0])}, k.now)
	} else if len(grants) > 0 {
		k.newRing(len(grants)).fill(grants, f.base)
		k.lookAtSuccessor()
	}
}

// newRing gives the account a successor with an empty ring for so many grants.
func (k *account) newRing(grants int) *ring {
	k.word, k.successor = 0, newRingCell(ringSize(grants, k.frame.metered.count))
	return &k.successor.ring
}

func (k *account) lookAtSuccessor() {
	k.log.look(&k.successor.ring, k.frame)
	k.log.expire(k.at())
}

// reset makes the key as good as new, under the same limit.
func (k *account) reset() {
	if k.log.ring != nil || k.used() > 0 {
		k.word, k.log, k.successor = k.frame.pack(balance{}, k.now), view{}, nil
	}
	k.aside, k.pausedUntil = nil, 0
}

func (k *account) pause(d time.Duration) {
	k.pausedUntil = max(k.pausedUntil, k.now+int64(min(d, maxFill)))
	k.keepPause()
}

// pauseFloor returns the least word that a paused bucket may have: the one with
// which it goes on at its rate, with no burst. It is 0 for any other key.
func (k *account) pauseFloor() uint64 {
	if f := k.frame; f.bucket != nil && k.paused() {
		return f.bucket.emptyUntil(k.at(), k.pausedUntil-f.base)
	}
	return 0
}

// keepPause raises a paused bucket's word to its floor.
func (k *account) keepPause() { k.word = max(k.word, k.pauseFloor()) }
