package atomicbucket

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

const (
	// shortRing keeps a key that has made one request under 200 bytes.
	shortRing = 8

	// logKeyBytes is what a key takes beside its entries: its logKey, its ring,
	// and about 48 bytes of the map.
	logKeyBytes = int64(unsafe.Sizeof(logKey{})+unsafe.Sizeof(ring{})) + 48
)

// A logTable holds the rings of a sliding log, which need a pointer each and so
// cannot live in shards. A key is under its ring's rule, or if it has no ring,
// under the one that the shards give it.
type logTable struct {
	core  *core
	byKey lazyMap[*logKey]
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
	fp fingerprint

	// Guarded by the table's mutex.
	next   *logKey
	idleAt int64 // as last seen

	ring atomics.Pointer[ring]
}

// newLogKey allocates a key together with its first ring, which saves a check
// two cache misses. A small count gets all the entries it can ever need.
func newLogKey(fp fingerprint, under *rule, grants []grant, now int64) *logKey {
	type head struct {
		key   logKey
		first ring
	}
	var h *head
	if count := under.metered.count; count+spareEntries <= shortRing || count+spareEntries > 2*shortRing {
		all := new(struct {
			head
			entries [shortRing]atomics.Word
		})
		h, all.first.entries = &all.head, all.entries[:]
	} else {
		all := new(struct {
			head
			entries [2 * shortRing]atomics.Word
		})
		h, all.first.entries = &all.head, all.entries[:]
	}
	h.key.fp = fp
	h.key.ring.Store(h.first.fill(under, grants, now))
	return &h.key
}

// grantsOf returns what a key has in its window. It leaves a quiet ring as it
// is, and freezes one that changes while it is read.
func (t *logTable) grantsOf(key *logKey) []grant {
	r := key.ring.Load()
	if r == nil {
		return nil
	}
	var v view
	v.look(r)
	v.expire(t.now())
	if grants := v.grants(nil); v.holds() {
		return grants
	}
	v.freeze(r)
	v.expire(t.now())
	return v.grants(nil)
}

// now reads the clock. One that can step back never gives a whole microsecond,
// so a grant's stamp, less one, is the microsecond in which it was judged.
func (t *logTable) now() int64 { return t.core.clock.Now() | int64(bit(t.core.clock.Counting())) }

// check is core.check for a sliding log.
func (t *logTable) check(fp fingerprint, n int64, seen *visit) bool {
	c := t.core
	if key := t.byKey.get(fp); key != nil && seen == nil {
		if r := key.ring.Load(); r != nil && uint64(n-1) < r.rule.quickBurst {
			var v view
			v.look(r)
			if allowed, result := v.admit(t.now(), n); result == done {
				c.tally.count(allowed)
				return allowed
			} else if result == raced {
				backOff(0)
			}
		}
	}
	return c.checkSlowly(fp, n, seen)
}

func (t *logTable) apply(fp fingerprint, q *request, a *answer) {
	for {
		if key := t.byKey.get(fp); key != nil && t.applyTo(key, q, a) {
			return
		}
		// The key may have gained a ring, under the rule before the gate.
		if t.core.frameOf(fp).rule.answerGate(q, a) && t.byKey.get(fp) == nil || t.firstSight(fp, q, a) {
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
		if r.rule.answerGate(q, a) {
			return true
		}
		var v view
		result := blocked
		if v.look(r); !v.isFrozen() && !q.verb.lowers() {
			result = v.apply(t.now(), q, a)
		}
		if result == done || result == blocked && t.replace(key, r, r.rule, q, a) {
			return true
		}
		if result == raced {
			backOff(turn)
		}
	}
}

// replace freezes a ring and publishes a copy under a rule, with the request applied.
func (t *logTable) replace(key *logKey, r *ring, rule *rule, q *request, a *answer) bool {
	var v view
	v.freeze(r)
	now := max(t.now(), r.built())
	v.expire(now) // from here on, grants last as long as the new rule says
	wasIdleAt := v.expiry(v.newest)
	var few [16]grant
	grants := v.grants(few[:0])
	switch q.verb {
	case verbRefund:
		grants = withdraw(grants, q.cost, nil)
	case verbCancel:
		// A longer period may have kept the grant, but not the notes that would void it.
		if t := &q.ticket; now/microsecond < t.base+t.rule.per {
			grants = withdraw(grants, q.cost, &t.base)
		}
	}

	next := newRing(rule, grants, now)
	v.look(next)
	v.apply(now, q, a)
	a.wasIdleAt = wasIdleAt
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
	if t.byKey.get(fp) != nil {
		return false
	}
	c := t.core
	s := c.current(fp)
	f := s.frameOf(fp)
	now := max(t.now(), f.built)
	if f.rule.answerGate(q, a) {
		return true
	}
	if q.verb.lowers() {
		*a = answer{now: now}
		return true
	}
	var grants []grant
	if c.keys.Load() < c.maxKeys {
		// A ring is dear to make again, so only the sweeper is quick to drop one.
		t.evict(evictionsPerKey, now-grace-int64(f.rule.metered.per), false)
	} else if t.evict(evictionsPerKey, now, false); c.keys.Load() >= c.maxKeys && f == &s.frame {
		c.overflowed.Add(1)
		return t.applyTo(t.overflowOf(fp, f, now), q, a)
	}
	if f == &s.frame {
		grants = t.inherited(fp, now)
	}

	var v view
	key := newLogKey(fp, f.rule, grants, now)
	v.look(key.ring.Load())
	if v.apply(now, q, a); a.ticket.rule != nil {
		key.idleAt = v.expiry(v.newest)
		t.add(key)
	}
	return true
}

func (t *logTable) add(key *logKey) {
	t.bytes.Add(logKeyBytes + sizeOf(key.ring.Load().entries))
	t.byKey.writable().Store(key.fp, key)
	t.enqueue(key)
	t.core.keys.Add(1)
	t.core.armSweeper()
}

// all returns every key and every overflow ring.
func (t *logTable) all() (keys, overflow []*logKey) {
	t.mu.Lock()
	overflow = slices.DeleteFunc(slices.Clone(t.overflow), func(key *logKey) bool { return key == nil })
	t.mu.Unlock()
	keys = make([]*logKey, 0, t.core.keys.Load())
	for _, key := range t.byKey.each {
		keys = append(keys, key)
	}
	return keys, overflow
}
