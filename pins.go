package atomicbucket

import (
	"cmp"
	"slices"
	"sort"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// A pin is a key with a limit of its own. It has no slot, and is never evicted.
type pin struct {
	word atomics.Word
	fp   fingerprint
	frame
}

func (s *shard) pinOf(fp fingerprint) *pin {
	if len(s.pins) == 0 {
		return nil
	}
	if i, found := searchPins(s.pins, fp); found {
		return &s.pins[i]
	}
	return nil
}

// searchPins reads only fingerprints, since the words beside them may be changing.
func searchPins(pins []pin, fp fingerprint) (int, bool) {
	return sort.Find(len(pins), func(i int) int { return cmp.Compare(fp, pins[i].fp) })
}

func (s *shard) frameOf(fp fingerprint) *frame {
	if p := s.pinOf(fp); p != nil {
		return &p.frame
	}
	return &s.frame
}

func (c *core) frameOf(fp fingerprint) *frame { return c.current(fp).frameOf(fp) }

// carryPins returns the pins of a frozen shard with a change applied, and the
// word of a key that the change sets free, in the frame of its successor.
func (c *core) carryPins(s *shard, f *frame, ch change) (pins []pin, freed uint64) {
	// Word by word, since other rebuilders may still be freezing them.
	pins = make([]pin, len(s.pins))
	for i := range pins {
		pins[i].fp, pins[i].frame = s.pins[i].fp, s.pins[i].frame
		pins[i].word.Init(stateIn(&s.pins[i].word))
	}
	at, found := searchPins(pins, ch.key)
	if !found && ch.limit != (Limit{}) {
		pins = slices.Insert(pins, at, pin{fp: ch.key, frame: s.frame})
		pins[at].word.Init(s.stateOf(ch.key))
	}
	for i := range pins {
		p := &pins[i]
		r := p.rule
		if p.fp == ch.key && ch.limit != (Limit{}) {
			r = c.newRule(ch.limit, r.metered)
		}
		next := p.advance(r, f.built)
		p.word.Init(p.carry(p.word.Settled(), &next))
		p.frame = next
	}
	if found && ch.limit == (Limit{}) {
		freed = pins[at].carry(pins[at].word.Settled(), f)
		pins = slices.Delete(pins, at, at+1)
	}
	return pins, freed
}

// stateOf returns the word of a key in a frozen shard.
func (s *shard) stateOf(fp fingerprint) uint64 {
	if f, word := s.find(fp); word != nil && (stateIn(word) != 0 || f != &s.frame) {
		return stateIn(word)
	}
	return s.inherited(fp)
}
