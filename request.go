package atomicbucket

import (
	"math"
	"time"
)

// A verb is something done to one key in one atomic step.
type verb uint8

const (
	// These ask for a decision.
	verbAllow  verb = iota // verbTake, answering only yes or no
	verbTake               // spend cost if it fits now, but never take a place in flight
	verbPass               // verbHold, answering only yes or no
	verbHold               // verbTake, for a caller that will free a place in flight
	verbBook               // verbHold, or on a bucket spend now what falls due within maxWait
	verbRebook             // work out again when a waiter's ticket falls due
	verbQuote              // verbBook, without spending
	verbPeek               // verbHold, without spending

	verbCharge     // spend cost, fitting or not
	verbLockOut    // pause, if the key lacks cost and is neither paused nor sharing, then peek
	verbPause      // grant nothing for maxWait
	verbSetLimit   // give the key a limit of its own
	verbClearLimit // take that away
	verbUsage      // read what is spent

	// These give budget back.
	verbRefund // return cost
	verbCancel // return up to cost of a ticket
	verbReset  // return everything, and end a pause
)

// These rely on the order of the verbs.
func (v verb) decides() bool { return v <= verbPeek }
func (v verb) spends() bool  { return v <= verbRebook }
func (v verb) books() bool   { return verbBook <= v && v <= verbQuote }
func (v verb) terse() bool   { return v == verbAllow || v == verbPass }
func (v verb) lowers() bool  { return v >= verbRefund }

// needsSlot reports whether the verb leaves something that cannot be shared, and
// so takes a slot even past the key cap.
func (v verb) needsSlot() bool { return v == verbPause || v == verbSetLimit }

// A request is a verb and its arguments. It is never modified, since it may be
// tried several times.
type request struct {
	verb    verb
	inLine  bool // the caller is the head of the key's line
	cost    int64
	maxWait time.Duration // or the length of a pause
	queued  int64         // the cost of the key's waiters that have not booked
	arrived int64         // if inLine, when it joined
	ticket  ticket
	limit   *Limit
}

// ahead returns the cost that must be granted before the request's own. Only a
// quote counts the line: any other request goes before those who have not booked.
func (q *request) ahead() int64 {
	if q.verb == verbQuote {
		return q.queued
	}
	return 0
}

// A verdict is a Decision small enough for the compiler to keep in registers.
type verdict struct {
	remaining              int64
	retryAfter, resetAfter time.Duration
	frame                  *frame
}

func (v verdict) allowed() bool { return v.retryAfter == 0 }

// fill writes the Decision in place. Returning it would copy it, in wider moves
// than it was written with, which stalls the processor for a quarter of a Take.
func (v verdict) fill(d *Decision) {
	d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = v.retryAfter == 0, v.remaining, v.retryAfter, v.resetAfter
	d.Limit = v.frame.limit
}

// An answer is the outcome of a request.
type answer struct {
	verdict
	now       int64  // when it was decided
	ticket    ticket // of a grant
	usage     int64  // after verbUsage
	queueFull bool   // why a booking was refused
	paused    bool   // after verbLockOut, whether the key is
}

// apply carries out any request: it is the one CAS loop. Every turn of it either
// ends the call or shows that another call has ended, so it is lock-free.
func (c *core) apply(fp fingerprint, q *request, a *answer) {
	for turn := 0; ; turn++ {
		l := lookup{tries: turn}
		s := c.current(fp)
		result := c.attempt(s, fp, q, a, &l)
		if result == blocked && s.next.Load() == nil {
			// The request goes into the successor before anyone else can fill
			// or freeze it. Otherwise new keys could livelock.
			b := c.prepare(s, purpose{key: fp, plan: c.plan})
			l = lookup{private: true, evicted: b.evicted}
			result = c.attempt(s.successorOf(b.next, fp), fp, q, a, &l)
			if !c.publish(&b) {
				continue
			}
		}
		switch result {
		case done:
			c.record(l.change)
			return
		case raced:
			backOff(turn)
		}
	}
}

// attempt tries a request once, on a published shard or on a private one.
func (c *core) attempt(s *shard, fp fingerprint, q *request, a *answer, l *lookup) outcome {
	var k account
	// Forcing a slot in a closed shard takes a rebuild, which a pause that will be refused is not worth.
	forced := q.verb.needsSlot() && (q.verb != verbPause || !s.closed || c.keys.Load()/2 < c.maxKeys)
	if result := c.read(s, fp, c.plan, forced, l, &k); result != done {
		return result
	}
	f := s.frames[c.plan] // the frame that answers
	if k.own {
		if k.frame.expired(k.now) {
			c.giveOwnLimit(fp, &k, k.frame.limit) // the same limit, on a new base
		}
		f = k.frame
	} else if k.frame != f {
		k.join(c.plan, q, l)
	}

	*a = answer{frame: f, now: k.now}
	if q.verb.decides() {
		k.decide(q, l, a)
	} else {
		c.adjust(&k, q, l, a)
	}
	if l.mustSeal(&k) {
		if !l.seal() {
			return raced
		}
		*l = lookup{tries: l.tries, sealed: l.cell == nil}
		return c.attempt(s, fp, q, a, l)
	}
	l.change.overflowed = (l.overflow || l.shutOut && q.verb.decides()) && !f.limit.isGate()
	return c.write(l, &k)
}

