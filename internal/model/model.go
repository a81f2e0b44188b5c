// Package model is the reference that limiters are tested against: one key
// under any of the five algorithms, in exact rational arithmetic, written for
// clarity and sharing no code with the limiters.
//
// A [Key] is an immutable value. Every method returns the key that results, so
// assignment is a clone, and [Key.Equal] compares.
//
// [Key.Take], [Key.Peek] and [Key.Reserve] give the exact answer. A limiter may
// round: the buckets by under 1 ns early, the log by under 1 µs late.
// [Key.FollowTake], [Key.FollowPeek] and [Key.FollowReserve] judge its answer
// within that allowance, and go on from what it decided.
package model

import (
	"math"
	"time"
)

// An Algorithm has the same values as the root package's.
type Algorithm uint8

// The algorithms.
const (
	TokenBucket Algorithm = iota + 1
	LeakyBucket
	FixedWindow
	SlidingLog
	SlidingCounter
	Unlimited
)

// Never is the wait for a cost that can never be granted.
const Never time.Duration = math.MaxInt64

// maxDebt is the most refill that a key can owe beyond its burst.
const maxDebt = 10 * 366 * 24 * time.Hour

// A Limit is a valid limit. Burst is the burst, the capacity or the count.
type Limit struct {
	Algorithm Algorithm
	Count     int64
	Per       time.Duration
	Burst     int64
}

// LimitOf converts the root package's Limit, which this package cannot import.
func LimitOf[A ~uint8](l interface {
	Algorithm() A
	Rate() (int64, time.Duration)
	Burst() int64
},
) Limit {
	count, per := l.Rate()
	return Limit{Algorithm(l.Algorithm()), count, per, l.Burst()}
}

// counts is false for the limits that answer without looking at the key.
func (l Limit) counts() bool { return l.Count > 0 && l.Algorithm != Unlimited }

func (l Limit) isBucket() bool { return l.Algorithm == TokenBucket || l.Algorithm == LeakyBucket }

// A Decision is the answer to a request.
type Decision struct {
	Allowed    bool
	Remaining  int64
	RetryAfter time.Duration
	ResetAfter time.Duration
}

// A ledger is what a key has spent under one algorithm, as of one moment.
// Ledgers are immutable, and their costs are positive.
type ledger interface {
	// at returns the ledger as it stands at a moment no earlier than its own.
	at(now int64) ledger
	// remaining is the largest cost that would go now.
	remaining() int64
	// wait is the shortest time after which n, at most the burst, would go.
	wait(n int64) time.Duration
	resetAfter() time.Duration
	// spend counts n, whether or not it fits.
	spend(n int64) ledger
	charge(n int64) ledger
	refund(n int64) ledger
	// giveBack returns up to n of a reservation.
	giveBack(r Reservation, n int64) ledger
	// under carries what was spent into another limit of the same algorithm.
	under(limit Limit) ledger
	// bounds returns the emptiest and the fullest ledger that rounding allows.
	bounds() (lenient, strict ledger)
	equal(other ledger) bool
}

func newLedger(limit Limit, now int64) ledger {
	switch limit.Algorithm {
	case FixedWindow:
		return fixedWindow{limit: limit, now: now}
	case SlidingLog:
		return slidingLog{limit: limit, now: now}
	case SlidingCounter:
		return slidingCounter{limit: limit, now: now}
	default:
		return newBucket(limit, now)
	}
}

// A Key is one key's limit and what it has spent. Times must lie between 1970
// and 2200, and one earlier than the key has seen counts as the latest seen.
type Key struct {
	limit    Limit
	counting Limit  // the last limit that counts, under which spent ages
	spent    ledger // nil until there has been such a limit
	now      int64  // Unix nanoseconds

	pausedUntil int64
	era         int // counts resets and changes of limit, which end all reservations
}

// New returns a key that has spent nothing.
func New(limit Limit) Key { return Key{}.SetLimit(time.Unix(0, 0), limit) }

// Limit returns the limit in force.
func (k Key) Limit() Limit { return k.limit }

// At returns the key after doing nothing until now.
func (k Key) At(now time.Time) Key {
	k.now = max(k.now, now.UnixNano())
	if k.spent != nil {
		k.spent = k.spent.at(k.now)
	}
	return k
}

