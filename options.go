package atomicbucket

import "time"

const defaultMaxKeys = 1 << 22

// An Option configures [New] or [NewBucket].
type Option func(*settings)

type settings struct {
	clock          func() time.Time
	maxKeys        int
	countDecisions bool
	snapshots      bool
}

// WithClock makes the limiter read the time from now, for tests and replays.
// The first reading is taken in New and starts a timeline of up to 146 years,
// and the clock is held at its highest reading. It is called from every
// goroutine that uses the limiter, and from no other: idle keys are then
// evicted only by new keys and by Sweep.
//
// Wait still sleeps on real timers. To test waiting, use testing/synctest,
// which needs no option.
func WithClock(now func() time.Time) Option {
	return func(s *settings) { s.clock = now }
}

// WithMaxKeys caps the number of keys held, at about n. The default is
// 4,194,304, or about 128 MiB for every algorithm but the sliding log.
//
// No key is ever forgiven to make room. While the limiter is full of keys that
// are not idle, new keys share a few thousand budgets: none gets more than the
// limit, some may get less, and Refund, Reset and Cancel pass them over.
func WithMaxKeys(n int) Option {
	return func(s *settings) { s.maxKeys = n }
}

// WithDecisionCounts counts grants and refusals in [Stats], at the cost of one
// more atomic add a check.
func WithDecisionCounts() Option {
	return func(s *settings) { s.countDecisions = true }
}

// WithSnapshots lets a [Limiter] be saved and restored, by fingerprinting keys
// with seeded xxhash, which gives the same result in another process. New then
// refuses key types that have no stable bytes: those that hold pointers,
// interfaces, channels or floats. A [Bucket] can be saved without it.
//
// Use it for keys that you issue, and for addresses. Long keys can be crafted
// to collide in xxhash under every seed, so someone who picks their own key
// freely could share, and drain, the budget of a key that they know.
func WithSnapshots() Option {
	return func(s *settings) { s.snapshots = true }
}
