package atomicbucket

import (
	"math/bits"
	"time"
)

// A meter is one algorithm under one limit: pure functions on a key's state,
// which is a word of 63 bits. The word 0 is a fresh key, and no function
// returns it, so a stalled CAS that expects it can never succeed late. Of two
// words the larger becomes idle no sooner.
//
// Times ("at") are nanoseconds since a frame's base, and costs are from 1 to
// the burst unless a method says otherwise.
type meter interface {
	// admit returns the word after spending n, and whether n fits now.
	admit(word uint64, at, n int64) (next uint64, ok bool)
	// wait returns the least time until n fits, after others have spent ahead.
	wait(word uint64, at, ahead, n int64) time.Duration
	// status returns the largest cost that fits now, and the time until the word is idle.
	status(word uint64, at int64) (remaining int64, resetAfter time.Duration)
	// charge spends any n above 0, whether it fits or not.
	charge(word uint64, at, n int64) uint64

	// idleAt returns when the word becomes as good as fresh.
	idleAt(word uint64) int64
	// idleBelow returns the least word that is not idle.
	idleBelow(at int64) uint64

	unpack(word uint64, at int64) balance
	pack(b balance, at int64) uint64
	// convert restates a balance under another limit of the same algorithm.
	convert(b balance, at int64, to *rule) balance
}

// A balance is what a key has spent at some moment, in its meter's units, free
// of any time base. Only the sliding counter has a previous.
type balance struct{ current, previous uint64 }

const (
	// leadPeriods is how far a base lies before the period it was chosen in. A
	// sliding counter writes an idle word two windows back, and it must not be 0.
	leadPeriods = 3

	// maxSpan, 36 years, is the longest that one base serves.
	maxSpan = 1 << 60
)

// A rule is a Limit made ready for use. It is immutable.
type rule struct {
	// quickBurst is the burst if a check needs only the key's word, and else 0.
	quickBurst uint64
	span       int64 // how long after its base a word can be written
	isGCRA     bool  // meter is gcra, which can then be called directly
	isWindow   bool
	gcra       gcra
	counter    counter

	limit Limit
	// metered is the limit that words are kept under: limit itself or, behind a
	// gate, the last real one, so that passing through a gate forgives nothing.
	// It is zero until the limiter has had a real limit.
	metered Limit
	meter   meter  // nil if metered is zero or a sliding log
	token   uint64 // a cost of 1, in the units of a balance
	per     int64  // of a sliding log, in microseconds
	phase   int64  // how far into a wall-clock period the limiter's clock began
	serial  uint64 // unique within the limiter
}

// newRule prepares a valid limit that takes over from one metered as last.
func (c *core) newRule(limit, last Limit) *rule {
	r := &rule{limit: limit, metered: limit, span: maxSpan, token: 1, serial: c.serials.Add(1)}
	if limit.isGate() {
		r.metered = last
	}
	switch r.metered.algorithm {
	case AlgorithmTokenBucket, AlgorithmLeakyBucket, AlgorithmFixedWindow:
		r.gcra = newGCRA(r.metered)
		r.meter, r.span, r.token = &r.gcra, r.gcra.span, r.gcra.token
		r.isGCRA, r.isWindow = true, r.metered.algorithm == AlgorithmFixedWindow
	case AlgorithmSlidingCounter:
		r.counter = newCounter(r.metered)
		r.meter, r.span = &r.counter, r.counter.span()
	case AlgorithmSlidingLog:
		r.per = int64(r.metered.per) / microsecond
	default:
		return r
	}
	r.phase = sinceWindowStart(c.clock.Epoch(), r.metered.per)
	if !limit.isGate() {
		r.quickBurst = uint64(limit.burst)
	}
	return r
}

// sinceWindowStart returns t's Unix time modulo per, in any year.
func sinceWindowStart(t time.Time, per time.Duration) int64 {
	hi, lo := bits.Mul64(uint64(modulo(t.Unix(), int64(per))), uint64(time.Second))
	return (int64(bits.Rem64(hi, lo, uint64(per))) + int64(t.Nanosecond())) % int64(per)
}

func modulo(a, b int64) int64 { return (a%b + b) % b }

// isPlain reports whether the meter alone can decide a cost: the word is
// written and not frozen, there is no gate, and the base is not too old.
func (r *rule) isPlain(word uint64, at, n int64) bool {
	return int64(word) > 0 && uint64(n-1) < r.quickBurst && at < r.span
}

// mayBeAhead reports whether a fixed window's word may have been written in a
// window that the caller's reading of the clock, a moment behind, has yet to
// reach. Such a word looks like debt, and only an exact reading tells them apart.
func (r *rule) mayBeAhead(word uint64, at int64) bool {
	return r.isWindow && word > r.gcra.now(at)+r.gcra.burst
}