// join moves a key to the caller's plan if the request asks for a decision, or if the
// key has spent nothing and is not being given anything back. A gate takes no keys.
// Either way, the key comes under its plan's latest frame.
func (k *account) join(plan planID, q *request, l *lookup) {
	frames, idle := l.shard.frames, k.idleAt() <= k.now
	if !frames[plan].limit.isGate() && (q.verb.decides() || !q.verb.lowers() && idle) {
		k.plan = plan
	}
	k.move(frames[k.plan])
	if idle {
		l.terms, l.state = k.terms, k.word // the move alone is not worth storing
	}
}

// decide answers a request for a cost.
func (k *account) decide(q *request, l *lookup, a *answer) {
	f, pause := a.frame, time.Duration(max(0, k.pausedUntil-k.now))
	switch {
	case q.cost == 0:
	case q.cost > 0 && f.limit.algorithm == AlgorithmUnlimited:
		a.retryAfter = pause
	case uint64(q.cost) > f.quickBurst:
		a.retryAfter = Never
	case f.places && q.verb <= verbTake:
		a.retryAfter = Never // nobody would free the place
	case l.shutOut:
		a.retryAfter = placeRetry
	case f.bucket != nil && q.verb.books():
		k.book(q, l.earliest, a)
	default:
		a.retryAfter = max(k.wait(q.ahead(), q.cost), pause)
		if a.allowed() && q.verb.spends() {
			a.ticket = ticket{f, k.spend(q.cost), k.now, q.cost}
		}
	}

	switch {
	case q.verb.terse():
		return
	case f.limit.algorithm == AlgorithmUnlimited:
		a.remaining = math.MaxInt64
	case !f.limit.isGate() && !l.shutOut:
		a.remaining, a.resetAfter = k.status()
	}
	if pause > 0 {
		a.remaining, a.resetAfter = 0, max(a.resetAfter, pause)
	}
	if q.verb == verbBook && f.quickBurst > 0 && f.bucket != nil && f.bucket.strict() {
		a.remaining = max(0, k.queueRoom(q))
	}
}

// adjust carries out a request that asks for no decision.
func (c *core) adjust(k *account, q *request, l *lookup, a *answer) {
	if q.verb.lowers() && (k.shared || k.word == 0 && l.cell == nil) {
		return // the budget is not this key's alone, or it has spent nothing
	}
	switch q.verb {
	case verbCharge:
		if !a.frame.limit.isGate() && !l.shutOut {
			k.charge(k.frame.unitsOf(q.cost))
		}
	case verbLockOut:
		if !k.paused() && !k.shared && !l.shutOut && k.lacks(q, a.frame) {
			k.pause(q.maxWait)
		}
		a.paused = k.paused()
		if k.frame == a.frame {
			k.decide(&request{verb: verbPeek, cost: q.cost}, l, a)
		}
	case verbPause:
		if l.shutOut || l.overflow {
			a.retryAfter = Never
		} else {
			k.pause(q.maxWait)
		}
	case verbSetLimit:
		if !k.own || k.frame.limit != *q.limit {
			c.giveOwnLimit(l.fp, k, *q.limit)
		}
	case verbClearLimit:
		if k.own {
			k.own, k.plan = false, c.plan
			k.move(l.shard.frames[c.plan])
		}
	case verbUsage:
		a.usage = k.usage()
	case verbRefund:
		k.refund(k.frame.unitsOf(q.cost))
	case verbCancel:
		k.giveBack(&q.ticket, q.cost)
	case verbReset:
		k.reset()
	}
}

// lacks reports whether a request that was refused under f still lacks budget. It may
// have been refused only for a pause, which has ended or been reset since.
func (k *account) lacks(q *request, f *frame) bool {
	return uint64(q.cost) <= f.quickBurst && (k.frame != f || k.wait(q.queued, q.cost) > 0)
}

func (c *core) giveOwnLimit(fp fingerprint, k *account, limit Limit) {
	f := c.ownFrame(fp, limit, limit.meteredAfter(k.frame.metered), k.now)
	k.move(f)
	k.own, k.soleFrame = true, f.madeFor == fp
}

// backOff spins for a moment after a lost race, so that the winner keeps the
// cache line for a few more checks. It waits for nothing.
func backOff(turn int) {
	for range 1024 << min(turn, 2) {
	}
}
