package atomicbucket

import (
	"cmp"
	"slices"
	"sync"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// splitKeys is where a shard splits. It keeps a rebuild to tens of microseconds.
const splitKeys = 640

// A purpose is what a rebuild is for, besides growing, evicting and adopting the
// table's frames.
type purpose struct {
	key      fingerprint // if not 0, the key of a request that was blocked
	plan     planID      // that request's plan
	evictAll bool        // give idle keys no grace
}

// A rebuild is a shard's replacement, private until it is published.
type rebuild struct {
	old     *shard
	next    *successors
	change  change
	evicted int64
}

// entryLists holds empty lists for a shard's keys.
var entryLists = sync.Pool{New: func() any { return new([]entry) }}

// gather calls use with a shard's entries, which it must not keep.
func (s *shard) gather(freeze bool, use func([]entry)) {
	list := entryLists.Get().(*[]entry)
	*list = s.entries((*list)[:0], freeze)
	use(*list)
	clear(*list)
	entryLists.Put(list)
}

// prepare freezes a shard and builds its successors from the keys that are not
// idle. Any number of callers may do so at once, and one publishes.
func (t *table) prepare(s *shard, why purpose) rebuild {
	b := rebuild{old: s}
	if s.closed {
		s.overflow.freeze()
	}
	s.gather(true, func(entries []entry) {
		next := s.blueprint
		next.built = max(t.now(), s.built)
		next.frames = t.framesAt(next.built)
		atCap := s.closed || t.keys.Load() >= t.maxKeys
		idleBy, reframed := next.built-grace, !slices.Equal(s.frames, next.frames)
		if why.evictAll || atCap || reframed {
			idleBy = next.built
		}
		// No cell outlives its shard's frames, or a stalled caller could put it back under
		// one. A request's own cell is copied too, so that it can be changed in private.
		live := next.retireCells(entries, func(e *entry) bool {
			return reframed || e.fp == why.key || e.cell.isSpare(idleBy, next.built)
		})
		if s.cells.Load() != nil {
			next.built = max(next.built, t.now()) // after every freeze, so that no word was written later
		}
		held := int64(len(entries))
		entries = entries[:live+b.carry(entries[live:], &next, idleBy)]

		// Only a request closes a shard. Places cannot be shared, so theirs never close.
		closed := atCap && (s.closed || why.key != 0) && t.stillFull(held, b.evicted) &&
			!slices.ContainsFunc(next.frames, func(f *frame) bool { return f.places })
		b.next = t.newSuccessors(s, next, entries, closed, why.plan)
	})
	return b
}

// retireCells retires the cells that must be replaced, and sees to it that b is built
// no earlier than any of them. It moves the other cells to the front, and returns
// how many they are.
func (b *blueprint) retireCells(entries []entry, replace func(*entry) bool) (live int) {
	for i := range entries {
		switch e := &entries[i]; {
		case e.cell == nil:
		case replace(e):
			e.cell = e.cell.retire()
			b.built = max(b.built, e.cell.built)
		default:
			entries[live], entries[i] = entries[i], entries[live]
			live++
		}
	}
	return live
}

// carry restates frozen keys under a blueprint, and moves those that were not idle
// by a time to the front. It returns how many they are.
func (b *rebuild) carry(entries []entry, to *blueprint, idleBy int64) (kept int) {
	var from *frame
	var keepFrom uint64
	for _, e := range entries {
		if e.cell == nil && from != b.old.frames[e.plan] {
			from = b.old.frames[e.plan]
			keepFrom = from.idleBelow(idleBy)
		}
		keep := true
		switch {
		case e.cell != nil:
			keep = b.carryAccount(&e, to, idleBy)
		case e.word < keepFrom:
			keep = false
			b.change.keys--
		case from != to.frames[e.plan]:
			if word, excess := from.carry(e.word, to.frames[e.plan], to.built); excess == 0 {
				e.word = word
			} else {
				keep = b.carryAccount(&e, to, idleBy)
			}
		}
		entries[kept] = e
		if keep {
			kept++
		}
	}
	b.evicted = int64(len(entries) - kept)
	return kept
}

// carryAccount is carry for a key that takes more than copying its word.
func (b *rebuild) carryAccount(e *entry, to *blueprint, idleBy int64) (keep bool) {
	var k account
	if e.cell != nil {
		e.cell.open(&k)
		e.cell.count(&b.change, -1)
	} else {
		k.frame, k.plan, k.word = b.old.frames[e.plan], e.plan, e.word
		b.change.keys--
	}
	k.age(to.built)
	if !k.own && k.idleAt() <= idleBy {
		return false
	}
	*e = k.toEntry(e.fp, to.frames, &b.change)
	return true
}

// toEntry returns an account as a key under some frames, and counts it in a change.
func (k *account) toEntry(fp fingerprint, frames []*frame, in *change) entry {
	if !k.own && int(k.plan) < len(frames) {
		k.move(frames[k.plan])
		if k.fitsAWord() && k.frame == frames[k.plan] {
			in.keys++
			return entry{fp: fp, word: cmp.Or(k.asWord(), k.frame.pack(balance{}, k.now)), plan: k.plan}
		}
	}
	c := k.toCell()
	c.count(in, 1)
	return entry{fp: fp, cell: c}
}

// splits reports whether a shard should be built in halves. One with overflow
// words holds out for longer, since each half would need them all.
func (b *blueprint) splits(keys int, overflowing bool) bool {
	return keys > splitKeys<<bit(overflowing) && b.depth < maxDepth
}

// divide puts the entries of the lower half first, and returns how many they are.
func (b *blueprint) divide(entries []entry) (lower int) {
	for i := range entries {
		e := entries[i]
		entries[i], entries[lower] = entries[lower], e
		lower += int(1 - b.halfOf(e.fp))
	}
	return lower
}

// newSuccessors returns a shard for some keys: or two, if there are too many for
// one and their next bit divides them fairly.
func (t *table) newSuccessors(old *shard, b blueprint, entries []entry, closed bool, asking planID) *successors {
	build := func(b blueprint, entries []entry) *shard {
		s := t.newShard(b, entries)
		if !closed {
			s.overflow = old.overflow.under(&b, 0)
			return s
		}
		size := t.overflowSize(b.depth)
		s.closed, s.reopenAt, s.overflow = true, b.reliefAt(entries), old.overflow.under(&b, size)
		if s.overflow.in(b.frames[asking]) == nil {
			s.overflow = append(s.overflow, layer{frame: b.frames[asking], plan: asking, words: make([]atomics.Word, size)})
		}
		return s
	}
	if b.splits(len(entries), closed || old.overflow != nil) {
		if lower := b.divide(entries); max(lower, len(entries)-lower) <= 2*min(lower, len(entries)-lower) {
			return &successors{build(b.half(0), entries[:lower]), build(b.half(1), entries[lower:])}
		}
	}
	whole := build(b, entries)
	return &successors{whole, whole}
}

// publish makes a rebuild take effect, unless another caller's already has.
func (t *table) publish(b *rebuild) bool {
	if !b.old.next.CompareAndSwap(nil, b.next) {
		return false
	}
	t.redirect(b.next[0])
	t.redirect(b.next[1])
	t.record(b.change)
	t.evictions.Add(uint64(b.evicted))
	return true
}

// rebuildWhere rebuilds each shard that is wanted. If another caller's rebuild
// wins, it asks again of the successors.
func (t *table) rebuildWhere(why purpose, wanted func(*shard) bool) {
	for prefix := fingerprint(0); ; {
		s := t.current(prefix)
		if wanted(s) {
			if b := t.prepare(s, why); !t.publish(&b) {
				continue
			}
		}
		prefix = s.end()
		if prefix == 0 {
			return
		}
	}
}
