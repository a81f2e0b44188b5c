package atomicbucket

import "time"

// This file is the rest of check, for a key with a ring.

// startRing moves a log's one grant from its key's word to a ring, which has room for
// the next. It decides nothing, and returns nil unless the key is still that word.
//
// It finds the key again, since holding on to the slot would cost every other check.
func (c *core) startRing(fp fingerprint, word uint64) *cell {
	s := c.directory.Load().entry(fp).Load()
	at, found := s.probe(fp)
	if !found || s.word(at).Load() != word || s.planOf(at) != c.plan || s.frames[c.plan].log == nil {
		return nil
	}
	s.cellOf(at) // early, so that its cache miss overlaps the allocation
	f := s.frames[c.plan]
	held := newRingCell(ringSize(2, f.log.count))
	held.frame, held.plan, held.built = f, c.plan, max(s.built, f.made)
	held.ring.fill([]grant{{stampOf(word), costBetween(0, word)}}, 0)
	if !s.giveCell(at, word, held) {
		return nil
	}
	c.cellBytes.Add(held.bytes())
	return held
}

// serves reports whether a cost can be decided on a cell's ring as it stands. A credit
// replaces the cell and leaves the ring unfrozen, so this must follow the reading of it.
func (c *cell) serves(now, n int64) bool {
	return c.next.Load() == nil && c.pausedUntil <= now && !c.frame.expired(now) && uint64(n-1) < c.frame.quickBurst
}

// skimRing is checkRing for a yes or a no, which can mostly be given with no search
// for the newest expired entry: any expired entry bounds what is held.
func (c *core) skimRing(held *cell, n int64) verdict {
	r, f := &held.ring, held.frame
	if !r.light && r.fullUntil.Load() == 0 && held.pausedUntil == 0 {
		return c.checkRing(held, verbAllow, n, nil) // which reads the clock itself
	}
	now := max(c.now(), held.built)
	if at := now - f.base; at < r.fullUntil.Load() || now < held.pausedUntil {
		return held.refuse(n)
	} else if r.light {
		last, expired := unpackHints(r.hints.Load())
		start := r.after(last, 1)
		second := r.after(start, 1)
		newest, oldest, floor := r.entries[last].Load(), r.entries[start].Load(), r.entries[second].Load()
		if stampOf(oldest) < stampOf(newest) && oldest&frozen == 0 && held.serves(now, n) &&
			stampOf(floor) <= f.log.cutoff(newest, at) && costBetween(floor, newest)+n <= f.log.count {
			if !r.entries[start].CompareAndSwap(oldest, entryAfter(newest, at, n)) {
				backOff(0)
				return verdict{}
			}
			if expired == start {
				expired = second
			}
			r.hints.Store(packHints(start, expired))
			return verdict{frame: f}
		}
	}
	return c.checkRing(held, verbAllow, n, nil)
}

func (c *core) checkRing(held *cell, v verb, n int64, t *ticket) (result verdict) {
	var log view
	f := held.frame
	log.look(&held.ring, f)
	now := max(c.now(), held.built)
	if log.oldest&frozen != 0 || !held.serves(now, n) {
		return result
	}
	at := now - f.base
	log.expire(at)
	left := log.count - log.held() - n
	ok := left >= 0
	if ok && v != verbPeek {
		entry, fits := log.next(at, n)
		if !fits {
			return result
		}
		if !log.appendPoint().CompareAndSwap(log.oldest, entry) {
			backOff(0)
			return result
		}
		if log.appended(); t != nil {
			*t = ticket{f, logEntry(stampOf(entry), n), now, n}
		}
		return verdict{remaining: left, resetAfter: time.Duration(log.idleAt(entry) - at), frame: f}
	}
	result.frame = f
	if result.remaining, result.resetAfter = log.status(at); !ok {
		result.retryAfter = log.wait(at, 0, n)
	}
	if log.appendPoint().Load() != log.oldest {
		return verdict{}
	}
	if !ok && n == 1 && v.terse() {
		log.fullUntil.Store(at + int64(result.retryAfter))
	}
	return result
}
