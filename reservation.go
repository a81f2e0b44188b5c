package atomicbucket

import (
	"context"
	"sync/atomic"
	"time"
)

// A Reservation is budget spent in advance, which can be given back or
// corrected once the true cost is known. Its methods are safe for concurrent
// use, and on one that was refused only Wait does anything.
//
// In a leaky bucket, Remaining is the room left in the queue.
type Reservation struct {
	Decision
	// Delay is how long after Reserve the work may start, or Never if it was
	// refused. A later SetLimit or Pause does not change it.
	Delay time.Duration

	core      *core
	fp        fingerprint
	cost      int64
	ticket    ticket
	queueFull bool
	settled   uint32 // set once, atomically
}

// hold is take, with a ticket.
func (c *core) hold(r *Reservation, fp fingerprint, n int64) {
	c.fill(r, fp, &request{verb: verbTake, cost: n})
	c.tally.count(r.Allowed)
}

func (c *core) reserve(r *Reservation, fp fingerprint, n int64, maxWait time.Duration) {
	c.fill(r, fp, &request{verb: verbBook, cost: n, maxWait: max(maxWait, 0), queued: c.lines.queued(fp)})
	c.tally.count(r.Allowed)
}

func (c *core) fill(r *Reservation, fp fingerprint, q *request) {
	var note mark
	var a answer
	note, q.pausedUntil = c.ledger.markFor(fp)
	c.apply(fp, q, &a)
	*r = Reservation{Decision: a.decision(), Delay: Never, core: c, fp: fp, cost: q.cost, ticket: a.ticket, queueFull: a.queueFull}
	r.ticket.note = note
	if r.Allowed {
		r.Delay = time.Duration(max(0, a.ticket.due-a.now))
	}
}

// Wait sleeps until the work may start. If ctx ends first, or its deadline is
// too soon, the reservation is cancelled. The errors are those of
// [Limiter.WaitN]; one that was refused for its maxWait gives [ErrDeadline].
func (r *Reservation) Wait(ctx context.Context) error {
	if !r.Allowed {
		return refusal(r.RetryAfter, r.queueFull)
	}
	err := ctx.Err()
	if err == nil && r.Delay > 0 {
		err = sleep(ctx, time.Duration(r.ticket.due-r.core.clock.Now()))
	}
	if err != nil {
		r.Cancel()
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > longestWait(ctx) {
		return ErrDeadline
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Cancel is Settle(0): the work was not done. Only the first call of either has
// any effect, so it is safe to defer Cancel and then Settle.
func (r *Reservation) Cancel() { r.Settle(0) }

// Settle corrects the cost to what it turned out to be. More is charged as by
// [Limiter.Charge]. Less is given back, but only what has not refilled or
// expired since, never to a later window, and not while the key is paused or
// booked into the future behind this reservation. Nothing is given back after a
// Reset or after the limit has changed more than once, and before the work is
// due it is all or nothing. A negative cost counts as 0.
func (r *Reservation) Settle(actual int64) {
	if !r.Allowed || r.core == nil || !atomic.CompareAndSwapUint32(&r.settled, 0, 1) {
		return
	}
	if actual >= r.cost {
		r.core.charge(r.fp, actual-r.cost)
		return
	}
	r.core.giveBack(r.fp, &r.ticket, r.cost-max(actual, 0))
	r.core.serveLine(r.fp)
}
