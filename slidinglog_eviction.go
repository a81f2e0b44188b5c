package atomicbucket

const (
	// evictionsPerKey is how many old keys a new one looks at. Over 1, the
	// table shrinks once it holds idle keys; more helps to find them at the cap.
	evictionsPerKey = 4

	// sweepBatch is how many keys a sweep looks at before it lets new ones in.
	sweepBatch = 256
)

func (t *logTable) enqueue(key *logKey) {
	if t.oldest == nil {
		t.oldest = key
	} else {
		t.newest.next = key
	}
	t.newest, key.next = key, nil
}

// evict looks at up to n keys from the front of the queue, and drops those that
// were idle by a time. Unless told to go on, it stops at one known to be busy.
func (t *logTable) evict(n int, idleBy int64, goOn bool) {
	for ; n > 0 && t.oldest != nil && (goOn || t.oldest.idleAt <= idleBy); n-- {
		key := t.oldest
		if t.oldest = key.next; t.oldest == nil {
			t.newest = nil
		}
		if !t.retire(key, idleBy) {
			t.enqueue(key)
			continue
		}
		t.byKey.Load().Delete(key.fp)
		t.core.keys.Add(-1)
		t.core.evictions.Add(1)
	}
}

// retire takes away a key's ring if it was idle by a time, and else notes when it will be.
func (t *logTable) retire(key *logKey, idleBy int64) bool {
	r := key.ring.Load()
	var v view
	v.look(r)
	key.idleAt = v.expiry(v.newest)
	// If a caller spends first, the freeze fails; if it copies first, the CAS does.
	if key.idleAt > idleBy || !v.tryFreeze() || !key.ring.CompareAndSwap(r, nil) {
		return false
	}
	t.bytes.Add(-logKeyBytes - sizeOf(r.entries))
	return true
}

// sweep evicts idle keys, and reports whether any overflow ring is still draining.
func (t *logTable) sweep(evictAll bool) bool {
	now := t.core.clock.Now()
	idleBy := now - grace
	if evictAll {
		idleBy = now
	}
	for left := int(t.core.keys.Load()); left > 0; left -= sweepBatch {
		t.mu.Lock()
		t.evict(min(left, sweepBatch), idleBy, evictAll)
		t.mu.Unlock()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	draining := false
	for i, key := range t.overflow {
		if key != nil && t.retire(key, now) {
			t.overflow[i] = nil
		}
		draining = draining || t.overflow[i] != nil
	}
	if !draining {
		t.overflow = nil
	}
	return draining
}

func overflowIndex(fp fingerprint) int { return int(fp >> 32 % maxOverflow) }

// sharedBy returns the overflow ring that a key would share, or nil if there is none yet.
func (t *logTable) sharedBy(fp fingerprint) *logKey {
	if t.overflow == nil {
		return nil
	}
	return t.overflow[overflowIndex(fp)]
}

// overflowOf returns the ring that a key shares while the table is full.
func (t *logTable) overflowOf(fp fingerprint, f *frame, now int64) *logKey {
	if t.sharedBy(fp) == nil {
		t.addOverflow(newLogKey(fp, f.rule, nil, now))
	}
	return t.sharedBy(fp)
}

func (t *logTable) addOverflow(key *logKey) {
	if t.overflow == nil {
		t.overflow = make([]*logKey, maxOverflow)
	}
	t.overflow[overflowIndex(key.fp)] = key
	t.bytes.Add(logKeyBytes + sizeOf(key.ring.Load().entries))
}

// inherited returns what a new key may have spent on an overflow ring, as one
// grant at the latest time, so that a long ring is not copied for each new key.
func (t *logTable) inherited(fp fingerprint, now int64) []grant {
	shared := t.sharedBy(fp)
	if shared == nil {
		return nil
	}
	var v view
	v.look(shared.ring.Load())
	if v.expire(now); v.used() == 0 {
		return nil
	}
	return []grant{{v.base + stampOf(v.newest), v.used()}}
}
