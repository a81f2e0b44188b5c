package atomicbucket

import "github.com/atomicbucket/atomicbucket/internal/atomics"

// An outcome says how one attempt at a request ended.
type outcome uint8

const (
	done    outcome = iota
	raced           // another caller got in between: try again
	blocked         // the shard must be rebuilt first
)

// A lookup is where one attempt found a key, and what it saw there.
type lookup struct {
	// Set by the caller.
	tries   int   // how often the request has had to start again
	private bool  // nobody else has seen the shard
	evicted int64 // if so, the keys that its rebuild dropped
	sealed  bool  // the request has frozen the slot's word, and so must give the key a cell

	shard    *shard
	fp       fingerprint
	slot     slot
	vacant   bool // the slot is yet to be occupied
	overflow bool // the key has no slot, and word is an overflow word
	forced   bool // the request takes a slot even past the key cap
	shutOut  bool // the key has no state, and the cap forbids it any
	cell     *cell
	earliest int64 // the key is not judged at an earlier time

	word *atomics.Word // on which any change must CAS
	seen uint64        // what that held
	// others is the sum of the key's other overflow words, if word is one.
	others uint64

	// The account as it was read.
	terms terms
	state uint64
	ring  *ring

	change change // what writing it back did
}

// read finds a key on behalf of a plan, and fills in a zero account.
func (t *table) read(s *shard, fp fingerprint, plan planID, forced bool, l *lookup, k *account) outcome {
	l.shard, l.fp, l.forced = s, fp, forced
	if int(plan) >= len(s.frames) || !l.locate(plan, k) {
		return blocked
	}

	// The word, then the clock. The other way round, a caller that stalled in
	// between would judge a newer word by an older time, and refuse wrongly.
	l.earliest = max(k.now, s.built)
	now := l.earliest
	if !l.private {
		now = t.nowFor(k.frame, k.word, now)
	}
	k.age(now)
	if s.frames[plan].expired(k.now) || !k.own && s.frames[k.plan].expired(k.now) {
		return blocked
	}

	if l.overflow || l.seen == 0 && l.cell == nil {
		if !t.receive(l, k) {
			return blocked
		}
	}
	l.terms, l.state, l.ring = k.terms, k.word, k.log.ring
	return done
}

// nowFor reads the clock, to judge a word that has just been read. It never gives
// an earlier fixed window than the one in which the word was written.
func (t *table) nowFor(f *frame, word uint64, earliest int64) int64 {
	now := max(earliest, t.now())
	if f.gcra.windowed && t.clock.Counting() && f.gcra.mayBeAhead(word, f.gcra.nowOrEnd(f.at(now))) {
		return max(now, t.clock.Exact())
	}
	return now
}

// locate reads a key's state. It fails if the shard is frozen or full.
func (l *lookup) locate(plan planID, k *account) bool {
	s, found := l.shard, false
	l.slot, found = s.probe(l.fp)
	switch {
	case !found && s.closed && !l.forced:
		if shared := s.overflow.in(s.frames[plan]); shared != nil {
			l.word, l.overflow = shared.wordOf(l.fp), true
		}
	case found || l.slot != noSlot && (l.private || !s.closed):
		l.word, l.vacant = s.word(l.slot), !found
	}
	if l.word == nil {
		return false
	}

	l.seen = l.word.Load()
	switch {
	case l.sealed && s.cellOf(l.slot) == nil:
		k.plan, k.word = s.planOf(l.slot), l.seen&^frozen
		k.frame = s.frames[k.plan]
		return true
	case l.seen&frozen != 0 && found:
		l.cell = s.finalCell(l.slot, false)
		if l.cell == nil || l.cell.next.Load() == retired {
			return false
		}
		l.word, l.seen = l.cell.open(k)
		return true
	case l.vacant && l.seen&frozen == 0:
		l.seen = 0 // if another key has just taken the slot, the CAS or confirm will find out
	case l.seen != 0 && found:
		plan = s.planOf(l.slot)
	}
	k.frame, k.plan, k.word = s.frames[plan], plan, l.seen
	return l.seen&frozen == 0
}

