package redislimit

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// Wait is WaitN for a cost of 1.
func (l *Limiter[K]) Wait(ctx context.Context, key K) error { return l.WaitN(ctx, key, 1) }

// WaitN blocks until it has spent n of key's budget. If it cannot, it spends
// nothing and returns ctx's error, [atomicbucket.ErrNeverFits],
// [atomicbucket.ErrQueueFull] or, as soon as it knows that ctx would end
// first, [atomicbucket.ErrDeadline]. In flight, it takes places that Refund frees.
//
// A process's waiters on a key go in order. On a bucket the first of them
// books its turn in Redis, so processes take turns too; on the other
// algorithms they race. In an outage, [RefuseAll] and [ReturnError] both return
// [ErrUnavailable].
func (l *Limiter[K]) WaitN(ctx context.Context, key K, n int64) (err error) {
	if err := ctx.Err(); err != nil || n == 0 {
		return err
	}
	var first [1]bid
	turn := &first[0]
	if l.prepare(turn, key, terms{cost: n, final: true, inLine: true}); !l.lines.has(turn.key) {
		// Callers who need not wait must not stand in line, which asks one at a time.
		decideAll(context.Background(), first[:])
	}
	if turn.Err != nil {
		return turn.Err
	} else if !turn.Allowed {
		turn, err = l.standInLine(ctx, turn.key, n)
	}
	if isRefusal(err) {
		l.countRefusal(key)
		ask(context.Background(), l.lockOut(first[0].key, n))
	} else if err == nil && turn.place != nil {
		l.unclaimed.add(turn.place)
	}
	return err
}

func isRefusal(err error) bool {
	return errors.Is(err, atomicbucket.ErrDeadline) || errors.Is(err, atomicbucket.ErrQueueFull) || errors.Is(err, atomicbucket.ErrNeverFits)
}

// standInLine returns the bid that was granted, once it is due.
func (c *core) standInLine(ctx context.Context, key string, n int64) (*bid, error) {
	if s := c.setting.Load(); s.counting && !s.rule.spendable(n) {
		return nil, atomicbucket.ErrNeverFits
	}
	w := c.lines.join(key, n)
	defer c.lines.leave(key, w)
	if w.behind {
		if err := c.worthQueueing(ctx, key, w); err != nil {
			return nil, err
		}
	}
	select {
	case <-w.first:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for {
		if b, err := c.attempt(ctx, key, w); b != nil || err != nil {
			return b, err
		}
	}
}

// worthQueueing turns away a waiter on a bucket who would overfill its queue,
// or whose deadline comes before its turn can.
func (c *core) worthQueueing(ctx context.Context, key string, w *waiter) error {
	s := c.setting.Load()
	r := s.rule
	if !s.counting || !r.isBucket() || !r.isLeaky() && patience(ctx) == atomicbucket.Never {
		return nil
	}
	rep, err := c.conn.run(ctx, r, key, request{op: opPeek, n: w.cost})
	switch {
	case err != nil:
		return ctx.Err() // an outage is for the head of the line to deal with
	case r.isLeaky() && rep.used+w.unbooked+w.cost > r.limit.Burst():
		return atomicbucket.ErrQueueFull
	case rep.wait > 0 && r.refillTime(w.unbooked) > patience(ctx)-rep.wait:
		return atomicbucket.ErrDeadline
	}
	return nil
}

// attempt asks once for the head of a line, and sleeps for as long as it is told
// to. It returns neither a bid nor an error if the head should ask again.
func (c *core) attempt(ctx context.Context, key string, w *waiter) (*bid, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	bids := []bid{{cost: w.cost, maxWait: patience(ctx), booking: true, inLine: true, owner: c, setting: c.setting.Load(), key: key}}
	b := &bids[0]
	// The reply is awaited even if ctx ends, so that an error has spent nothing.
	decideAll(context.Background(), bids)
	wait := b.RetryAfter
	switch cause := c.conn.down(); {
	case b.Err != nil:
		return nil, b.Err
	case b.Allowed && b.Delay == 0:
		return b, nil
	case b.Allowed:
		if err := sleep(ctx, b.Delay); err != nil {
			b.Settle(0)
			return nil, err
		}
		return b, nil
	case wait == atomicbucket.Never:
		return nil, atomicbucket.ErrNeverFits
	case b.Degraded && (c.policy == RefuseAll || errors.Is(cause, errClosed)):
		return nil, unavailable(ctx, b.cause)
	case b.Degraded:
	case b.QueueFull:
		return nil, atomicbucket.ErrQueueFull
	default:
		wait += b.booksAhead()
	}

	if b.Limit.Algorithm() == atomicbucket.AlgorithmInFlight && wait <= placeHint {
		wait = placePoll/2 + rand.N(placePoll)
	} else if wait > patience(ctx) {
		return nil, atomicbucket.ErrDeadline
	}
	select {
	case <-time.After(min(wait, longestNap)):
	case <-w.nudged:
	case <-ctx.Done():
	}
	return nil, nil
}

// patience returns the time until ctx's deadline, or Never.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return atomicbucket.Never
}

const (
	// longestNap bounds a sleep between attempts, so that a waiter notices another
	// instance's refund or the end of an outage.
	longestNap = time.Second
	// placeHint is the RetryAfter of a full limit in flight, where nobody knows the
	// wait. The head of a line asks every placePoll or so whether another instance has freed a place.
	placeHint = time.Second
	placePoll = 50 * time.Millisecond
)

// sleepUntil gives up at once if ctx would end first.
func sleepUntil(ctx context.Context, due time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	} else if time.Until(due) > patience(ctx) {
		return atomicbucket.ErrDeadline
	}
	return sleep(ctx, time.Until(due))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
