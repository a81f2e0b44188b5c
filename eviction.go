package atomicbucket

import (
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

const (
	// A shard is built at most 17/32 full, which with the allocator's rounding
	// keeps a key under 32 bytes, and is rebuilt at 25/32, past which too few
	// keys are in their home group.
	builtLoad, fullLoad, loadScale = 17, 25, 32

	// minKeys is the least that a keyed shard is sized for, so that a few keys
	// that come and go do not rebuild it at every turn.
	minKeys = 8
	// sparseGroups is the size of a limiter's only shard while it has no more keys than that.
	sparseGroups = 16

	// splitKeys is where a shard splits. It keeps a rebuild to tens of microseconds.
	splitKeys = 640

	// grace is how long an idle key is kept when there is no need to evict it.
	// Under a generous limit even busy keys are idle most of the time.
	grace = int64(100 * time.Millisecond)

	// A limiter has at least maxOverflow overflow words in all, and a closed
	// shard at least minOverflow.
	minOverflow, maxOverflow = 256, 4096

	// A closed shard opens when one in this many of its keys is idle, or of the
	// limiter's is gone. That pays for the rebuild.
	reopenShare = 8

	// The sweeper runs as often as a key refills, within these bounds.
	minSweepInterval, maxSweepInterval = time.Second, time.Minute
)

// A change is what a rebuild does besides growing, evicting, rebasing and
// adopting the limiter's limit.
type change struct {
	evictAll bool        // give idle keys no grace
	key      fingerprint // if not 0, the key whose own limit to set
	limit    Limit       // that limit, or zero to clear it
}

// A rebuild is a shard's replacement, private until it is published.
type rebuild struct {
	old  *shard
	next *successors
	now  int64

	held, kept, evicted int // keys with a slot: before, after, and dropped as idle
	pinned              int // the change in the number of pins
}

// prepare freezes a shard and builds its successors from the words that are not
// idle. Any number of callers may do so at once, and one publishes.
func (c *core) prepare(s *shard, ch change) rebuild {
	s.freeze()
	// After the freeze, so that no word was written at a later time.
	now := max(c.clock.Now(), s.built)
	b := rebuild{old: s, now: now}
	f := s.advance(c.rule.Load(), now)

	atCap := s.closed || c.keys.Load() >= c.maxKeys
	keepFrom := s.idleBelow(now - grace)
	if ch.evictAll || atCap || !s.sameWords(&f) {
		keepFrom = s.idleBelow(now)
	}
	var keys [2]int
	for fp, word := range s.written() {
		b.held++
		if word >= keepFrom {
			keys[fp<<s.depth>>63]++
		}
	}
	b.evicted = b.held - keys[0] - keys[1]
	pins, freed := c.carryPins(s, &f, ch)
	b.pinned = len(pins) - len(s.pins)

	b.next = c.newSuccessors(s, &f, keys, pins)
	for fp, word := range s.written() {
		if word >= keepFrom && (fp != ch.key || b.pinned <= 0) {
			b.keep(fp, s.carry(word, &f))
		}
	}
	if freed != 0 {
		b.keep(ch.key, freed)
	}

	left := c.keys.Load() - int64(b.evicted)
	relieved := b.evicted > 0 && b.evicted*reopenShare >= b.held && left < c.maxKeys
	b.carryOverflow(atCap && !relieved && c.crowded(left))
	return b
}

// crowded reports whether so many keys are too near the cap to open a shard.
func (c *core) crowded(keys int64) bool { return keys >= c.maxKeys-c.maxKeys/reopenShare }

func (s *shard) freeze() {
	for index := range s.groups {
		// Unwritten words too: else a new key could still be admitted here.
		for i := range s.groups[index].words {
			s.groups[index].words[i].Or(frozen)
		}
	}
	for i := range s.pins {
		s.pins[i].word.Or(frozen)
	}
	if s.closed {
		for i := range s.overflow {
			s.overflow[i].Or(frozen)
		}
	}
}

// newSuccessors returns empty shards for the given keys and pins: two, if there
// are too many for one and their next bit divides them fairly.
func (c *core) newSuccessors(s *shard, f *frame, keys [2]int, pins []pin) *successors {
	middle := s.prefix | 1<<63>>s.depth
	cut, _ := searchPins(pins, middle)
	low, high := keys[0]+cut, keys[1]+len(pins)-cut
	if low+high <= splitKeys || s.depth == maxDepth || max(low, high) > 2*min(low, high) {
		whole := c.newShard(s.prefix, s.depth, f, keys[0]+keys[1], pins)
		return &successors{whole, whole}
	}
	return &successors{
		c.newShard(s.prefix, s.depth+1, f, keys[0], slices.Clone(pins[:cut])),
		c.newShard(middle, s.depth+1, f, keys[1], slices.Clone(pins[cut:])),
	}
}

// newShard returns an empty shard, sized for some keys and the caller's own.
func (c *core) newShard(prefix fingerprint, depth uint8, f *frame, keys int, pins []pin) *shard {
	s := &shard{frame: *f, prefix: prefix, depth: depth, pins: pins}
	s.sparse = depth == 0 && keys < minKeys
	switch {
	case !c.keyed && keys <= 1:
		s.groups, s.room = make([]group, 1), 1
	case s.sparse:
		s.groups, s.room = make([]group, sparseGroups), minKeys
	default:
		s.groups = newGroups((max(keys+1, minKeys)*loadScale/builtLoad + groupSize - 1) / groupSize)
		s.room = int32(len(s.groups) * groupSize * fullLoad / loadScale)
	}
	return s
}

func (b *rebuild) keep(fp fingerprint, word uint64) {
	b.old.successorOf(b.next, fp).place(fp, word)
	b.kept++
}

// carryOverflow gives each successor the old shard's overflow words until they
// have all drained, so that opening forgives no key that shared one.
func (b *rebuild) carryOverflow(closed bool) {
	old := b.old
	draining := old.overflowDraining(b.now)
	for _, s := range slices.Compact([]*shard{b.next[0], b.next[1]}) {
		switch {
		case draining && !closed && !old.closed && old.sameWords(&s.frame):
			s.overflow = old.overflow
		case draining:
			s.overflow = make([]atomics.Word, len(old.overflow))
			for i := range s.overflow {
				s.overflow[i].Init(old.carry(stateIn(&old.overflow[i]), &s.frame))
			}
		case closed:
			s.overflow = make([]atomics.Word, max(minOverflow, maxOverflow>>s.depth))
		}
		if closed {
			s.closed, s.reopenAt = true, s.reliefAt()
		}
	}
}

func (s *shard) overflowDraining(now int64) bool {
	if s.overflow == nil {
		return false
	}
	idleBelow := s.idleBelow(now)
	for i := range s.overflow {
		if stateIn(&s.overflow[i]) >= idleBelow {
			return true
		}
	}
	return false
}

// reliefAt returns when enough of the shard's keys will be idle to open it, if
// they spend no more.
func (s *shard) reliefAt() int64 {
	words := make([]uint64, 0, len(s.groups)*groupSize)
	for _, word := range s.written() {
		words = append(words, word)
	}
	if len(words) == 0 {
		return s.built + int64(minSweepInterval)
	}
	slices.Sort(words)
	return s.idleAt(words[(len(words)-1)/reopenShare])
}

// publish makes a rebuild take effect, unless another caller's already has.
func (c *core) publish(b *rebuild) bool {
	if !b.old.next.CompareAndSwap(nil, b.next) {
		return false
	}
	c.redirect(b.next[0])
	c.redirect(b.next[1])
	c.keys.Add(int64(b.kept - b.held))
	c.pins.Add(int64(b.pinned))
	c.evictions.Add(uint64(b.evicted))
	return true
}

// replace rebuilds a shard, and reports whether it was this call that did.
func (c *core) replace(s *shard, ch change) bool {
	b := c.prepare(s, ch)
	return c.publish(&b)
}
