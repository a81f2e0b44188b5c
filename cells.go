package atomicbucket

import (
	"slices"
	"unsafe"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// A cell holds a key that needs more than a word: a ring, a limit of its own, a
// pause, spending set aside, or another plan than its slot's.
//
// A key gains one in two steps: its word is frozen by CAS, and its slot's pointer
// goes from nil to the cell by another. A rebuild that gets in between sets the
// pointer to retired instead, and the request starts again.
//
// Only a cell's word or ring changes in place. For anything else it is replaced
// as a shard is: freeze the word or the append point, then CAS next. So a slot's
// pointer is only a cache, and a rebuild can copy it while the key is in use.
type cell struct {
	terms
	built int64 // it is not judged at an earlier time
	word  atomics.Word
	ring  ring // if it has entries, word is unused
	// next goes from nil to the cell's replacement, or to retired, once.
	next atomics.Pointer[cell]
}

// retired stands for no cell: the key's state is final here, and goes on in the
// shard's successor.
var retired = new(cell)

// newRingCell returns a cell with at least so many entries. A small ring lies
// beside its cell, which saves a check a cache miss.
func newRingCell(entries int) *cell {
	switch {
	case entries <= smallRing/2:
		both := new(struct {
			cell
			entries [smallRing / 2]atomics.Word
		})
		both.ring.entries = both.entries[:]
		return &both.cell
	case entries <= smallRing:
		both := new(struct {
			cell
			entries [smallRing]atomics.Word
		})
		both.ring.entries = both.entries[:]
		return &both.cell
	}
	room := slices.Grow([]atomics.Word(nil), entries)
	return &cell{ring: ring{entries: room[:cap(room)]}}
}

// cellPointer returns where a slot's cell goes. It must be called before the
// slot's word is frozen for that, so that a rebuild finds the pointer to retire.
func (s *shard) cellPointer(at slot) *atomics.Pointer[cell] {
	if s.cells.Load() == nil {
		cells := make([]atomics.Pointer[cell], len(s.groups)*groupSize)
		s.cells.CompareAndSwap(nil, &cells)
	}
	return &(*s.cells.Load())[at]
}

// giveCell moves a key from its slot's word to a cell, unless the word has changed
// or a rebuild gets in between.
func (s *shard) giveCell(at slot, word uint64, c *cell) bool {
	pointer := s.cellPointer(at)
	return s.word(at).CompareAndSwap(word, word|frozen) && pointer.CompareAndSwap(nil, c)
}

// cellOf returns some cell that a slot has had, or nil. It may be the marker retired,
// whose frame is nil and so matches none.
func (s *shard) cellOf(at slot) *cell {
	if cells := s.cells.Load(); cells != nil {
		return (*cells)[at].Load()
	}
	return nil
}

// cellIn is cellOf for a group's ith slot. It first touches the group's pointers, which
// need not wait for i, so that their cache miss overlaps the group's own.
func (s *shard) cellIn(group int, i uint) *cell {
	if cells := s.cells.Load(); cells != nil {
		(*cells)[group*groupSize].Load()
		return (*cells)[group*groupSize+int(i)].Load()
	}
	return nil
}

// findCell is cellOf, for a key.
func (s *shard) findCell(fp fingerprint) *cell {
	if at, found := s.probe(fp); found {
		return s.cellOf(at)
	}
	return nil
}

// fetchCell brings a key's cell, if it has one, into the processor's cache.
func (s *shard) fetchCell(fp fingerprint) {
	if c := s.findCell(fp); c != nil {
		c.ring.hints.Load()
	}
}

// finalCell returns the cell of a slot whose word is frozen, or nil if it has
// none. With retire, it then never will.
func (s *shard) finalCell(at slot, retire bool) *cell {
	cells := s.cells.Load()
	if cells == nil {
		return nil
	}
	pointer := &(*cells)[at]
	c := pointer.Load()
	if c == nil && retire && !pointer.CompareAndSwap(nil, retired) {
		c = pointer.Load()
	}
	if c == nil || c == retired {
		return nil
	}
	last := c.last()
	if last != c {
		pointer.CompareAndSwap(c, last)
	}
	return last
}

// last returns the newest cell in c's chain.
func (c *cell) last() *cell {
	for next := c.next.Load(); next != nil && next != retired; next = c.next.Load() {
		c = next
	}
	return c
}

// open reads the cell into a zero account, which must then be aged. It returns
// the word on which any change to the cell must CAS, and what that held.
func (c *cell) open(k *account) (*atomics.Word, uint64) {
	k.terms, k.now = c.terms, c.built
	if c.ring.entries == nil {
		word := c.word.Load()
		k.word = word &^ frozen
		return &c.word, word
	}
	k.log.look(&c.ring, c.frame)
	return k.log.appendPoint(), k.log.oldest
}

// freeze stops a cell from changing in place, for good.
func (c *cell) freeze() {
	for {
		var k account
		if word, seen := c.open(&k); seen&frozen != 0 || word.CompareAndSwap(seen, seen|frozen) {
			return
		}
	}
}

// retire ends c's chain, and returns its last cell.
func (c *cell) retire() *cell {
	for {
		c = c.last()
		c.freeze()
		if c.next.CompareAndSwap(nil, retired) || c.next.Load() == retired {
			return c
		}
	}
}

// toCell returns a new cell with the account's state.
func (k *account) toCell() *cell {
	if k.log.ring != nil && k.successor == nil {
		// The old cell's ring will be frozen.
		grants := k.grants(nil)
		if k.word != 0 {
			total := costBetween(k.log.entry(k.log.live()), k.word)
			grants = append(grants, grant{k.frame.base/microsecond + stampOf(k.word), total})
		}
		k.setGrants(grants)
	}
	c := k.successor
	if c == nil {
		c = new(cell)
	}
	c.terms, c.built = k.terms, k.now
	c.word.Init(k.word)
	return c
}

func (c *cell) bytes() int64 {
	bytes := int64(unsafe.Sizeof(*c)) + sizeOf(c.ring.entries) + c.ring.credits.Bytes() + c.aside.bytes()
	if c.soleFrame {
		bytes += int64(unsafe.Sizeof(*c.frame))
	}
	return bytes
}

// count adds a cell to a change, or with a sign of -1 takes it away.
func (c *cell) count(in *change, sign int64) {
	in.cellBytes += sign * c.bytes()
	if c.own {
		in.owners += sign
	} else {
		in.keys += sign
	}
}
