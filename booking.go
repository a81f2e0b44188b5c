package atomicbucket

import (
	"cmp"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
)

// maxCatchUp is how late a timer may be without costing a line any of its rate.
// After a longer stall the line does not rush out to make up the loss.
const maxCatchUp = 50 * time.Millisecond

// A ticket records a grant, so that it can be given back. Before and after are
// the key's words around it: aged to any later moment, their difference is the
// part of the grant that has not refilled or expired.
type ticket struct {
	rule          *rule // nil if nothing was spent
	base          int64
	before, after uint64
	due           int64 // when the holder may go
	cost          int64
	// inLine marks a waiter's ticket. One booked behind a pause can be given
	// back during it, since that cannot shorten the pause.
	inLine bool
	note   mark // the key's note in the ledger, as it was before the grant
}

func (f *frame) issue(before, after uint64, due, cost int64) ticket {
	return ticket{rule: f.rule, base: f.base, before: before, after: after, due: due, cost: cost}
}

// book spends a cost on a bucket now, if it falls due within the request's maxWait.
func (f *frame) book(word uint64, now int64, q *request, a *answer) uint64 {
	g, from := &f.rule.gcra, now
	if q.verb == verbRebook {
		before, after, _ := f.age(q, now)
		if f.unpack(word, now).current > after.current && after.current > 0 {
			// Others have booked behind it, so it keeps its place.
			a.allowed, a.ticket = true, f.issue(f.pack(before, now), f.pack(after, now), now, q.cost)
			a.ticket.due += int64(g.wait(a.ticket.before, now-f.base, 0, q.cost))
			return word
		}
		word = f.lower(word, now, after.current-before.current)
	} else if q.inLine {
		// The head books as of its arrival, so that it loses nothing by the
		// lateness of the timer before it.
		from = max(min(q.arrived, now), now-int64(maxCatchUp), f.built)
	}

	due := from + int64(g.wait(word, from-f.base, q.ahead(), q.cost))
	delay := time.Duration(max(0, due-now))
	a.queueFull = g.leeway == 0 && !q.inLine && f.queueRoom(word, now, q) < q.cost
	if a.queueFull || delay > q.maxWait || !g.canBook(word, from-f.base, q.cost) {
		if a.retryAfter = max(delay, 1); q.verb == verbBook && !q.inLine {
			a.retryAfter = max(delay-q.maxWait, f.waitForRoom(word, now, q, a.queueFull), 1)
		}
		return word
	}
	a.allowed = true
	if !q.verb.spends() {
		return word
	}
	next := g.charge(word, from-f.base, q.cost)
	a.ticket = f.issue(word, next, due, q.cost)
	return next
}

// waitForRoom returns the time until a booking fits in the queue, and in a word.
func (f *frame) waitForRoom(word uint64, now int64, q *request, queueFull bool) time.Duration {
	g := &f.rule.gcra
	if queueFull {
		return g.drain(word, now-f.base, q.queued+q.cost, g.burst*g.token)
	}
	return g.drain(word, now-f.base, q.cost, g.maxBacklog)
}

// queueRoom returns the cost that a leaky bucket's queue can still take. A
// pause delays the queue but takes no room in it.
func (f *frame) queueRoom(word uint64, now int64, q *request) int64 {
	return f.rule.gcra.room(word, max(now, q.pausedUntil)-f.base) - q.queued
}

// age returns the balances that the key would have now without a ticket's
// grant and with it, had nothing else happened. It follows one change of limit;
// after more, both are empty.
func (f *frame) age(q *request, now int64) (before, after balance, changed bool) {
	t, h := &q.ticket, cmp.Or(q.unpinned, f.handover)
	issued := frame{rule: t.rule, base: t.base}
	switch {
	case t.rule == f.rule && q.unpinned == handover{}:
		return issued.unpack(t.before, now), issued.unpack(t.after, now), false
	case t.rule != nil && t.rule.serial == h.from && f.rule.serial == h.to:
		to := f.rule.frameAt(h.at)
		return to.unpack(issued.carry(t.before, &to), now), to.unpack(issued.carry(t.after, &to), now), true
	}
	return balance{}, balance{}, true
}

// cancel returns up to the request's cost of what is left of its ticket.
func (f *frame) cancel(word uint64, now int64, q *request, a *answer) uint64 {
	r, t := f.rule, &q.ticket
	before, after, changed := f.age(q, now)
	held, shifted := f.unpack(word, now), q.shifted
	left := intmath.Excess(after.current, before.current)
	followed := held.current+shifted > after.current

	switch {
	case changed && now >= t.base+t.rule.meter.idleAt(t.after):
		return word // the notes that would void it may be gone
	case q.cost < t.cost && now < t.due:
		return word // the rest still goes when it is due, and must go on looking booked
	case followed && r.isGCRA && r.gcra.overbooked(held):
		return word // its slot would be given out twice
	case changed && (shifted > 0 || followed && r.limit.burst < t.rule.limit.burst):
		return word // the change may already have forgiven it
	case followed && q.mustNotShift && r.metered.algorithm == AlgorithmTokenBucket:
		return word
	case shifted > 0:
		// It refills sooner for being moved up, but never before it was due.
		refilled := r.gcra.nowOrEnd(max(now, t.due)-t.base) - r.gcra.nowOrEnd(t.due-t.base)
		left = min(left, max(intmath.Excess(after.current, shifted), intmath.Excess(uint64(t.cost)*r.token, refilled)))
	}
	left = min(left, held.current, intmath.MulUpTo(uint64(q.cost), r.token, left))
	if followed && r.metered.algorithm == AlgorithmTokenBucket {
		a.shifted = left
	}
	return f.lower(word, now, left)
}
