package atomicbucket

import (
	"iter"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// frozen is the top bit of a word. A rebuild sets it, after which the word
// never changes: the key's state lives on in the shard's successor.
const frozen = 1 << 63

func stateIn(word *atomics.Word) uint64 { return word.Load() &^ frozen }

// A fingerprint stands for a key, and is never 0. Its bits are used thus:
//
//	63..48  the directory, from the top
//	43..32  an overflow word
//	31..0   the home group within a shard
type fingerprint = uint64

// maxDepth is the most bits that choose a shard. Past it, shards only grow.
const maxDepth = 16

const groupSize = 4

// A group is one cache line of slots. A slot's fingerprint goes from 0 to its
// key's, once. Its word goes from 0 (unwritten) through the key's states, and
// may be frozen at any point. Slots are claimed in order, so the first vacancy
// ends a search.
type group struct {
	fingerprints [groupSize]atomics.Word
	words        [groupSize]atomics.Word
}

// A shard holds the keys whose fingerprints begin with one prefix. Only its
// words, its claims and next change once it is published.
type shard struct {
	// What a check reads comes first, in one cache line.
	groups []group
	// sparse says that nearly every key is first in its home group, so that
	// looking there first is a branch that the processor gets right.
	sparse bool
	frame

	// next goes from nil to the shard's replacement, once, after every word is
	// frozen. That CAS is what makes a rebuild take effect.
	next   atomics.Pointer[successors]
	prefix fingerprint
	depth  uint8 // the length of prefix

	pins []pin // by fingerprint

	claims atomic.Int32
	room   int32 // the claims that it takes before it must grow

	// A closed shard takes no claims, and keys without a slot share its
	// overflow words. In an open shard those words are read-only, and stand in
	// for slots that are unwritten.
	closed   bool
	overflow []atomics.Word
	reopenAt int64 // if closed, when enough keys will be idle to try opening
}

// successors holds the two halves of a shard that split, or the same shard twice.
type successors [2]*shard

func (s *shard) successorOf(next *successors, fp fingerprint) *shard { return next[fp<<s.depth>>63] }

// home returns the index of the first group in which to look for fp.
func (s *shard) home(fp fingerprint) int {
	return int(uint64(uint32(fp)) * uint64(len(s.groups)) >> 32)
}

// likeliest returns the slot that holds fp, if any in the group does. It takes
// no branch, which would be mispredicted.
func (g *group) likeliest(fp fingerprint) uint {
	return (bit(g.fingerprints[1].Load() == fp) + 2*bit(g.fingerprints[2].Load() == fp) + 3*bit(g.fingerprints[3].Load() == fp)) % groupSize
}

// claimed returns how many slots have a key.
func (g *group) claimed() uint {
	f := &g.fingerprints
	return bit(f[0].Load() != 0) + bit(f[1].Load() != 0) + bit(f[2].Load() != 0) + bit(f[3].Load() != 0)
}

func bit(set bool) (b uint) {
	if set {
		b = 1
	}
	return b
}

// find returns a key's own word and the frame of that word, or nil if it has none.
func (s *shard) find(fp fingerprint) (*frame, *atomics.Word) {
	if p := s.pinOf(fp); p != nil {
		return &p.frame, &p.word
	}
	if g, i, found := s.probe(fp); found {
		return &s.frame, &g.words[i]
	}
	return nil, nil
}

// probe returns the slot of fp, or else the vacancy that it would claim. The
// group is nil if there is neither.
func (s *shard) probe(fp fingerprint) (g *group, i uint, found bool) {
	index := s.home(fp)
	for range s.groups {
		g = &s.groups[index]
		// The vacancy first, or the key could claim an earlier slot unseen.
		vacancy := g.claimed()
		if i := g.likeliest(fp); g.fingerprints[i].Load() == fp {
			return g, i, true
		}
		if vacancy < groupSize {
			return g, vacancy, false
		}
		if index++; index == len(s.groups) {
			index = 0
		}
	}
	return nil, 0, false
}

// place adds a key to a shard that is not yet published and has room for it.
func (s *shard) place(fp fingerprint, word uint64) {
	g, i, _ := s.probe(fp)
	g.fingerprints[i].Init(fp)
	g.words[i].Init(word)
	s.room--
}

// written yields each key that has a state, and that state.
func (s *shard) written() iter.Seq2[fingerprint, uint64] {
	return func(yield func(fingerprint, uint64) bool) {
		for index := range s.groups {
			g := &s.groups[index]
			for i := range g.words {
				// The word first: if it is written, its fingerprint has been.
				if word := stateIn(&g.words[i]); word != 0 && !yield(g.fingerprints[i].Load(), word) {
					return
				}
			}
		}
	}
}

func (s *shard) overflowOf(fp fingerprint) *atomics.Word {
	return &s.overflow[fp>>32&uint64(len(s.overflow)-1)]
}

// inherited returns the state of a key whose slot is unwritten.
func (s *shard) inherited(fp fingerprint) uint64 {
	if s.overflow == nil {
		return 0
	}
	return stateIn(s.overflowOf(fp))
}

func (s *shard) bytes() int64 {
	return int64(unsafe.Sizeof(*s)) + sizeOf(s.groups) + sizeOf(s.pins) + sizeOf(s.overflow)
}

func sizeOf[T any](s []T) int64 { return int64(cap(s)) * int64(unsafe.Sizeof(s[0])) }

// newGroups returns at least n groups, and as many more as fit in the memory
// that the allocator would hand over anyway.
func newGroups(n int) []group {
	groups := slices.Grow([]group(nil), n)
	return groups[:cap(groups)]
}
