package model

import (
	"fmt"
	"time"
)

// A Reservation is the answer to Reserve, and what Cancel and Settle need to
// know of it. Only the first of those counts: the caller must make no second.
type Reservation struct {
	Decision
	// Delay is the time until the holder may go, or Never.
	Delay time.Duration

	cost  int64
	made  int64 // Unix nanoseconds
	era   int
	after ledger // the key just after the grant; nil if nothing was counted
}

// Reserve books n if it can go within maxWait, which only the buckets heed. A
// refusal's RetryAfter is the time until the same call would succeed.
func (k Key) Reserve(now time.Time, n int64, maxWait time.Duration) (Key, Reservation) {
	k = k.At(now)
	wait := k.waitToBook(n, maxWait)
	after, r := k.book(n, wait == 0)
	r.Decision = after.bookingDecision(wait)
	return after, r
}

// FollowReserve judges a limiter's answer to Reserve(n, maxWait), and returns
// the key and the reservation after doing what the limiter did.
func (k Key) FollowReserve(now time.Time, n int64, maxWait time.Duration, got Decision, delay time.Duration) (Key, Reservation, error) {
	k = k.At(now)
	after, r := k.book(n, got.Allowed && k.wait(n) != Never)
	r.Decision, r.Delay = got, delay
	err := judge(got, k, after, func(k Key) time.Duration { return k.waitToBook(n, maxWait) }, Key.bookingDecision)
	if err != nil {
		return after, r, err
	}
	soonest, latest := Never, Never
	if got.Allowed {
		lenient, strict := k.bounds()
		soonest, latest = lenient.wait(n), min(strict.wait(n), k.patience(maxWait))
	}
	if !between(soonest, delay, latest) {
		return after, r, fmt.Errorf("got a Delay of %v, want from %v to %v", delay, soonest, latest)
	}
	return after, r, nil
}

// Cancel returns what is left of r.
func (k Key) Cancel(now time.Time, r Reservation) Key { return k.Settle(now, r, 0) }

// Settle corrects the cost of r to actual. After a change of limit it returns
// nothing, which is the least that a limiter may.
func (k Key) Settle(now time.Time, r Reservation, actual int64) Key {
	k = k.At(now)
	switch actual = max(actual, 0); {
	case !r.Allowed:
		return k
	case actual >= r.cost:
		return k.Charge(now, actual-r.cost)
	case r.after == nil || r.era != k.era || k.paused():
		return k
	}
	return k.change(r.cost-actual, func(l ledger, n int64) ledger { return l.giveBack(r, n) })
}

func (k Key) book(n int64, granted bool) (Key, Reservation) {
	r := Reservation{Delay: Never, cost: n, made: k.now, era: k.era}
	if granted {
		r.Delay = k.wait(n)
		k = k.change(n, ledger.spend)
		if k.limit.counts() {
			r.after = k.spent
		}
	}
	return k, r
}

// patience is how far ahead a reservation may be booked.
func (k Key) patience(maxWait time.Duration) time.Duration {
	if !k.limit.isBucket() {
		return 0
	}
	return max(maxWait, 0)
}

// waitToBook is the time until n can be booked.
func (k Key) waitToBook(n int64, maxWait time.Duration) time.Duration {
	wait := k.wait(n)
	if wait == 0 || wait == Never {
		return wait
	}
	soonest := max(wait-k.patience(maxWait), 0)
	hasRoom := func(after time.Duration) bool {
		b, ok := k.spent.at(k.now + int64(after)).(bucket)
		queue := k.spent.at(max(k.now+int64(after), k.pausedUntil))
		return !ok || b.belowCeilingWith(n) && (k.limit.Algorithm != LeakyBucket || queue.(bucket).unspent() >= n)
	}
	if soonest == wait || hasRoom(soonest) {
		return soonest
	}
	for wait-soonest > 1 {
		if middle := soonest + (wait-soonest)/2; hasRoom(middle) {
			wait = middle
		} else {
			soonest = middle
		}
	}
	return wait
}

// queueRoom is the cost that a leaky bucket can still queue. A pause takes no room.
func (k Key) queueRoom() int64 { return k.spent.at(max(k.now, k.pausedUntil)).(bucket).unspent() }

func (k Key) bookingDecision(wait time.Duration) Decision {
	d := k.decision(wait)
	if k.limit.Algorithm == LeakyBucket && k.limit.counts() {
		d.Remaining = k.queueRoom()
	}
	return d
}
