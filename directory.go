package atomicbucket

import (
	"iter"
	"math/bits"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// A directory finds a fingerprint's shard by its top bits. It is only a cache:
// an entry is some shard that held those fingerprints once, from which next
// leads to the one that holds them now. So anyone may repair or replace it, and
// losing a race to do so loses nothing.
type directory struct {
	shards []atomics.Pointer[shard]
	depth  uint8
}

func newDirectory(depth uint8) *directory {
	return &directory{make([]atomics.Pointer[shard], 1<<depth), depth}
}

func (d *directory) entry(fp fingerprint) *atomics.Pointer[shard] {
	if len(d.shards) == 1 {
		return &d.shards[0] // the processor need not wait for the hash
	}
	i, _ := bits.Mul64(fp, uint64(len(d.shards)))
	return &d.shards[i]
}

// entriesOf returns the entries that a shard no deeper than d covers.
func (d *directory) entriesOf(s *shard) []atomics.Pointer[shard] {
	return d.shards[s.prefix>>(64-d.depth):][:1<<(d.depth-s.depth)]
}

// current returns the shard that holds fp now.
func (c *core) current(fp fingerprint) *shard {
	s := c.directory.Load().entry(fp).Load()
	for next := s.next.Load(); next != nil; next = s.next.Load() {
		s = s.successorOf(next, fp)
		c.redirect(s)
	}
	return s
}

// redirect points a shard's entries at it, if they lead to one that has been
// replaced. The last publisher to do so leaves none that does, which would keep
// every later shard from being collected.
func (c *core) redirect(s *shard) {
	entries := c.directoryOfDepth(s.depth).entriesOf(s)
	for i := range entries {
		for held := entries[i].Load(); held != s && held.next.Load() != nil; held = entries[i].Load() {
			if entries[i].CompareAndSwap(held, s) {
				break
			}
		}
	}
}

// directoryOfDepth returns the directory, widened if need be to at least a depth.
func (c *core) directoryOfDepth(depth uint8) *directory {
	for {
		d := c.directory.Load()
		if d.depth >= depth {
			return d
		}
		wider := newDirectory(depth)
		for i := range wider.shards {
			wider.shards[i].Store(d.shards[i>>(depth-d.depth)].Load())
		}
		if c.directory.CompareAndSwap(d, wider) {
			// Shards published during the copy were entered in the old directory.
			for i := range wider.shards {
				c.current(fingerprint(i) << (64 - depth))
			}
		}
	}
}

// shards yields the shards in order of prefix. They split but never merge, so
// together they cover every fingerprint once, even while they are being replaced.
func (c *core) shards() iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		for prefix := fingerprint(0); ; {
			s := c.current(prefix)
			if prefix = s.end(); !yield(s) || prefix == 0 {
				return
			}
		}
	}
}

// end returns the prefix of the shard after s, or 0 if there is none.
func (s *shard) end() fingerprint { return s.prefix + 1<<(64-s.depth) }
