package atomicbucket

import (
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/clock"
)

// This file is the usual case of apply: a plain cost to a key that has a state,
// with nobody in the way. Whatever else it meets, it leaves to apply.

// allow is AllowN. Its own part is a key in its home group. Every instruction there
// shows in the benchmarks, so under a gcra all that it calls is small enough to be inlined.
func (c *core) allow(fp fingerprint, n int64) bool {
	s := c.directory.Load().entry(fp).Load()
	index := s.home(fp)
	g, i := &s.groups[index], uint(0)
	if !s.sparse || g.fingerprints[0].Load() != fp {
		if i = g.likeliest(fp); g.fingerprints[i].Load() != fp {
			return c.allowAway(s, fp, n)
		}
	}
	f := s.quick
	if f == nil || c.plan != 0 {
		if s.tags == nil || tagAt(s.tags[index].Load(), i) != c.plan+1 {
			return c.allowAny(fp, n)
		}
		if f = s.frames[c.plan]; !f.quick {
			return c.allowAny(fp, n)
		}
	}
	at := &g.words[i%groupSize]
	word := at.Load() // before the clock, as in read
	if int64(word) <= 0 {
		if held := s.cellIn(index, i); held != nil && held.frame == f && held.ring.entries != nil {
			return c.finish(fp, verbAllow, n, c.skimRing(held, n)).allowed()
		}
		return c.allowAny(fp, n)
	}
	now, ok := c.clock.At(clock.Cycles())
	if !ok || uint64(n-1) >= f.quickBurst || uint64(now-f.base) >= uint64(f.span) && !f.onWall {
		return c.allowAny(fp, n)
	}

	var next uint64
	if f.isGCRA {
		refilled := f.gcra.now(now - f.base)
		if next, ok = f.gcra.admitBy(word, refilled, n); !ok && f.gcra.mayBeAhead(word, refilled) {
			return c.allowAny(fp, n)
		}
	} else if moment := c.momentAt(now); f.expired(moment) {
		return c.allowAny(fp, n)
	} else if next, ok = f.meter.admit(word, f.at(moment), n); ok && next == 0 {
		if held := c.startRing(fp, word); held != nil {
			return c.finish(fp, verbAllow, n, c.skimRing(held, n)).allowed()
		}
		return c.allowAny(fp, n)
	}
	if !ok {
		// A refusal needs no second look: it would have been one earlier too.
		return c.watchesRefusals && c.refuse(fp, n, uint64(now))
	}
	if !at.CompareAndSwap(word, next) {
		backOff(0)
		return c.allowAny(fp, n)
	}
	c.tally.count(true)
	return true
}

// refuse is note for allow, which has a number at hand to sample by.
func (c *core) refuse(fp fingerprint, n int64, noise uint64) bool {
	if c.lockout > 0 {
		return c.allowAny(fp, n)
	}
	if c.tally.count(false); c.refusals != nil && c.refusals.SampledBy(noise) {
		c.refusals.Count(fp, c.now())
	}
	return false
}

// allowAway is allow for a key that is not in its home group, and so may be new.
func (c *core) allowAway(s *shard, fp fingerprint, n int64) bool {
	if where, found := s.probe(fp); !found {
		return c.finish(fp, verbAllow, n, c.checkNew(s, where, fp, verbAllow, n, nil)).allowed()
	}
	return c.allowAny(fp, n)
}

func (c *core) allowAny(fp fingerprint, n int64) bool {
	return c.finish(fp, verbAllow, n, c.check(fp, verbAllow, n, nil)).allowed()
}

// judge is Take or Peek.
func (c *core) judge(fp fingerprint, v verb, n int64) verdict {
	return c.finish(fp, v, n, c.check(fp, v, n, nil))
}

// finish answers a request if check has not, and counts it.
func (c *core) finish(fp fingerprint, v verb, n int64, result verdict) verdict {
	if result.frame == nil || c.watchesRefusals {
		return c.finishSlowly(fp, v, n, result)
	}
	return result
}

