package atomicbucket

import (
	"sync/atomic"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

const (
	// evictionsPerKey is how many old keys a new one looks at. Over 1, the
	// table shrinks once it holds idle keys; more helps to find them at the cap.
	evictionsPerKey = 4

	// sweepBatch is how many keys a sweep looks at before it lets new ones in.
	sweepBatch = 256

	// logKeyBytes is what a key takes beside its entries: its logKey, its ring,
	// and about 48 bytes of the map.
	logKeyBytes = int64(unsafe.Sizeof(logKey{})+unsafe.Sizeof(ring{})) + 48
)

// A logTable holds the rings of a sliding log, which need a pointer each and so
// cannot live in shards. The shards still say which rule a key is under.
type logTable struct {
	core  *core
	byKey *xsync.MapOf[fingerprint, *logKey]
	bytes atomic.Int64

	// mu is held to add or evict a key, and to use an overflow ring, so that no
	// key spends from one after it has a ring of its own.
	mu             atomics.Mutex
	oldest, newest *logKey   // every key, in the order in which to look at them
	overflow       []*logKey // nil until the cap is reached, and again once all have drained
}

// A logKey is a key's place in the table. Its ring is replaced by CAS, and only
// once frozen. A nil ring means evicted, for good.
type logKey struct {
	ring   atomics.Pointer[ring]
	fp     fingerprint
	shared bool // it is an overflow ring, and always under the limiter's rule

	// Guarded by the table's mutex.
	next   *logKey
	idleAt int64 // as last seen
}

// grants returns what the key has in its window. It leaves a quiet ring as it
// is, and freezes one that changes while it is read.
func (k *logKey) grants(now int64) []grant {
	r := k.ring.Load()
	if r == nil {
		return nil
	}
	v := r.look()
	v.expire(now)
	if grants := v.grants(nil); v.holds() {
		return grants
	}
	v = r.freeze()
	v.expire(now)
	return v.grants(nil)
}

func newLogTable(c *core) *logTable { return &logTable{core: c, byKey: newFingerprintMap[*logKey]()} }

func (t *logTable) frameOf(fp fingerprint) *frame { return t.core.current(fp).frameOf(fp) }

func (t *logTable) ruleOf(key *logKey) *rule {
	if key.shared {
		return t.core.rule.Load()
	}
	return t.frameOf(key.fp).rule
}

func (t *logTable) apply(fp fingerprint, q *request, a *answer) {
	for {
		if key, ok := t.byKey.Load(fp); ok && t.applyTo(key, q, a) {
			return
		}
		if t.frameOf(fp).rule.answerGate(q, a) || t.firstSight(fp, q, a) {
			return
		}
	}
}

// applyTo carries out a request on a key's ring. It fails if the key is evicted.
func (t *logTable) applyTo(key *logKey, q *request, a *answer) bool {
	for turn := 0; ; turn++ {
		r := key.ring.Load()
		if r == nil {
			return false
		}
		// After the ring, so that the rule is never older than the ring's.
		rule := t.ruleOf(key)
		if rule.answerGate(q, a) {
			return true
		}
		result := blocked
		if v := r.look(); r.rule == rule && !v.isFrozen() && !q.verb.lowers() {
			result = v.apply(max(t.core.clock.Now(), r.built()), q, a)
		}
		if result == done || result == blocked && t.replace(key, r, rule, q, a) {
			return true
		}
		backOff(turn)
	}
}

// replace freezes a ring and publishes a copy under a rule, with the request applied.
func (t *logTable) replace(key *logKey, r *ring, rule *rule, q *request, a *answer) bool {
	v := r.freeze()
	now := max(t.core.clock.Now(), r.built())
	v.expire(now) // from here on, grants last as long as the new rule says
	var few [8]grant
	grants := v.grants(few[:0])
	if rule.metered == (Limit{}) {
		rule = r.rule // a gate set before the limiter had an algorithm
	}
	switch q.verb {
	case verbRefund:
		grants = withdraw(grants, q.cost, nil)
	case verbCancel:
		// A longer period may have kept the grant, but not the notes that would void it.
		if t := &q.ticket; now/microsecond < t.base+t.rule.perMicros() {
			grants = withdraw(grants, q.cost, &t.base)
		}
	}

	next := newRing(rule, grants, now)
	copied := next.look()
	copied.apply(now, q, a)
	a.wasIdleAt = v.expiry(v.newest)
	if !key.ring.CompareAndSwap(r, next) {
		return false
	}
	t.bytes.Add(sizeOf(next.entries) - sizeOf(r.entries))
	return true
}

// firstSight carries out a request for a key that has no ring. It fails if the
// key has one after all.
func (t *logTable) firstSight(fp fingerprint, q *request, a *answer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.byKey.Load(fp); ok {
		return false
	}
	c := t.core
	s := c.current(fp)
	f := s.frameOf(fp)
	if f.rule.answerGate(q, a) || q.verb.lowers() {
		return true
	}
	now := max(c.clock.Now(), f.built)
	if c.keys.Load() < c.maxKeys {
		t.evict(evictionsPerKey, now-grace, false)
	} else if t.evict(evictionsPerKey, now, false); c.keys.Load() >= c.maxKeys && f == &s.frame {
		c.overflowed.Add(1)
		return t.applyTo(t.overflowOf(fp, f, now), q, a)
	}

	r := newRing(f.rule, t.inherited(fp, now), now)
	v := r.look()
	if v.apply(now, q, a); a.ticket.rule != nil {
		t.add(fp, r, v.expiry(v.newest))
	}
	return true
}

func (t *logTable) add(fp fingerprint, r *ring, idleAt int64) {
	key := &logKey{fp: fp, idleAt: idleAt}
	key.ring.Store(r)
	t.byKey.Store(fp, key)
	t.enqueue(key)
	t.bytes.Add(logKeyBytes + sizeOf(r.entries))
	t.core.keys.Add(1)
	t.core.armSweeper()
}

func (t *logTable) enqueue(key *logKey) {
	if t.oldest == nil {
		t.oldest = key
	} else {
		t.newest.next = key
	}
	t.newest, key.next = key, nil
}

func overflowIndex(fp fingerprint) int { return int(fp >> 32 % maxOverflow) }

// overflowOf returns the ring that a key shares while the table is full.
func (t *logTable) overflowOf(fp fingerprint, f *frame, now int64) *logKey {
	if t.overflow == nil || t.overflow[overflowIndex(fp)] == nil {
		t.addOverflow(fp, newRing(f.rule, nil, now))
	}
	return t.overflow[overflowIndex(fp)]
}

func (t *logTable) addOverflow(fp fingerprint, r *ring) {
	if t.overflow == nil {
		t.overflow = make([]*logKey, maxOverflow)
	}
	key := &logKey{fp: fp, shared: true}
	key.ring.Store(r)
	t.overflow[overflowIndex(fp)] = key
	t.bytes.Add(logKeyBytes + sizeOf(r.entries))
}

// inherited returns what a new key may have spent on an overflow ring, as one
// grant at the latest time, so that a long ring is not copied for each new key.
func (t *logTable) inherited(fp fingerprint, now int64) []grant {
	if t.overflow == nil || t.overflow[overflowIndex(fp)] == nil {
		return nil
	}
	v := t.overflow[overflowIndex(fp)].ring.Load().look()
	if v.expire(now); v.used() == 0 {
		return nil
	}
	return []grant{{v.base + stampOf(v.newest), v.used()}}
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
		t.byKey.Delete(key.fp)
		t.core.keys.Add(-1)
		t.core.evictions.Add(1)
	}
}

