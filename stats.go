package atomicbucket

import (
	"sync/atomic"
	"unsafe"
)

// Stats describes a limiter. Its fields are read one by one beside live
// traffic, and its counts never go down.
type Stats struct {
	// Keys is the number of keys held, as Len gives it.
	Keys int
	// Bytes is about how much memory they take.
	Bytes int64
	// Evictions counts the idle keys dropped.
	Evictions uint64
	// Overflowed counts the calls that used a shared budget, because the
	// limiter was at its key cap.
	Overflowed uint64

	// CountsDecisions says whether WithDecisionCounts is on. If not, Granted
	// and Refused stay 0.
	CountsDecisions bool
	// Granted and Refused count requests, whatever their cost. A Peek is not a
	// request, nor is a Wait that ends with its context.
	Granted, Refused uint64
}

// Len returns the number of keys held, which includes those that are idle but
// not yet evicted.
func (c *core) Len() int {
	keys := c.keys.Load()
	if c.logs.Load() == nil { // there a pinned key has a ring like any other
		keys += c.pins.Load()
	}
	return int(max(0, keys))
}

// Stats returns the statistics. It takes no lock, and visits one shard for every
// few hundred keys.
func (c *core) Stats() Stats {
	stats := Stats{
		Keys:            c.Len(),
		Bytes:           int64(unsafe.Sizeof(*c)) + sizeOf(c.directory.Load().shards),
		Evictions:       c.evictions.Load(),
		Overflowed:      c.overflowed.Load(),
		CountsDecisions: c.tally != nil,
	}
	for s := range c.shards() {
		stats.Bytes += s.bytes()
	}
	if logs := c.logs.Load(); logs != nil {
		stats.Bytes += logs.bytes.Load()
	}
	if c.tally != nil {
		for i := range c.tally {
			stats.Granted += c.tally[i].granted.Load()
			stats.Refused += c.tally[i].refused.Load()
		}
	}
	return stats
}

const tallyBits = 7

// A tally counts decisions in stripes, so that cores seldom share a cache line.
type tally [1 << tallyBits]struct {
	granted, refused atomic.Uint64
	_                [cacheLine - 16]byte
}

// count does nothing on a nil tally.
func (t *tally) count(allowed bool) {
	if t != nil {
		t.add(allowed)
	}
}

func (t *tally) add(allowed bool) {
	// A goroutine's stack address is the cheapest thing that tells it from the others.
	const smallestStack, goldenRatio = 2048, 0x9e3779b9
	stack := uint32(uintptr(unsafe.Pointer(&allowed)) / smallestStack)
	if stripe := &t[stack*goldenRatio>>(32-tallyBits)]; allowed {
		stripe.granted.Add(1)
	} else {
		stripe.refused.Add(1)
	}
}
