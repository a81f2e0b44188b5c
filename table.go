package atomicbucket

import (
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

const (
	cacheLine = 64
	// goldenRatio is 2^64 / φ. Multiplying by it spreads a number over the top bits.
	goldenRatio = 0x9e3779b97f4a7c15
)

// A table holds the state of every key, by fingerprint, and evicts what is idle.
// It knows an algorithm only as a frame.
type table struct {
	// Read by checks, and seldom written.
	directory atomics.Pointer[directory]
	timeline
	maxKeys int64
	keyed   bool
	// frames has the frame of each plan, which every rebuild adopts. Requests use
	// their shard's. The slice is replaced by CAS, and never edited.
	frames    atomics.Pointer[[]*frame]
	ownFrames [32]atomic.Pointer[frame] // the last made for keys' own limits, by a hash of the limit

	_ [cacheLine]byte // keeps what new keys write away from what checks read

	// The counts lag by the calls in flight.
	keys         atomics.Int  // those that count towards the cap
	owners       atomic.Int64 // those that have a limit of their own
	cellBytes    atomic.Int64
	evictions    atomic.Uint64
	overflowed   atomic.Uint64
	sweeperArmed atomic.Bool
	evictNext    atomic.Uint64 // the prefix of the next shard to evict from at the cap
}

// A planID is the index of a plan's frame. The limiter's own limit is plan 0.
type planID uint16

// start gives a table its first frame, and no keys.
func (t *table) start(f *frame) {
	frames, d := []*frame{f}, newDirectory(0)
	d.shards[0].Store(t.newShard(blueprint{frames: frames, built: f.made}, nil))
	t.frames.Store(&frames)
	t.directory.Store(d)
}

// A change is what a request or a rebuild did to the table's counts.
type change struct {
	keys, owners, cellBytes int64
	overflowed              bool
}

func (t *table) record(c change) {
	if c.keys != 0 {
		t.keys.Add(c.keys)
		t.armSweeper()
	}
	if c.owners != 0 {
		t.owners.Add(c.owners)
	}
	if c.cellBytes != 0 {
		t.cellBytes.Add(c.cellBytes)
	}
	if c.overflowed {
		t.overflowed.Add(1)
	}
}

// framesAt returns the plans' frames, after renewing any whose base is too old.
func (t *table) framesAt(now int64) []*frame {
	for {
		frames := t.frames.Load()
		i := slices.IndexFunc(*frames, func(f *frame) bool { return f.expired(now) })
		if i < 0 {
			return *frames
		}
		old := (*frames)[i]
		t.swapFrame(frames, planID(i), t.newFrame(old.limit, old.metered, now))
	}
}

// setFrame gives a plan a frame, or adds the next plan. Each shard adopts it when
// it is next rebuilt.
func (t *table) setFrame(plan planID, f *frame) {
	for swapped := false; !swapped; {
		swapped = t.swapFrame(t.frames.Load(), plan, f)
	}
}

func (t *table) swapFrame(frames *[]*frame, plan planID, f *frame) bool {
	next := make([]*frame, max(len(*frames), int(plan)+1))
	copy(next, *frames)
	next[plan] = f
	return t.frames.CompareAndSwap(frames, &next)
}

// ownFrame returns a frame for a key's own limit. Keys that are given the same limit
// mostly share it.
func (t *table) ownFrame(fp fingerprint, limit, metered Limit, now int64) *frame {
	hash := (uint64(limit.count)*goldenRatio + uint64(metered.per) + uint64(metered.burst)<<32) * goldenRatio
	recent := &t.ownFrames[hash>>32*uint64(len(t.ownFrames))>>32]
	if f := recent.Load(); f != nil && f.limit == limit && f.metered == metered && !f.expired(now) {
		return f
	}
	f := t.newFrame(limit, metered, now)
	f.madeFor = fp
	recent.Store(f)
	return f
}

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
func (t *table) current(fp fingerprint) *shard {
	s := t.directory.Load().entry(fp).Load()
	for next := s.next.Load(); next != nil; next = s.next.Load() {
		s = s.successorOf(next, fp)
		t.redirect(s)
	}
	return s
}

// redirect points a shard's entries at it, if they lead to one that has been
// replaced. The last publisher to do so leaves none that does, which would keep
// every later shard from being collected.
func (t *table) redirect(s *shard) {
	entries := t.directoryOfDepth(s.depth).entriesOf(s)
	for i := range entries {
		for held := entries[i].Load(); held != s && held.next.Load() != nil; held = entries[i].Load() {
			if entries[i].CompareAndSwap(held, s) {
				break
			}
		}
	}
}

// directoryOfDepth returns the directory, widened if need be to at least a depth.
func (t *table) directoryOfDepth(depth uint8) *directory {
	for {
		d := t.directory.Load()
		if d.depth >= depth {
			return d
		}
		wider := newDirectory(depth)
		for i := range wider.shards {
			wider.shards[i].Store(d.shards[i>>(depth-d.depth)].Load())
		}
		if t.directory.CompareAndSwap(d, wider) {
			// Shards published during the copy were entered in the old directory.
			for i := range wider.shards {
				t.current(fingerprint(i) << (64 - depth))
			}
		}
	}
}

// shards yields the shards in order of prefix. They split but never merge, so
// together they cover every fingerprint once, even while they are being replaced.
func (t *table) shards() iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		for prefix := fingerprint(0); ; {
			s := t.current(prefix)
			prefix = s.end()
			if !yield(s) || prefix == 0 {
				return
			}
		}
	}
}

// end returns the prefix of the shard after s, or 0 if there is none.
func (s *shard) end() fingerprint { return s.prefix + 1<<(64-s.depth) }