// receive deals with a key that has no state of its own: it inherits from the overflow
// words, and may be shut out by the cap. It fails if the shard should be rebuilt, to
// make room.
func (t *table) receive(l *lookup, k *account) bool {
	s := l.shard
	if l.overflow {
		l.others = s.overflow.sumBeside(l.fp, l.word)
	}
	if s.overflow != nil {
		s.overflow.inherit(l.fp, k, !l.overflow)
		k.shared = l.overflow || k.word >= k.frame.idleBelow(k.now)
	}
	switch keys := t.keys.Load() - l.evicted; {
	case l.overflow:
		return l.private || k.now < s.reopenAt && t.crowded(keys)
	case l.forced:
		l.shutOut = keys/2 >= t.maxKeys && (l.private || !t.makeRoom(l))
	case k.frame.places:
		// Places cannot be shared, since nobody could tell whose had been freed.
		l.shutOut = keys >= t.maxKeys && (l.private || !t.makeRoom(l))
	}
	return true
}

// mustSeal reports whether an account's terms have changed, and what it was read from
// may have too. A word can be spent from and restored, so a CAS on it does not show that
// the clock was read after its last change, and new terms would date from before that.
func (l *lookup) mustSeal(k *account) bool {
	return k.terms != l.terms && int64(l.seen) > 0 && l.ring == nil && !l.overflow && !l.private
}

// seal freezes a key's word, after which the request must be worked out again.
func (l *lookup) seal() bool {
	l.shard.cellPointer(l.slot)
	return l.word.CompareAndSwap(l.seen, l.seen|frozen)
}

// write stores an account where it was read, in one atomic step.
func (t *table) write(l *lookup, k *account) outcome {
	s := l.shard
	switch {
	case k.word == l.state && k.terms == l.terms && k.log.ring == l.ring && !l.sealed:
		return l.confirm()
	case l.cell != nil:
		return l.writeCell(k)
	case l.overflow:
		// Two plans spend in different words. If they race, one at least sees the other's
		// change, and starts again. What it has written only makes the word stricter.
		return doneIf(l.word.CompareAndSwap(l.seen, k.word) && s.overflow.sumBeside(l.fp, l.word) == l.others)
	case l.vacant:
		if !l.private && (s.arrivals.Load() >= s.room || !l.forced && t.keys.Load() >= t.maxKeys && !t.makeRoom(l)) {
			return blocked
		}
		if !s.occupy(l.slot, l.fp) {
			return raced
		}
	}

	// A word will do if the key has no ring, and no terms but those of its slot's plan.
	if !l.sealed && k.log.ring == nil && k.terms == (terms{frame: s.frames[k.plan], plan: k.plan}) && s.tag(l.slot, k.plan) {
		l.change.keys = int64(bit(l.seen == 0))
		return doneIf(l.word.CompareAndSwap(l.seen, k.word))
	}
	c := k.toCell()
	l.change.keys = -int64(bit(l.seen != 0))
	c.count(&l.change, 1)
	return doneIf(s.giveCell(l.slot, l.seen, c))
}

// insert is write for a new key that is a word, in an open shard that has room.
func (t *table) insert(s *shard, vacancy slot, fp fingerprint, plan planID, word uint64) bool {
	if s.arrivals.Load() >= s.room || t.keys.Load() >= t.maxKeys ||
		!s.occupy(vacancy, fp) || !s.tag(vacancy, plan) || !s.word(vacancy).CompareAndSwap(0, word) {
		return false
	}
	t.keys.Add(1)
	t.armSweeper()
	return true
}

// confirm ends a request that wrote nothing. Its answer holds only if what it
// read outlasted its reading of the clock.
func (l *lookup) confirm() outcome {
	return doneIf(l.word.Load() == l.seen &&
		(!l.vacant || l.shard.fingerprint(l.slot).Load() == 0) &&
		(l.cell == nil || l.cell.next.Load() == nil))
}

// writeCell is write for a key that has a cell: in place if only its spending has
// changed, and else by replacing the cell.
func (l *lookup) writeCell(k *account) outcome {
	old := l.cell
	if k.terms == old.terms && k.log.ring == l.ring && l.seen&frozen == 0 {
		ok := l.word.CompareAndSwap(l.seen, k.word)
		if ok && l.ring != nil {
			k.log.appended()
		}
		return doneIf(ok)
	}

	c := k.toCell()
	// A credit leaves the ring in use. Callers who have not seen it are only stricter.
	if c.ring.credits != nil {
		if l.word.Load() != l.seen {
			return raced
		}
	} else if !l.word.CompareAndSwap(l.seen, l.seen|frozen) {
		old.freeze() // or appends could outrun every copy of a long ring
		return raced
	}
	if !old.next.CompareAndSwap(nil, c) {
		return raced
	}
	l.shard.cellPointer(l.slot).CompareAndSwap(old, c)
	old.count(&l.change, -1)
	c.count(&l.change, 1)
	return done
}

func doneIf(ok bool) outcome {
	if ok {
		return done
	}
	return raced
}