// Equal reports whether two keys are in the same state at the same time.
func (k Key) Equal(other Key) bool {
	return k.limit == other.limit && k.counting == other.counting && k.now == other.now &&
		k.pausedUntil == other.pausedUntil && k.era == other.era &&
		(k.spent == nil || k.spent.equal(other.spent))
}

// Idle reports whether the key is as good as new at now, however it was rounded.
func (k Key) Idle(now time.Time) bool {
	_, strict := k.At(now).bounds()
	return strict.spent == nil || strict.spent.resetAfter() == 0
}

// Peek says whether n would be granted.
func (k Key) Peek(now time.Time, n int64) Decision {
	k = k.At(now)
	return k.decision(k.wait(n))
}

// Take spends n if it fits.
func (k Key) Take(now time.Time, n int64) (Key, Decision) {
	k = k.At(now)
	wait := k.wait(n)
	if wait == 0 {
		k = k.change(n, ledger.spend)
	}
	return k, k.decision(wait)
}

// Charge counts n, budget or not.
func (k Key) Charge(now time.Time, n int64) Key { return k.At(now).change(n, ledger.charge) }

// Refund takes n off the newest use, even behind a gate, but not during a pause.
func (k Key) Refund(now time.Time, n int64) Key {
	if k = k.At(now); n > 0 && k.spent != nil && !k.paused() {
		k.spent = k.spent.refund(n)
	}
	return k
}

func (k Key) paused() bool { return k.pausedUntil > k.now }

// Reset forgets what was spent.
func (k Key) Reset(now time.Time) Key {
	k = k.At(now)
	k.pausedUntil, k.era = 0, k.era+1
	if k.spent != nil {
		k.spent = newLedger(k.counting, k.now)
	}
	return k
}

// Pause makes a bucket's next single token due no sooner than d from now.
func (k Key) Pause(now time.Time, d time.Duration) Key {
	if k = k.At(now); d <= 0 || !k.limit.isBucket() {
		return k
	}
	k.pausedUntil = max(k.pausedUntil, k.now+int64(min(d, maxDebt)))
	return k.holdBack(min(d, maxDebt))
}

func (k Key) holdBack(d time.Duration) Key {
	if b, ok := k.spent.(bucket); ok && d > 0 && k.limit.counts() {
		k.spent = b.pause(d)
	}
	return k
}

// SetLimit changes the limit to one of the same algorithm, Unlimited or a count of 0.
func (k Key) SetLimit(now time.Time, limit Limit) Key {
	if limit.counts() {
		return k.SetLimitOver(now, limit, limit)
	}
	return k.SetLimitOver(now, limit, k.counting)
}

// SetLimitOver is SetLimit for a key that joins others: behind a gate, what it
// has spent ages under their last limit that counted, if they have had one.
func (k Key) SetLimitOver(now time.Time, limit, counting Limit) Key {
	if k = k.At(now); limit == k.limit && counting == k.counting {
		return k
	}
	k.limit, k.era = limit, k.era+1
	switch {
	case counting == k.counting:
	case !counting.counts():
		k.counting, k.spent = Limit{}, nil
	case k.spent == nil:
		k.counting, k.spent = counting, newLedger(counting, k.now)
	default:
		k.counting, k.spent = counting, k.spent.under(counting)
	}
	return k.holdBack(time.Duration(k.pausedUntil - k.now))
}

// change applies f, unless the cost or the limit makes it count for nothing.
func (k Key) change(n int64, f func(ledger, int64) ledger) Key {
	if n > 0 && k.limit.counts() {
		k.spent = f(k.spent, n)
	}
	return k
}

func (k Key) wait(n int64) time.Duration {
	switch {
	case n == 0:
		return 0
	case n < 0 || n > k.limit.Burst || k.limit.Count == 0:
		return Never
	case k.limit.Algorithm == Unlimited:
		return 0
	}
	return k.spent.wait(n)
}

// decision describes k after a request that had to wait so long.
func (k Key) decision(wait time.Duration) Decision {
	d := Decision{Allowed: wait == 0, RetryAfter: wait}
	switch {
	case k.limit.counts():
		d.Remaining, d.ResetAfter = k.spent.remaining(), k.spent.resetAfter()
	case k.limit.Algorithm == Unlimited:
		d.Remaining = math.MaxInt64
	}
	return d
}
