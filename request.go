package atomicbucket

import (
	"math"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// A verb is something done to one key in one atomic step.
type verb uint8

const (
	verbAllow  verb = iota // take, answering only Allowed
	verbTake               // spend cost if it fits now
	verbPeek               // take, without spending
	verbBook               // take, or on a bucket spend now what falls due within maxWait
	verbQuote              // book, without spending
	verbRebook             // work out again when a ticket falls due
	verbCharge             // spend cost, fitting or not
	verbPause              // on a bucket, grant nothing before pausedUntil
	verbRefund             // return cost
	verbCancel             // return up to cost of a ticket
)

// spends reports whether the verb asks for a decision, and is charged if granted.
func (v verb) spends() bool { return v <= verbRebook && v != verbPeek && v != verbQuote }

// lowers reports whether the verb gives budget back.
func (v verb) lowers() bool { return v >= verbRefund }

// A request is a verb and its arguments. It is never modified, since it may be
// tried several times.
type request struct {
	verb    verb
	cost    int64
	maxWait time.Duration

	queued      int64 // the cost of the key's waiters that have not booked
	inLine      bool  // the caller is the head of that line, and has its place
	arrived     int64 // if inLine, when it joined
	pausedUntil int64

	ticket       ticket
	shifted      uint64   // how far cancels and refunds have moved the ticket's grant forward
	unpinned     handover // if the key has lost its own limit since the ticket
	mustNotShift bool     // the ledger is too full to note this cancel doing the same
}

// An answer is the outcome of a request.
type answer struct {
	verdict   // only its rule is set for verbAllow
	allowed   bool
	queueFull bool   // why a booking was refused
	now       int64  // when it was decided
	ticket    ticket // of a granted booking
	shifted   uint64 // how far a cancel or refund moved later grants forward, in units
	wasIdleAt int64  // after a refund or cancel, when the key would have been idle without it
}

// answerGate answers for Unlimited and for a count of 0, and reports whether it
// did. Budget can still be given back to the state behind the gate.
func (r *rule) answerGate(q *request, a *answer) bool {
	if !r.limit.isGate() || q.verb.lowers() && r.metered != (Limit{}) {
		return false
	}
	*a = answer{verdict: verdict{rule: r}}
	if r.limit.algorithm == AlgorithmUnlimited {
		a.remaining = math.MaxInt64
	}
	if a.allowed = 0 <= q.cost && q.cost <= a.remaining; !a.allowed {
		a.retryAfter = Never
	}
	return true
}

// answerOddCost answers a cost of 0, which is free, or one that can never fit,
// and reports whether it did.
func (r *rule) answerOddCost(cost int64, a *answer) bool {
	switch {
	case cost == 0:
		a.allowed = true
	case cost < 0 || cost > r.limit.burst:
		a.retryAfter = Never
	default:
		return false
	}
	return true
}

// step applies a request to a word and returns the next one. It is pure.
func (f *frame) step(word uint64, now int64, q *request, a *answer) (next uint64) {
	r, at := f.rule, now-f.base
	*a = answer{verdict: verdict{rule: r}, now: now}
	next = word
	switch q.verb {
	case verbCharge:
		next = r.meter.charge(word, at, q.cost)
	case verbPause:
		if q.pausedUntil > now && r.limit.algorithm.isBucket() {
			next = r.gcra.pause(word, at, q.pausedUntil-f.base)
		}
	case verbRefund:
		next = f.lower(word, now, intmath.MulUpTo(uint64(q.cost), r.token, math.MaxInt64))
		if r.metered.algorithm.isBucket() {
			a.shifted = f.unpack(word, now).current - f.unpack(next, now).current
		}
	case verbCancel:
		next = f.cancel(word, now, q, a)
	default:
		if !r.answerOddCost(q.cost, a) {
			next = f.decide(word, now, q, a)
		}
	}
	if q.verb.lowers() {
		a.wasIdleAt = f.idleAt(word)
	} else if q.verb != verbAllow {
		a.remaining, a.resetAfter = r.meter.status(next, at)
	}
	if q.verb == verbBook && r.limit.algorithm == AlgorithmLeakyBucket {
		a.remaining = max(0, f.queueRoom(next, now, q))
	}
	return next
}

func (f *frame) decide(word uint64, now int64, q *request, a *answer) uint64 {
	r, at := f.rule, now-f.base
	if q.verb >= verbBook && r.limit.algorithm.isBucket() {
		return f.book(word, now, q, a)
	}
	next, ok := r.meter.admit(word, at, q.cost)
	if q.verb == verbQuote || !ok && q.verb != verbAllow {
		a.retryAfter = r.meter.wait(word, at, q.ahead(), q.cost)
		ok = a.retryAfter == 0
	}
	if a.allowed = ok; !ok || !q.verb.spends() {
		return word
	}
	a.ticket = f.issue(word, next, now, q.cost)
	return next
}

// ahead returns the cost that must be granted before the request's own. Only a
// quote counts the line: any other request goes before those who have not booked.
func (q *request) ahead() int64 {
	if q.verb == verbQuote {
		return q.queued
	}
	return 0
}

// lower takes units off the newest spending, and stops at fresh.
func (f *frame) lower(word uint64, now int64, units uint64) uint64 {
	held := f.unpack(word, now)
	left := balance{
		current:  intmath.Excess(held.current, units),
		previous: intmath.Excess(held.previous, intmath.Excess(units, held.current)),
	}
	if left == held {
		return word
	}
	return f.pack(left, now)
}
