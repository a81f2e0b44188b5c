package redislimit

import (
	"context"
	"sync"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// terms are what a caller asks of one key.
type terms struct {
	cost    int64
	maxWait time.Duration

	peek    bool // spend nothing, and count no refusal
	final   bool // the grant will not be settled
	trial   bool // a refusal holds back only other bids on trial
	queue   bool // a leaky bucket with room in its queue holds back nothing
	booking bool // answer as Reserve does: a leaky bucket tells the room in its queue
	inLine  bool // it is a waiter's try, so a refusal is not the last word
}

// A bid is one request for one key's budget, from the asking until it is
// settled. Every check, hold, claim and wait is made of bids.
type bid struct {
	terms
	owner   *core
	setting *setting
	key     string   // in Redis
	account *account // in leased mode, if the key has one

	atomicbucket.RemoteAnswer
	answered bool
	cause    error     // why Redis did not decide, if it is Degraded
	due      time.Time // when a grant's Delay ends, or a wait for a place must

	// At most one of these holds what was granted.
	grant ticket
	lease *lease
	local *atomicbucket.Reservation
	place *place // under mu, once the bid is answered

	mu               sync.Mutex
	ended, cancelled bool
	claimant         claimant // nil unless it is a claim
}

// prepare fills in a zero bid.
func (l *Limiter[K]) prepare(b *bid, key K, t terms) {
	s := l.setting.Load()
	b.terms, b.owner, b.setting = t, &l.core, s
	if s.lessor != nil {
		b.account = s.lessor.find(key)
	}
	if b.account != nil {
		b.key = b.account.redisKey
		return
	}
	b.key = l.localKey(key)
	if s.lessor != nil && !t.peek && s.rule.spendable(t.cost) && l.conn.down() == nil {
		b.account = s.lessor.open(key, b.key)
	}
}

// answerAtOnce answers b if that needs no call. Otherwise it returns the lease
// that is on its way for b's key, if there is one.
func (b *bid) answerAtOnce(ctx context.Context, spend bool) *delivery {
	if err := ctx.Err(); err != nil {
		b.answered, b.Err = true, err
	} else if !b.setting.counting {
		b.askLocal(spend)
	} else if b.account != nil && b.askAccount(spend) {
		return nil
	} else if err := b.owner.conn.down(); err != nil {
		b.degrade(ctx, err, spend)
	} else if b.account != nil && spend && b.setting.rule.spendable(b.cost) {
		return b.account.miss(b.cost)
	}
	return nil
}

// askAccount answers from a lease or a remembered refusal, and reports whether it could.
func (b *bid) askAccount(spend bool) bool {
	var d atomicbucket.Decision
	paid, ok := b.account.answer(b.cost, spend, &d)
	if b.answered = ok && (d.Allowed || b.maxWait == 0); b.answered { // only Redis can book
		b.Decision, b.lease = d, paid
	}
	return b.answered
}

// booksAhead returns how far ahead b may be booked.
func (b *bid) booksAhead() time.Duration {
	if b.maxWait <= 0 || !b.setting.counting || !b.setting.rule.isBucket() {
		return 0
	}
	return min(b.maxWait, maxNumber*time.Microsecond).Truncate(time.Microsecond)
}

// mayWait reports whether a refusal of b is followed by a wait, if there is room for one.
func (b *bid) mayWait() bool {
	r := b.setting.rule
	return b.setting.counting && r.spendable(b.cost) && (b.queue && r.isLeaky() || b.maxWait > 0 && r.isPlaces())
}

// queues reports whether b has been told to wait at a leaky bucket.
func (b *bid) queues() bool { return b.queue && b.waits() }

// waits reports whether b is neither granted nor refused until its Wait ends.
func (b *bid) waits() bool {
	return !b.Allowed && b.Err == nil && !b.QueueFull && b.mayWait() && (!b.Degraded || b.owner.policy == FallBack)
}

// locksOut reports whether a refusal of b starts a lockout.
func (b *bid) locksOut() bool { return b.owner.lockout > 0 && !b.peek && !b.inLine && !b.mayWait() }

func (b *bid) request(spend bool) request {
	r := b.setting.rule
	if !r.spendable(b.cost) {
		return request{op: opPeek} // the answer is known, but not what remains
	}
	req := request{op: opPeek, n: b.cost, arg: b.booksAhead().Microseconds()}
	if spend {
		req.op = opTake
	}
	if r.isPlaces() {
		req.arg = newPlaceID()
	}
	if b.locksOut() {
		req.pause = b.owner.lockout
	}
	return req
}

// read answers b from Redis's reply.
func (b *bid) read(c *call, spent bool) {
	r, rep := b.setting.rule, c.reply
	b.answered, b.Decision = true, r.decision(rep, b.cost)
	switch {
	case b.Allowed && b.cost > 0:
		b.setDelay(rep.wait)
	case b.Allowed || b.RetryAfter == atomicbucket.Never:
	case b.account != nil && !b.peek && b.maxWait == 0:
		b.account.remember(rep, b.cost, 0)
	default:
		b.RetryAfter = max(b.RetryAfter-b.booksAhead(), time.Microsecond)
	}
	if b.booking && r.isLeaky() {
		b.readQueue(rep.used)
	}
	if spent && r.isPlaces() {
		b.place = b.owner.keepPlace(r, b.key, c.req.arg, b.cost)
		b.place.mirror()
	} else if spent {
		b.grant = rep.ticket
	}
}

func (b *bid) setDelay(d time.Duration) {
	if b.Delay = d; d > 0 {
		b.due = time.Now().Add(d)
	}
}

// readQueue states a leaky bucket's answer in the terms of its queue, where used is booked.
func (b *bid) readQueue(used int64) {
	burst, unbooked := b.Limit.Burst(), int64(0)
	if !b.inLine {
		unbooked = b.owner.lines.unbooked(b.key)
	}
	b.Remaining = max(burst-used-unbooked, 0)
	if b.QueueFull = !b.Allowed && b.RetryAfter != atomicbucket.Never && b.Remaining < b.cost; b.QueueFull {
		b.RetryAfter = max(b.RetryAfter, b.ResetAfter-drainTime(b.Limit, max(burst-b.cost-unbooked, 0)))
	}
}

// askLocal answers b from the in-process limiter, as the fallback or under a limit that counts nothing.
func (b *bid) askLocal(spend bool) {
	local, maxWait := b.owner.local, b.booksAhead()
	if b.inLine {
		maxWait = 0 // a waiter must notice the end of an outage
	}
	b.answered = true
	if !spend || b.inLine || b.mayWait() { // where a refusal must start no lockout
		if b.Decision = local.Peek(b.key, b.cost); !b.Allowed && b.RetryAfter <= maxWait {
			b.Allowed, b.RetryAfter = true, 0
		}
		spend = spend && b.Allowed
	}
	if spend && b.final && maxWait == 0 && b.setting.limit.Algorithm() != atomicbucket.AlgorithmInFlight {
		b.Decision = local.Take(b.key, b.cost)
	} else if spend {
		r := local.Reserve(b.key, b.cost, maxWait)
		if b.Decision = r.Decision; r.Allowed {
			b.local = r
			b.setDelay(r.Delay)
		}
	}
	if b.setting.counting && b.setting.rule.isLeaky() {
		if b.booking {
			b.readQueue(local.Usage(b.key))
		} else if b.ResetAfter > 0 {
			b.Remaining = 0
		}
	}
}
