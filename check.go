package atomicbucket

import (
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// try is the common case of apply, kept short: a plain cost to a key that has a
// slot, with nobody in the way. It returns the key's words before and after,
// which are equal on a refusal, or a nil frame to ask for the general path.
func (c *core) try(fp fingerprint, n int64) (f *frame, before, after uint64, at int64) {
	s := c.directory.Load().entry(fp).Load()
	slot := s.slotOf(fp)
	if slot == nil {
		return nil, 0, 0, 0
	}
	before = slot.Load()
	at = max(c.clock.Now(), s.built) - s.base
	after, decided := s.rule.admit(before, at, n)
	if !decided {
		return nil, 0, 0, 0
	}
	if after == before && slot.Load() == before || after != before && slot.CompareAndSwap(before, after) {
		return &s.frame, before, after, at
	}
	backOff(0)
	return nil, 0, 0, 0
}

func (s *shard) slotOf(fp fingerprint) *atomics.Word {
	if slot := s.atHome(fp); slot != nil {
		return slot
	}
	if g, i, found := s.probe(fp); found {
		return &g.words[i]
	}
	return nil
}

func (c *core) allow(fp fingerprint, n int64) bool {
	f, before, after, _ := c.try(fp, n)
	allowed := after != before
	if f == nil {
		allowed = c.allowSlowly(fp, n)
	}
	c.tally.count(allowed)
	return allowed
}

func (c *core) allowSlowly(fp fingerprint, n int64) bool {
	var a answer
	c.apply(fp, &request{verb: verbAllow, cost: n}, &a)
	return a.Allowed
}

func (c *core) take(fp fingerprint, n int64) Decision {
	f, before, after, at := c.try(fp, n)
	if f == nil {
		d := c.decide(fp, verbTake, n)
		c.tally.count(d.Allowed)
		return d
	}
	r := f.rule
	c.tally.count(after != before)
	remaining, resetAfter := r.status(after, at)
	var retryAfter time.Duration
	if after == before {
		retryAfter = r.meter.wait(before, at, 0, n)
	}
	return Decision{after != before, remaining, retryAfter, resetAfter, r.limit}
}

func (c *core) peek(fp fingerprint, n int64) Decision { return c.decide(fp, verbPeek, n) }

func (c *core) decide(fp fingerprint, v verb, n int64) Decision {
	var a answer
	c.apply(fp, &request{verb: v, cost: n}, &a)
	return a.Decision
}

// batchSize is how many keys share a reading of the clock.
const batchSize = 64

// allowBatch is try in stages, so that the processor fetches many slots at once.
func (c *core) allowBatch(fps []fingerprint, allowed []bool) {
	var batch [batchSize]struct {
		shard *shard
		slot  *atomics.Word
		word  uint64
	}
	d := c.directory.Load()
	for i, fp := range fps {
		s := d.entry(fp).Load()
		batch[i].shard = s
		s.groups[s.home(fp)].fingerprints[0].Load()
	}
	for i, fp := range fps {
		b := &batch[i]
		if b.slot = b.shard.slotOf(fp); b.slot != nil {
			b.word = b.slot.Load()
		}
	}
	now := c.clock.Now()
	for i, fp := range fps {
		b, s := &batch[i], batch[i].shard
		next, decided := s.rule.admit(b.word, max(now, s.built)-s.base, 1)
		ok := next != b.word
		// A key that comes twice fails its second CAS.
		if !decided || ok && !b.slot.CompareAndSwap(b.word, next) {
			allowed[i] = c.allow(fp, 1)
			continue
		}
		allowed[i] = ok
		c.tally.count(ok)
	}
}