func (c *core) finishSlowly(fp fingerprint, v verb, n int64, result verdict) verdict {
	if result.frame == nil {
		result = c.decideSlowly(fp, v, n)
	}
	if c.watchesRefusals && v != verbPeek {
		result = c.note(fp, n, 0, result)
	}
	return result
}

// decide is apply for a verb that needs only a cost. It counts no decision.
func (c *core) decide(fp fingerprint, v verb, n int64) verdict {
	if result := c.check(fp, v, n, nil); result.frame != nil {
		return result
	}
	return c.decideSlowly(fp, v, n)
}

func (c *core) decideSlowly(fp fingerprint, v verb, n int64) verdict {
	var a answer
	c.apply(fp, &request{verb: v, cost: n}, &a)
	return a.verdict
}

// check tries to answer a request, and else returns the zero verdict. It records a
// grant in t, if that is not nil. It does not book ahead, so on a bucket it never refuses verbBook.
func (c *core) check(fp fingerprint, v verb, n int64, t *ticket) (result verdict) {
	s := c.directory.Load().entry(fp).Load()
	index := s.home(fp)
	g, i := &s.groups[index], uint(0)
	if !s.sparse || g.fingerprints[0].Load() != fp {
		if i = g.likeliest(fp); g.fingerprints[i].Load() != fp {
			where, found := s.probe(fp)
			if !found {
				return c.checkNew(s, where, fp, v, n, t)
			}
			index, i = int(where/groupSize), uint(where)
			g = &s.groups[index]
		}
	}
	if int(c.plan) >= len(s.frames) {
		return result
	}
	i %= groupSize
	f, at, earliest := s.frames[c.plan], &g.words[i], s.built
	word := at.Load()
	if word&frozen != 0 {
		held := s.cellIn(index, i)
		switch {
		case held == nil || held.frame != f && !held.own:
			return result
		case held.ring.entries != nil && v.terse():
			return c.skimRing(held, n)
		case held.pausedUntil > 0 && held.pausedUntil > c.now():
			if v.terse() {
				return held.refuse(n)
			}
			return result
		case held.ring.entries != nil:
			return c.checkRing(held, v, n, t)
		}
		f, at, word, earliest = held.frame, &held.word, held.word.Load(), held.built
	} else if s.tags != nil && tagAt(s.tags[index].Load(), i) != c.plan+1 {
		return result
	}
	if int64(word) <= 0 {
		return result
	}

	// After the word, as in read. This is c.now, less its call where possible.
	now, ok := earliest, false
	if f.quick {
		now, ok = c.clock.At(clock.Cycles())
	}
	if ok {
		now = c.momentAt(now)
	} else if !f.places { // time does not change what is in flight
		now = c.now()
	}
	if now = max(now, earliest) - f.base; uint64(n-1) >= f.quickBurst || now >= f.span {
		return result
	}
	var next uint64
	if f.isGCRA {
		refilled := f.gcra.now(now)
		if next, ok = f.gcra.admitBy(word, refilled, n); !ok && f.gcra.mayBeAhead(word, refilled) {
			return result
		}
	} else if next, ok = f.meter.admit(word, now, n); f.places && v <= verbTake {
		return result
	} else if ok && next == 0 && v != verbPeek {
		if held := c.startRing(fp, word); held != nil {
			return c.checkRing(held, v, n, t)
		}
		return result
	}
	switch {
	case ok && v != verbPeek:
		if !at.CompareAndSwap(word, next) {
			backOff(0)
			return result
		}
		if t != nil {
			*t = ticket{f, next, f.base + now, n}
		}
	case v == verbBook && f.bucket != nil || at.Load() != word:
		return result
	default:
		next = word
	}

	if result.frame = f; v.terse() {
		result.retryAfter = refusedIf(!ok)
		return result
	}
	if result.remaining, result.resetAfter = f.meter.status(next, now); !ok {
		result.retryAfter = max(f.meter.wait(word, now, 0, n), 1)
	} else if v == verbBook && f.bucket != nil && f.bucket.strict() {
		result.remaining = f.bucket.room(next, now)
	}
	return result
}

