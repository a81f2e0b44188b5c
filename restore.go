package atomicbucket

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/snapshot"
)

func (c *core) restoreFrom(r io.Reader) error { return failedTo("restore", c.restore(r)) }

func (c *core) restoreFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return failedTo("restore", err)
	}
	return failedTo("restore "+path, errors.Join(c.restore(file), file.Close()))
}

// A restorer turns a snapshot into private shards, so that an error part of the
// way through changes nothing.
type restorer struct {
	*core
	wall          time.Time
	now           int64
	algorithm     Algorithm
	frames        []*frame
	restoredPlans []planID
	limits        map[snapshot.Limit]Limit

	extras      map[fingerprint]terms // the pauses, and what is set aside
	entries     []entry
	change      change
	shared      map[sharedArea]overflow
	sharedWords int64
	grants      []grant
	asSaved     *frame // the section's frame, which is never asked about a later time
}

// A sharedArea is the keys that one set of overflow words is for.
type sharedArea struct {
	prefix fingerprint
	depth  int64
}

// everywhere is the area of version 1's words, which are merged from every shard's.
var everywhere = sharedArea{depth: -1}

func (c *core) restore(r io.Reader) (err error) {
	if !c.snapshots {
		return errNoSnapshots
	}
	in, err := snapshot.NewReader(r, c.maxSnapshotBytes())
	if err != nil {
		return err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.len() > 0 {
		return errors.New("the limiter is already in use")
	}
	if in.Shape != c.scheme.shape {
		return errors.New("the snapshot is for another type of key")
	}
	defer func(onWall bool, floor int64) {
		if err != nil {
			c.onWall.Store(onWall)
			c.floor.Store(floor)
		}
	}(c.onWall.Load(), c.floor.Load())

	t := restorer{
		core: c, algorithm: c.algorithm, restoredPlans: slices.Clone(c.restoredPlans),
		limits: map[snapshot.Limit]Limit{}, extras: map[fingerprint]terms{}, shared: map[sharedArea]overflow{},
	}
	// Each step reads the snapshot from its start.
	for _, step := range []func(*snapshot.Reader){t.survey, t.readExtras, t.readSpending} {
		from := in
		step(&from)
		if from.Err() != nil {
			return from.Err()
		}
	}
	shards, err := t.build()
	if err == nil {
		c.scheme.seed.Store(in.Seed)
		t.install(shards)
	}
	return err
}

// survey checks the limits, and settles the time and the frames to restore into.
func (t *restorer) survey(in *snapshot.Reader) {
	var latest time.Time
	keys := 0
	for s, records := range in.Sections() {
		for range records {
			keys += int(bit(s.Kind != snapshot.Shared))
		}
		if s.Saved.After(latest) {
			latest = s.Saved
		}
		if s.Kind == snapshot.Pauses {
			continue
		}
		limit, metered := t.limit(in, s.Limit), t.limit(in, s.Metered)
		switch {
		case limit == Limit{} || metered != Limit{} && metered.isGate() || !limit.isGate() && !t.canMeter(metered, limit):
			in.Fail(snapshot.Corrupt("a limit is invalid"))
		case metered == Limit{} || in.Err() != nil:
		case t.algorithm == 0:
			t.algorithm = metered.algorithm
			t.onWall.Store(t.newFrame(metered, metered, 0).onWall)
		case t.algorithm != metered.algorithm:
			in.Fail(fmt.Errorf("the snapshot is of a %v, and the limiter is a %v", metered.algorithm, t.algorithm))
		}
	}
	if t.onWall.Load() {
		// A calendar does not go back to a window that it had left.
		t.neverBefore(int64(min(latest.Sub(t.clock.Epoch()), maxSpan)))
	}
	t.entries = make([]entry, 0, min(int64(keys), t.maxKeys))
	t.wall, t.now = t.core.wall()
	for _, f := range *t.core.frames.Load() {
		t.frames = append(t.frames, t.newFrame(f.limit, f.metered, t.now))
	}
}

// canMeter reports whether words under a limit can be kept as metered, whose burst stripes may have lowered.
func (t *restorer) canMeter(metered, limit Limit) bool {
	if !t.keyed && limit.algorithm == AlgorithmTokenBucket && metered.burst < limit.burst {
		limit.burst = metered.burst
	}
	return metered == limit
}

func (t *restorer) limit(in *snapshot.Reader, stored snapshot.Limit) Limit {
	limit, known := t.limits[stored]
	if !known {
		var err error
		if limit, err = limitOf(stored); err != nil {
			in.Fail(err)
		}
		t.limits[stored] = limit
	}
	return limit
}

// savedAt returns a section's time on the limiter's clock. A wall clock that has
// gone back refills nothing.
func (t *restorer) savedAt(s *snapshot.Section) int64 {
	return t.now - int64(min(max(t.wall.Sub(s.Saved), 0), maxSpan))
}

// frameOf starts a section. Its records are packed by a twin of its frame, since a
// calendar that one key has brought to today would count the next key's spending there.
func (t *restorer) frameOf(s *snapshot.Section) *frame {
	t.asSaved = t.newFrame(t.limits[s.Limit], t.limits[s.Metered], t.savedAt(s))
	return t.newFrame(t.limits[s.Limit], t.limits[s.Metered], t.savedAt(s))
}

// accountOf returns a record as an account in the frame that it was saved in.
func (t *restorer) accountOf(in *snapshot.Reader, r *snapshot.Record, f *frame) (k account) {
	k.frame, k.now = f, f.made
	t.grants = t.grants[:0]
	var total int64
	for _, g := range r.Grants {
		at := f.made - g.Age
		t.grants, total = append(t.grants, grant{(at + modulo(-at, microsecond)) / microsecond, g.Cost}), total+g.Cost
	}
	b := balance{current: uint64(r.Current), previous: uint64(r.Previous)}
	switch {
	case b == balance{} && total == 0:
	case f.log != nil && b == balance{} && total <= totalMask:
		k.setGrants(t.grants)
	case f.log != nil || total > 0 || !f.counts() || r.Previous > f.metered.burst:
		in.Fail(snapshot.Corrupt("a balance is out of range"))
	default:
		k.word = t.asSaved.pack(b, k.now)
	}
	return k
}

// readExtras reads the pauses and what is set aside, for readSpending to join to their keys.
func (t *restorer) readExtras(in *snapshot.Reader) {
	for s, records := range in.Sections() {
		switch s.Kind {
		case snapshot.Pauses:
			for r := range records {
				extra := t.extras[r.ID]
				extra.pausedUntil = max(0, t.savedAt(&s)+min(r.Current, int64(maxFill)))
				t.extras[r.ID] = extra
			}
		case snapshot.SetAside:
			from := t.frameOf(&s)
			for r := range records {
				extra, k := t.extras[r.ID], t.accountOf(in, r, from)
				extra.aside = extra.aside.push(from, k.asWord(), uint64(r.Amount), t.now)
				t.extras[r.ID] = extra
			}
		}
	}
}

func (t *restorer) readSpending(in *snapshot.Reader) {
	for s, records := range in.Sections() {
		if s.Kind == snapshot.Pauses || s.Kind == snapshot.SetAside {
			continue
		}
		from := t.frameOf(&s)
		plan := t.planOf(in, &s, from)
		for r := range records {
			k := t.accountOf(in, r, from)
			k.plan = plan
			if s.Kind == snapshot.Shared {
				t.share(in, &s, r.ID, &k)
				continue
			}
			if len(t.extras) > 0 {
				k.pausedUntil, k.aside = t.extras[r.ID].pausedUntil, t.extras[r.ID].aside
				delete(t.extras, r.ID)
			}
			k.age(t.now)
			if s.Kind == snapshot.OwnLimit {
				t.giveOwnLimit(r.ID, &k, from.limit)
			}
			t.add(in, r.ID, &k)
		}
	}
	for fp, extra := range t.extras { // paused, with nothing spent
		k := account{terms: extra, now: t.now}
		k.frame = t.frames[0]
		t.shared[everywhere].inherit(fp, &k, true) // in version 1, it could be on a shared budget
		k.keepPause()
		t.add(in, fp, &k)
	}
}

// planOf returns the plan that a section's keys come under: for a plan's keys, one
// with the same limit. If there is none it makes one, which Plan can return later.
func (t *restorer) planOf(in *snapshot.Reader, s *snapshot.Section, from *frame) (plan planID) {
	if s.Kind == snapshot.OwnLimit {
		return 0
	}
	if s.Planned {
		plan = planID(1 + slices.IndexFunc(t.frames[1:], func(f *frame) bool { return f.limit == from.limit }))
	}
	if s.Planned && plan == 0 {
		if len(t.frames) > maxPlans {
			in.Fail(fmt.Errorf("the snapshot and the limiter have over %d plans between them", maxPlans))
			return 0
		}
		plan = planID(len(t.frames))
		t.frames, t.restoredPlans = append(t.frames, t.newFrame(from.limit, from.metered, t.now)), append(t.restoredPlans, plan)
	}
	if f := t.frames[plan]; !f.counts() && from.counts() {
		t.frames[plan] = t.newFrame(f.limit, from.metered, t.now)
	}
	return plan
}

func (t *restorer) add(in *snapshot.Reader, fp fingerprint, k *account) {
	if k.own || k.idleAt() > t.now {
		t.entries = append(t.entries, k.toEntry(fp, t.frames, &t.change))
	}
	// The cap is approximate, and pauses may go past it.
	if (t.change.keys-minShardOverflow)/2 > t.maxKeys {
		in.Fail(fmt.Errorf("the snapshot is too large: it holds over twice the cap of %d keys", t.maxKeys))
	}
}

// share notes an overflow word. Version 1 did not say which shard's it was, so
// those are merged, each as strict as any that it stands for.
func (t *restorer) share(in *snapshot.Reader, s *snapshot.Section, id uint64, k *account) {
	area, among := sharedArea{s.Prefix, s.Depth}, 1<<(bits.Len64(id)-1)
	size := among
	if s.Depth < 0 {
		size = minOverflow
	}
	if id < minShardOverflow || id >= 2*maxShardOverflow || among > size || s.Prefix<<max(s.Depth, 0) != 0 || !k.frame.counts() {
		in.Fail(snapshot.Corrupt("a shared budget is out of range"))
		return
	}
	layers := t.shared[area]
	i := slices.IndexFunc(layers, func(l layer) bool {
		return l.plan == k.plan && l.frame.metered == k.frame.metered && len(l.words) == size
	})
	if i < 0 {
		t.sharedWords += int64(size)
		if t.sharedWords > t.maxSnapshotBytes()/8 || len(layers) > 2*maxPlans {
			in.Fail(fmt.Errorf("the snapshot is too large: it has too many shared budgets for a cap of %d keys", t.maxKeys))
			return
		}
		f := t.frames[k.plan]
		if f.metered != k.frame.metered {
			f = t.newFrame(k.frame.limit, k.frame.metered, t.now)
		}
		i, layers = len(layers), append(layers, layer{frame: f, plan: k.plan, words: make([]atomics.Word, size)})
		t.shared[area] = layers
	}
	k.age(t.now)
	to, words := layers[i].frame, layers[i].words
	word, _ := k.frame.carry(k.asWord(), to, t.now)
	for i := int(id) - among; i < size; i += among {
		words[i].Init(to.stricter(words[i].Load(), word, t.now))
	}
}

// build lays the keys out in shards. Those that had overflow words keep their bounds.
func (t *restorer) build() (shards []*shard, err error) {
	seen := map[fingerprint]bool{}
	hasTwins := func(entries []entry) bool {
		clear(seen)
		for _, e := range entries {
			seen[e.fp] = true
		}
		return len(seen) < len(entries)
	}
	mustSplit := map[sharedArea]bool{}
	for area := range t.shared {
		for depth := range area.depth {
			mustSplit[sharedArea{prefix: area.prefix >> (64 - depth) << (64 - depth), depth: depth}] = true
		}
	}

	var divide func(b blueprint, entries []entry, inherited overflow)
	divide = func(b blueprint, entries []entry, inherited overflow) {
		area := sharedArea{b.prefix, int64(b.depth)}
		own := t.shared[area]
		if own != nil {
			inherited = slices.Concat(inherited, own).under(&b, 0)
		}
		switch {
		case mustSplit[area] || b.splits(len(entries), own != nil):
			lower := b.divide(entries)
			divide(b.half(0), entries[:lower], inherited)
			divide(b.half(1), entries[lower:], inherited)
		case len(entries) > 2*max(splitKeys, len(t.entries)>>b.depth):
			// No hash is so uneven, and placing them could take quadratic time.
			err = snapshot.Corrupt("its fingerprints are not random")
		case hasTwins(entries):
			err = snapshot.Corrupt("a key is there twice")
		default:
			shards = append(shards, t.newShard(b, entries))
			shards[len(shards)-1].overflow = inherited
		}
	}
	whole := blueprint{frames: t.frames, built: t.now}
	divide(whole, t.entries, t.shared[everywhere].under(&whole, 0))
	return shards, err
}

func (t *restorer) install(shards []*shard) {
	d := newDirectory(slices.MaxFunc(shards, func(a, b *shard) int { return cmp.Compare(a.depth, b.depth) }).depth)
	for _, s := range shards {
		entries := d.entriesOf(s)
		for i := range entries {
			entries[i].Store(s)
		}
	}
	t.core.algorithm, t.core.restoredPlans = t.algorithm, t.restoredPlans
	t.core.frames.Store(new(t.frames))
	t.directory.Store(d)
	t.record(t.change)
	if len(t.shared) > 0 {
		t.armSweeper()
	}
}
