//go:build interleave

package atomicbucket

import (
	"fmt"
	"time"
)

// A Table lets the interleaving tests arrange and inspect a limiter's insides.
type Table struct{ l *Limiter[uint64] }

// TableOf takes a new limiter made WithSnapshots, and fixes its hash.
func TableOf(l *Limiter[uint64]) Table {
	l.scheme.seed.Store(1)
	return Table{l}
}

// KeysWhere returns the first n keys whose fingerprints have the given bits.
func (t Table) KeysWhere(n int, mask, bits uint64) (keys []uint64) {
	for key := uint64(1); len(keys) < n; key++ {
		if t.l.hasher.sum(key)&mask == bits {
			keys = append(keys, key)
		}
	}
	return keys
}

// A Shape is what can be seen of where a key is kept.
type Shape struct {
	Slots  int // the keys that its shard can take, or the entries of its ring
	Depth  uint8
	Base   int64
	Closed bool
	Stats  Stats
}

func (t Table) shardOf(key uint64) *shard {
	fp := t.l.hasher.sum(key)
	// Not by way of current, which would mend the directory.
	s := t.l.directory.Load().entry(fp).Load()
	for next := s.next.Load(); next != nil; next = s.next.Load() {
		s = s.successorOf(next, fp)
	}
	return s
}

func (t Table) ringOf(key uint64) *ring {
	if logs := t.l.logs.Load(); logs != nil {
		if k, ok := logs.byKey.writable().Load(t.l.hasher.sum(key)); ok {
			return k.ring.Load()
		}
	}
	return nil
}

func (t Table) Shape(key uint64) Shape {
	s := t.shardOf(key)
	shape := Shape{t.l.Len() + t.Room(key), s.depth, s.base, s.closed, Stats{Evictions: t.l.evictions.Load(), Overflowed: t.l.overflowed.Load()}}
	if r := t.ringOf(key); r != nil {
		shape.Slots, shape.Base = len(r.entries), r.base
	}
	return shape
}

// Room returns how many more keys fit in a key's shard before it must be rebuilt.
func (t Table) Room(key uint64) int {
	s := t.shardOf(key)
	return int(s.room - s.claims.Load())
}

// SplitKeys is the most keys that a rebuild leaves in one shard.
const SplitKeys = splitKeys

// Lifetime returns how long after the limiter was made a key's state must be rebased.
func (t Table) Lifetime(key uint64) time.Duration {
	if r := t.ringOf(key); r != nil {
		return time.Duration((r.base + maxStamp + 1) * microsecond)
	}
	s := t.shardOf(key)
	return time.Duration(s.base + s.rule.span)
}

// ClosedFor returns how long after the limiter was made a key's closed shard may open.
func (t Table) ClosedFor(key uint64) time.Duration { return time.Duration(t.shardOf(key).reopenAt) }

// WidenDirectory gives the only shard two entries, as if a neighbour had split.
func (t Table) WidenDirectory() {
	d := newDirectory(1)
	for i := range d.shards {
		d.shards[i].Store(t.shardOf(0))
	}
	t.l.directory.Store(d)
}

// Rebuilding returns nil unless a key's shard or ring is frozen and not yet
// replaced. The result then reports whether it has been since.
func (t Table) Rebuilding(key uint64) (replaced func() bool) {
	if r := t.ringOf(key); r != nil {
		var v view
		if v.look(r); v.isFrozen() {
			return func() bool { return t.ringOf(key) != r }
		}
	}
	if s := t.shardOf(key); s.groups[0].words[0].Load()&frozen != 0 {
		return func() bool { return s.next.Load() != nil }
	}
	return nil
}

// Audit checks a limiter at rest: the count of keys is right, and
// nothing leads to a shard that has been replaced.
func (t Table) Audit() error {
	entries := t.l.directory.Load().shards
	for i := range entries {
		if entries[i].Load().next.Load() != nil {
			return fmt.Errorf("directory entry %d keeps a replaced shard alive", i)
		}
	}
	held := 0
	if logs := t.l.logs.Load(); logs != nil {
		held = logs.byKey.writable().Size()
	} else {
		for s := range t.l.shards() {
			held += len(s.pins)
			for range s.written() {
				held++
			}
		}
	}
	// Len hides a count below 0.
	if t.l.Len() != held || t.l.keys.Load() < 0 {
		return fmt.Errorf("%d keys are held, but Len is %d and the count %d", held, t.l.Len(), t.l.keys.Load())
	}
	return nil
}