// checkNew is check for a key that has no slot.
func (c *core) checkNew(s *shard, vacancy slot, fp fingerprint, v verb, n int64, t *ticket) (result verdict) {
	if vacancy == noSlot || s.overflow != nil || !v.spends() || int(c.plan) >= len(s.frames) {
		return result
	}
	f, now := s.frames[c.plan], max(c.now(), s.built)
	if uint64(n-1) >= f.quickBurst || f.expired(now) || f.places && v <= verbTake {
		return result
	}
	at := now - f.base
	word, ok := f.meter.admit(0, at, n)
	if !ok || !c.insert(s, vacancy, fp, c.plan, word) {
		return result
	}
	if t != nil {
		*t = ticket{f, word, now, n}
	}
	if result.frame = f; !v.terse() {
		result.remaining, result.resetAfter = f.meter.status(word, at)
		if v == verbBook && f.bucket != nil && f.bucket.strict() {
			result.remaining = f.bucket.room(word, at)
		}
	}
	return result
}

// refuse is the terse answer of a cell that has just been found paused or full. It
// holds unless the cell has been replaced.
func (c *cell) refuse(n int64) verdict {
	if c.next.Load() != nil || uint64(n-1) >= c.frame.quickBurst {
		return verdict{}
	}
	return verdict{retryAfter: refusedIf(true), frame: c.frame}
}

// refusedIf returns the wait of an answer that is only a yes or a no.
func refusedIf(refused bool) time.Duration { return time.Duration(bit(refused)) }

// wordOf returns where a key's word is, and its frame, if it is no more than a word under a plan.
func (s *shard) wordOf(fp fingerprint, plan planID) (at *atomics.Word, word uint64, f *frame) {
	where, found := s.probe(fp)
	if !found {
		return nil, 0, nil
	}
	at = s.word(where)
	if word = at.Load(); int64(word) > 0 && s.planOf(where) == plan {
		f = s.frames[plan]
	}
	return at, word, f
}

// cancel gives back up to n of a ticket. Its own part is a key that is a word in the
// ticket's frame. One in a shard that has been replaced is frozen, and so is not.
func (c *core) cancel(fp fingerprint, t *ticket, n int64) {
	if at, word, f := c.directory.Load().entry(fp).Load().wordOf(fp, c.plan); f == t.frame {
		if f.places { // neither time nor other tickets change what comes back
			if at.CompareAndSwap(word, f.meter.giveBack(word, 0, 0, uint64(n))) {
				return
			}
		} else if now := c.nowFor(f, word, f.made); !f.expired(now) && !t.mustStay(n, f, word, now) {
			own, grantedAt := t.backlog(f, now)
			if at.CompareAndSwap(word, f.meter.giveBack(word, now-f.base, grantedAt-f.base, min(own, uint64(n)*f.token))) {
				return
			}
		}
	}
	c.apply(fp, &request{verb: verbCancel, cost: n, ticket: *t}, new(answer))
}

// charge spends n, whether or not it fits. Its own part is a word that stays one.
func (c *core) charge(fp fingerprint, n int64) {
	if n <= 0 {
		return
	}
	if at, word, f := c.directory.Load().entry(fp).Load().wordOf(fp, c.plan); f != nil && f.log == nil && !f.limit.isGate() {
		if now := c.nowFor(f, word, f.made); !f.expired(now) && at.CompareAndSwap(word, f.meter.charge(word, now-f.base, f.unitsOf(n))) {
			return
		}
	}
	c.apply(fp, &request{verb: verbCharge, cost: n}, new(answer))
}

// isPaused reports whether a key is sure to be paused.
func (c *core) isPaused(fp fingerprint) bool {
	held := c.current(fp).findCell(fp)
	return held != nil && held.pausedUntil > c.now() && held.next.Load() == nil
}
