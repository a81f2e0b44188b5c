package atomicbucket

import (
	"time"

	"github.com/atomicbucket/atomicbucket/internal/clock"
)

// This file is the usual case of apply: a plain cost to one key, with nobody in the
// way. Whatever else it meets, it leaves to apply.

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

// isPaused reports whether a key is sure to be paused.
func (c *core) isPaused(fp fingerprint) bool {
	held := c.current(fp).findCell(fp)
	return held != nil && held.pausedUntil > c.now() && held.next.Load() == nil
}
