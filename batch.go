package atomicbucket

import "github.com/atomicbucket/atomicbucket/internal/atomics"

// batchSize is how many keys share a reading of the clock.
const batchSize = 64

// allowBatch is check in stages, so that the processor fetches many slots at once.
func (c *core) allowBatch(fps []fingerprint, allowed []bool) {
	if logs := c.logs.Load(); logs != nil {
		logs.fetch(fps)
		for k, fp := range fps {
			allowed[k] = logs.check(fp, 1, nil)
		}
		return
	}
	var batch [batchSize]struct {
		frame *frame
		slot  *atomics.Word
		word  uint64
	}
	d := c.directory.Load()
	for _, fp := range fps {
		s := d.entry(fp).Load()
		s.groups[s.home(fp)].fingerprints[0].Load()
	}
	for k, fp := range fps {
		b, s := &batch[k], d.entry(fp).Load()
		g := &s.groups[s.home(fp)]
		i := g.likeliest(fp)
		if b.frame, b.slot = &s.frame, &g.words[i]; g.fingerprints[i].Load() != fp {
			b.frame, b.slot = s.find(fp)
		}
		if b.slot != nil {
			b.word = b.slot.Load()
		}
	}
	now := c.clock.Now()
	for k, fp := range fps {
		if b := &batch[k]; b.slot != nil {
			// A word may have changed since the clock was read, as when a key comes
			// twice. That reading cannot refuse it, but a gcra's word carries its
			// own time, so a grant is the same as it would be by a later reading.
			r, at, word := b.frame.rule, max(now, b.frame.built)-b.frame.base, b.slot.Load()
			if r.isPlain(word, at, 1) && (word == b.word || r.isGCRA) {
				var next uint64
				var ok bool
				if r.isGCRA {
					next, ok = r.gcra.admit(word, at, 1)
				} else {
					next, ok = r.meter.admit(word, at, 1)
				}
				if ok && b.slot.CompareAndSwap(word, next) || !ok && word == b.word && !r.mayBeAhead(word, at) {
					allowed[k] = ok
					c.tally.count(ok)
					continue
				}
			}
		}
		allowed[k] = c.allow(fp, 1)
	}
}

// fetch brings the keys' rings into the cache, a pointer at a time for them all.
func (t *logTable) fetch(fps []fingerprint) {
	var keys [batchSize]*logKey
	var rings [batchSize]*ring
	for k, fp := range fps {
		keys[k] = t.byKey.get(fp)
	}
	for k, key := range keys[:len(fps)] {
		if key != nil {
			rings[k] = key.ring.Load()
		}
	}
	for _, r := range rings[:len(fps)] {
		if r != nil {
			r.entries[r.hints.Load()>>32].Load()
		}
	}
}
