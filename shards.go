package atomicbucket

import (
	"slices"
	"unsafe"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// frozen is the top bit of a word. Once it is set the word never changes, and the
// key's state lives on elsewhere: in a cell, or in the successor of its shard or cell.
const frozen = 1 << 63

func stateIn(word *atomics.Word) uint64 { return word.Load() &^ frozen }

// A fingerprint stands for a key, and is never 0. Its bits are used thus:
//
//	63..48  the directory, from the top
//	47..32  an overflow word
//	31..0   the home group within a shard
type fingerprint = uint64

// maxDepth is the most bits that choose a shard. Past it, shards only grow.
const maxDepth = 16

const groupSize = 4

// A group is one cache line of slots. A slot's fingerprint goes from 0 to its
// key's, once. Its word goes from 0 (unwritten) through the key's states, and
// may be frozen at any point. Slots are occupied in order, so the first vacancy
// ends a search.
type group struct {
	fingerprints [groupSize]atomics.Word
	words        [groupSize]atomics.Word
}

// A shard holds the keys whose fingerprints begin with one prefix. Only its slots,
// its overflow words, its count of arrivals and next change once it is published.
type shard struct {
	// What a check reads comes first.
	groups []group
	// quick is the only frame, if that is quick. With plans it is nil.
	quick *frame
	// sparse says that nearly every key is first in its home group, so that looking
	// there first is a branch that the processor gets right.
	sparse bool
	// tags is nil unless there are plans. It has a word for each group, with 16 bits
	// for each slot. They go from 0 to one more than the plan that the slot's word is
	// kept under, once, before that word is written.
	tags []atomics.Word
	// cells goes from nil to a pointer for each slot, once, when a key first needs one.
	cells atomics.Pointer[[]atomics.Pointer[cell]]
	blueprint

	// next goes from nil to the shard's replacement, once, after every word is
	// frozen. That CAS is what makes a rebuild take effect.
	next atomics.Pointer[successors]

	arrivals atomics.Int // the slots occupied since it was built
	room     int64       // the slots that it gives out before it must grow

	// A closed shard takes no new keys, and keys without a slot share its overflow
	// words. In an open shard those words are read-only, and stand in for slots
	// that are unwritten.
	closed   bool
	overflow overflow
	reopenAt int64 // if closed, when enough keys will be idle to try opening
}

// A blueprint is what a shard is built to.
type blueprint struct {
	frames []*frame // by plan
	built  int64    // no key is judged at an earlier time
	prefix fingerprint
	depth  uint8 // the length of prefix
}

// half returns the blueprint of the lower or the upper half of a shard.
func (b blueprint) half(upper uint) blueprint {
	b.prefix |= fingerprint(upper) << 63 >> b.depth
	b.depth++
	return b
}

// halfOf returns the half that holds fp.
func (b *blueprint) halfOf(fp fingerprint) uint { return uint(fp << b.depth >> 63) }

// successors holds the two halves of a shard that split, or the same shard twice.
type successors [2]*shard

func (s *shard) successorOf(next *successors, fp fingerprint) *shard { return next[s.halfOf(fp)] }

// home returns the index of the first group in which to look for fp.
func (s *shard) home(fp fingerprint) int {
	return int(uint64(uint32(fp)) * uint64(len(s.groups)) >> 32)
}

// likeliest returns the slot that holds fp, if any in the group does. It takes
// no branch, which would be mispredicted.
func (g *group) likeliest(fp fingerprint) uint {
	return (bit(g.fingerprints[1].Load() == fp) + 2*bit(g.fingerprints[2].Load() == fp) + 3*bit(g.fingerprints[3].Load() == fp)) % groupSize
}

// occupied returns how many slots have a key.
func (g *group) occupied() uint {
	f := &g.fingerprints
	return bit(f[0].Load() != 0) + bit(f[1].Load() != 0) + bit(f[2].Load() != 0) + bit(f[3].Load() != 0)
}

func bit(set bool) (b uint) {
	if set {
		b = 1
	}
	return b
}

// A slot is the index of a key's place in a shard, counting through the groups.
type slot uint

const noSlot = ^slot(0)

func slotIn(group int, i uint) slot { return slot(group*groupSize) + slot(i) }

func (s *shard) word(at slot) *atomics.Word { return &s.groups[at/groupSize].words[at%groupSize] }

func (s *shard) fingerprint(at slot) *atomics.Word {
	return &s.groups[at/groupSize].fingerprints[at%groupSize]
}

// probe returns the slot of fp, or else the vacancy that it would occupy, or else noSlot.
func (s *shard) probe(fp fingerprint) (at slot, found bool) {
	index := s.home(fp)
	for range s.groups {
		// From the last slot, or the key could occupy one before the vacancy unseen.
		f := &s.groups[index].fingerprints
		f3, f2, f1, f0 := f[3].Load(), f[2].Load(), f[1].Load(), f[0].Load()
		if min(f0^fp, f1^fp, f2^fp, f3^fp) == 0 { // one branch, where four would be mispredicted
			return slotIn(index, bit(f1 == fp)+2*bit(f2 == fp)+3*bit(f3 == fp)), true
		}
		if f3 == 0 {
			return slotIn(index, bit(f0 != 0)+bit(f1 != 0)+bit(f2 != 0)), false
		}
		if index++; index == len(s.groups) {
			index = 0
		}
	}
	return noSlot, false
}

// occupy gives a vacancy to a key, unless another has taken it.
func (s *shard) occupy(vacancy slot, fp fingerprint) bool {
	ok := s.fingerprint(vacancy).CompareAndSwap(0, fp)
	if ok {
		s.arrivals.Add(1)
	}
	return ok
}

const tagBits = 16

// tagAt returns the tag of a group's ith slot.
func tagAt(tags uint64, i uint) planID { return planID(tags >> (i % groupSize * tagBits)) }

// planOf returns the plan of a slot whose word is written.
func (s *shard) planOf(at slot) planID {
	if s.tags == nil {
		return 0
	}
	return tagAt(s.tags[at/groupSize].Load(), uint(at)) - 1
}

// tag gives a slot a plan unless it has one, and reports whether it now has this one.
func (s *shard) tag(at slot, plan planID) bool {
	for s.tags != nil {
		tags := s.tags[at/groupSize].Load()
		if tag := tagAt(tags, uint(at)); tag != 0 {
			return tag == plan+1
		}
		if s.tags[at/groupSize].CompareAndSwap(tags, tags|uint64(plan+1)<<(at%groupSize*tagBits)) {
			break
		}
	}
	return true
}

// An entry is a key outside any shard, on its way into one.
type entry struct {
	fp   fingerprint
	word uint64
	cell *cell // if not nil, it holds the key's state and plan
	plan planID
}

// entries appends each key that has a state to dst. With freeze, those states are
// final, but for the cells: no word changes afterwards, and no key gains a cell.
func (s *shard) entries(dst []entry, freeze bool) []entry {
	for index := range s.groups {
		g := &s.groups[index]
		for i := range g.words {
			var word uint64
			if freeze {
				word = g.words[i].Or(frozen) // unwritten ones too, or a new key could still be admitted here
			} else {
				word = g.words[i].Load()
			}
			if word == 0 {
				continue
			}
			at, c := slotIn(index, uint(i)), (*cell)(nil)
			if word&frozen != 0 {
				c = s.finalCell(at, freeze)
			}
			// The word first: if it is written, its fingerprint and its tag have been.
			if word &^= frozen; word != 0 || c != nil {
				dst = append(dst, entry{g.fingerprints[i].Load(), word, c, s.planOf(at)})
			}
		}
	}
	return dst
}

const (
	// A shard is built at most 17/32 full, which with the allocator's rounding
	// keeps a key under 32 bytes, and is rebuilt at 25/32, past which too few keys
	// are in their home group.
	builtLoad, fullLoad, loadScale = 17, 25, 32
	// While a table has under smallTable keys, memory is cheap. Its shards are built
	// a quarter full, and if no key has left, are rebuilt at half.
	smallTable, smallBuiltLoad, smallFullLoad = 1 << 15, 8, 16

	// minKeys is the least that a keyed shard is sized for, so that a few keys that
	// come and go do not rebuild it at every turn.
	minKeys = 8
)

// newShard returns a shard with some keys, and room for more.
func (t *table) newShard(b blueprint, entries []entry) *shard {
	s := &shard{blueprint: b}
	built, full := builtLoad, fullLoad
	if len(entries)<<b.depth < smallTable {
		if built = smallBuiltLoad; t.evictions.Load() == 0 {
			full = smallFullLoad
		}
	}
	if t.keyed || len(entries) > 1 {
		// As many more groups as fit in the memory that the allocator would hand over anyway.
		s.groups = slices.Grow(s.groups, (max(len(entries)+1, minKeys)*loadScale/built+groupSize-1)/groupSize)
		s.groups = s.groups[:cap(s.groups)]
	} else {
		s.groups = make([]group, 1)
	}
	s.room = int64(len(s.groups)*groupSize*full/loadScale - len(entries))
	if len(b.frames) > 1 {
		s.tags = make([]atomics.Word, len(s.groups))
	} else if b.frames[0].quick {
		s.quick = b.frames[0]
	}
	s.sparse = b.depth == 0 && len(entries) < minKeys
	for i := range entries {
		e := &entries[i]
		index := s.home(e.fp)
		for s.groups[index].fingerprints[groupSize-1].Load() != 0 {
			index = (index + 1) % len(s.groups)
		}
		at := slotIn(index, s.groups[index].occupied())
		s.fingerprint(at).Init(e.fp)
		if e.cell != nil {
			s.word(at).Init(frozen)
			s.cellPointer(at).Store(e.cell)
		} else if s.word(at).Init(e.word); s.tags != nil {
			s.tag(at, e.plan)
		}
	}
	return s
}

func (s *shard) bytes() int64 {
	bytes := int64(unsafe.Sizeof(*s)) + sizeOf(s.groups) + sizeOf(s.tags)
	if cells := s.cells.Load(); cells != nil {
		bytes += sizeOf(*cells)
	}
	for _, l := range s.overflow {
		bytes += sizeOf(l.words)
	}
	return bytes
}

func sizeOf[T any](s []T) int64 { return int64(cap(s)) * int64(unsafe.Sizeof(s[0])) }
