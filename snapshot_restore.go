package atomicbucket

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// A restorer turns a snapshot into a private table, so that an error part of
// the way through changes nothing.
type restorer struct {
	*core
	wall      time.Time
	frame     frame // of every key without a limit of its own, built now
	algorithm Algorithm

	entries []entry
	pinned  []pin
	shared  []entry // nil, or one for each of maxOverflow budgets
	pauses  []pause
}

type pause struct {
	fp    fingerprint
	until int64
}

// An entry is a budget's state in the new table: a word, or a log.
type entry struct {
	fp   fingerprint
	word uint64
	log  *logKey
}

func (c *core) restore(r io.Reader) error {
	if !c.snapshots {
		return errNoSnapshots
	}
	in, err := unseal(r, c.maxSnapshotBytes())
	if err != nil {
		return err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.Len() > 0 || c.pins.Load() > 0 {
		return errors.New("the limiter is already in use")
	}
	seed, shape := in.scheme()
	if shape != c.scheme.shape {
		in.fail(errors.New("the snapshot is for another type of key"))
	}

	wall, now := c.clock.Wall()
	t := restorer{core: c, wall: wall, frame: c.rule.Load().frameAt(now), algorithm: c.algorithm}
	for len(in.data) > 0 {
		t.readSection(in)
	}
	if in.err != nil {
		return in.err
	}
	d, err := t.build()
	if err != nil {
		return err
	}
	c.scheme.seed.Store(seed)
	t.install(d)
	return nil
}

func (t *restorer) readSection(in *decoder) {
	s := in.section()
	if t.algorithm = cmp.Or(t.algorithm, s.metered.algorithm); s.metered != (Limit{}) && s.metered.algorithm != t.algorithm {
		in.fail(fmt.Errorf("the snapshot is of a %v, and the limiter is a %v", s.metered.algorithm, t.algorithm))
	}
	if in.err != nil {
		return
	}

	// A wall clock that has gone back refills nothing.
	now := t.frame.built
	saved := now - int64(min(max(t.wall.Sub(s.saved), 0), maxSpan))
	if s.kind == sectionPauses {
		for r := new(record); in.record(r, &s, saved); {
			t.pauses = append(t.pauses, pause{r.id, saved + int64(r.balance.current)})
		}
		return
	}
	from := t.newRule(s.limit, s.metered).frameAt(saved)
	if s.kind != sectionOwnLimit && t.frame.rule.metered == (Limit{}) {
		t.frame = t.newRule(t.frame.rule.limit, s.metered).frameAt(now)
	}
	to := t.frame
	if s.kind == sectionOwnLimit {
		to = from.rule.frameAt(now)
	}

	for r := new(record); in.record(r, &s, saved); {
		e := carryRecord(r, &from, &to)
		switch {
		case s.kind == sectionShared:
			if !t.share(e) {
				in.fail(corrupt("a shared budget is out of range"))
			}
		case s.kind == sectionOwnLimit:
			t.pinned = append(t.pinned, pin{fp: e.fp, frame: to})
			t.pinned[len(t.pinned)-1].word.Init(e.word)
			t.entries = append(t.entries, entry{fp: e.fp, log: e.log})
		case e.word != 0 || e.log != nil:
			t.entries = append(t.entries, e)
		}
		// The cap is approximate, so a limiter can hold somewhat more.
		if int64(len(t.entries)-len(t.pinned)-minOverflow)/2 > t.maxKeys {
			in.fail(fmt.Errorf("the snapshot is too large: it holds over twice the cap of %d keys", t.maxKeys))
		}
	}
}

// carryRecord ages a record from the frame it was saved in to the one it is
// restored in. If it has become idle, the entry has no state.
func carryRecord(r *record, from, to *frame) entry {
	e := entry{fp: r.id}
	if r.balance != (balance{}) {
		if word := from.carry(from.pack(r.balance, from.built), to); word >= to.idleBelow(to.built) {
			e.word = word
		}
	}
	expired := to.built/microsecond - min(from.rule.per, to.rule.per)
	if first := slices.IndexFunc(r.grants, func(g grant) bool { return g.micros > expired }); first >= 0 {
		e.log = newLogKey(r.id, to.rule, r.grants[first:], to.built)
	}
	return e
}

// share notes an overflow word or ring. Every shard had its own words and now
// they have one set between them, so each is as strict as any that it stands for.
func (t *restorer) share(e entry) bool {
	index, among, ok := splitSharedID(e.fp)
	if !ok || e.log != nil && among != maxOverflow {
		return false
	}
	if t.shared == nil {
		t.shared = make([]entry, maxOverflow)
	}
	f, now := &t.frame, t.frame.built
	for ; index < maxOverflow; index += among {
		held := &t.shared[index]
		if held.log = e.log; e.word != 0 {
			a, b := f.unpack(held.word, now), f.unpack(e.word, now)
			held.word = f.pack(balance{max(a.current, b.current), max(a.previous, b.previous)}, now)
		}
	}
	return true
}

// build lays the entries out in shards of one depth.
func (t *restorer) build() (*directory, error) {
	slices.SortFunc(t.entries, func(a, b entry) int { return cmp.Compare(a.fp, b.fp) })
	sort.Slice(t.pinned, func(i, j int) bool { return t.pinned[i].fp < t.pinned[j].fp })
	for i := 1; i < len(t.entries); i++ {
		if t.entries[i].fp == t.entries[i-1].fp {
			return nil, corrupt("a key is there twice")
		}
	}
	entries, pins, overflow := t.entries, t.pinned, []atomics.Word(nil)
	slots := len(entries)
	if t.algorithm == AlgorithmSlidingLog {
		entries, slots = nil, len(pins)
	} else if t.shared != nil {
		overflow = make([]atomics.Word, maxOverflow)
		for i, e := range t.shared {
			overflow[i].Init(e.word)
		}
	}

	d := newDirectory(uint8(min(bits.Len(uint(slots/splitKeys)), maxDepth)))
	for i := range d.shards {
		beyond := func(fp fingerprint) bool { return fp>>(64-d.depth) > uint64(i) }
		keys := sort.Search(len(entries), func(j int) bool { return beyond(entries[j].fp) })
		own := sort.Search(len(pins), func(j int) bool { return beyond(pins[j].fp) })
		// No hash is so uneven, and placing them could take quadratic time.
		if keys > 2*max(splitKeys, slots>>d.depth) {
			return nil, corrupt("its fingerprints are not random")
		}
		s := t.newShard(uint64(i)<<(64-d.depth), d.depth, &t.frame, keys, slices.Clone(pins[:own]))
		for _, e := range entries[:keys] {
			if e.word != 0 {
				s.place(e.fp, e.word)
			}
		}
		s.overflow = overflow
		d.shards[i].Store(s)
		entries, pins = entries[keys:], pins[own:]
	}
	return d, nil
}

func (t *restorer) install(d *directory) {
	t.bind(t.algorithm)
	t.rule.Store(t.frame.rule)
	t.directory.Store(d)
	t.pins.Add(int64(len(t.pinned)))
	if logs := t.logs.Load(); logs != nil {
		logs.install(t.entries, t.shared)
	} else {
		t.keys.Add(int64(len(t.entries) - len(t.pinned)))
	}
	for _, p := range t.pauses {
		if p.until > t.frame.built && t.algorithm.isBucket() {
			t.pauseUntil(p.fp, p.until)
		}
	}
	if len(t.entries)+len(t.shared) > 0 {
		t.armSweeper()
	}
}

func (t *logTable) install(keys, shared []entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range keys {
		if e.log != nil {
			t.add(e.log)
		}
	}
	for i, e := range shared {
		if e.log != nil {
			e.log.fp = fingerprint(i) << 32
			t.addOverflow(e.log)
		}
	}
}
