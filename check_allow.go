package atomicbucket

import "github.com/atomicbucket/atomicbucket/internal/clock"

// This file is check for Allow, which needs only a yes or a no.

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
		return c.watchesRefusals && c.noteRefusal(fp, n, uint64(now))
	}
	if !at.CompareAndSwap(word, next) {
		backOff(0)
		return c.allowAny(fp, n)
	}
	c.tally.count(true)
	return true
}

// noteRefusal is note for allow, which has a number at hand to sample by.
func (c *core) noteRefusal(fp fingerprint, n int64, noise uint64) bool {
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