// retire takes away a key's ring if it was idle by a time, and else notes when it will be.
func (t *logTable) retire(key *logKey, idleBy int64) bool {
	r := key.ring.Load()
	v := r.look()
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

// all returns every key and every overflow ring. Taking the mutex waits out any
// key that is being added under an older rule.
func (t *logTable) all() (keys, overflow []*logKey) {
	t.mu.Lock()
	for _, key := range t.overflow {
		if key != nil {
			overflow = append(overflow, key)
		}
	}
	t.mu.Unlock()
	keys = make([]*logKey, 0, t.core.keys.Load())
	for _, key := range t.byKey.Range {
		keys = append(keys, key)
	}
	return keys, overflow
}

// convertAll brings every ring under its key's rule.
func (t *logTable) convertAll() {
	keys, overflow := t.all()
	for _, key := range keys {
		t.update(key)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range overflow {
		t.update(key)
	}
	// A shorter period makes keys idle sooner than was last seen.
	for _, key := range keys {
		key.idleAt = 0
	}
}

func (t *logTable) convert(fp fingerprint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if key, ok := t.byKey.Load(fp); ok {
		t.update(key)
	}
}

// update brings a ring under its key's rule, which must not be changing.
func (t *logTable) update(key *logKey) {
	rule := t.ruleOf(key)
	for r := key.ring.Load(); r != nil && r.rule != rule; r = key.ring.Load() {
		if t.replace(key, r, rule, &request{verb: verbPeek}, new(answer)) {
			return
		}
	}
}
