package httplimit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/atomicbucket/atomicbucket"
)

// queue waits for one request's turn at a leaky bucket, and returns the cost
// that is then still waiting behind it. In a dry run it only takes the place,
// and the error says whether there was one.
type queue func(ctx context.Context, dryRun bool) (behind int64, err error)

// A shaper is a limiter that can make a request wait.
type shaper[K comparable] interface {
	WaitN(ctx context.Context, key K, n int64) error
	Charge(key K, n int64)
}

// mustQueue reports whether the bucket is still draining. It peeks, as the
// limiter's statistics would count a failed take as a refusal.
func (b *budgets[K]) mustQueue(key K, c *claim) bool {
	c.Decision = b.local.Peek(key, c.cost)
	return !c.Allowed && c.RetryAfter != atomicbucket.Never
}

// shape turns a leaky bucket's "go now" or "not now" into the terms of its
// queue. What remains is then the room in it: a client that was told 0 would
// wait for the reset after every request.
func (b *budgets[K]) shape(key K, c *claim) {
	limiter, ok := b.taker.(shaper[K])
	if !ok || c.RetryAfter == atomicbucket.Never {
		return
	}
	limit, cost, booked, waiting := c.Limit, c.cost, costDraining(c.Limit, c.ResetAfter), b.waiting
	if c.Allowed {
		c.Remaining = max(limit.Burst()-max(cost, booked), 0)
		return
	}
	c.cancel = nil // a turn that has been waited for cannot be given back
	c.queue = func(ctx context.Context, dryRun bool) (behind int64, err error) {
		if dryRun {
			if booked+cost > limit.Burst() {
				return 0, atomicbucket.ErrQueueFull
			}
			limiter.Charge(key, cost)
			return booked, nil
		}
		waiting.add(key, cost)
		defer func() { behind = waiting.add(key, -cost) }()
		return 0, limiter.WaitN(ctx, key, cost)
	}
}

// drainTime returns how long a leaky bucket takes to let cost out.
func drainTime(limit atomicbucket.Limit, cost int64) time.Duration {
	count, per := limit.Rate()
	return time.Duration(float64(per) * float64(cost) / float64(count))
}

// costDraining is the inverse of drainTime, rounded up. It allows for the
// microsecond by which a limiter may have rounded left up.
func costDraining(limit atomicbucket.Limit, left time.Duration) int64 {
	count, per := limit.Rate()
	return int64(math.Ceil(float64(max(left-time.Microsecond, 0)) * float64(count) / float64(max(per, 1))))
}

// waitingCosts holds, for each key that has requests waiting, their total cost.
// A limiter's decisions leave out the waiters that have not booked yet.
type waitingCosts[K comparable] struct{ byKey *xsync.MapOf[K, int64] }

func newWaitingCosts[K comparable]() waitingCosts[K] {
	return waitingCosts[K]{xsync.NewMapOf[K, int64]()}
}

// add returns key's new total.
func (w waitingCosts[K]) add(key K, cost int64) (total int64) {
	w.byKey.Compute(key, func(old int64, _ bool) (_ int64, remove bool) {
		total = old + cost
		return total, total == 0
	})
	return total
}

// wait takes a queued request through its queues, and returns as decide does.
func (m *middleware) wait(ctx context.Context, claims []claim) ([]claim, outcome, error) {
	for i := range claims {
		c := &claims[i]
		if c.queue == nil {
			continue
		}
		behind, err := c.queue(ctx, m.dryRun)
		c.queue = nil
		switch {
		case err == nil:
			filled := min(c.cost+behind, c.Limit.Burst())
			c.Allowed, c.RetryAfter = true, 0
			c.Remaining, c.ResetAfter = c.Limit.Burst()-filled, drainTime(c.Limit, filled)
			continue
		case errors.Is(err, atomicbucket.ErrNeverFits):
			c.RetryAfter = atomicbucket.Never
		case errors.Is(err, atomicbucket.ErrQueueFull), errors.Is(err, atomicbucket.ErrDeadline), ctx.Err() != nil:
			c.RetryAfter = max(c.RetryAfter, drainTime(c.Limit, c.cost)) // by then a full queue has room for this cost
		default:
			giveBack(claims)
			return nil, refused, fmt.Errorf("httplimit: rule %s: %w", c.rule.quotedName, err)
		}
		return refusals(claims), refused, nil
	}
	return claims, granted, nil
}

// readAheadLimit bounds the memory that a queued request's body can take.
const readAheadLimit = 64 << 10

// readAhead returns r with the start of its body in memory. An HTTP/1 server
// notices that a client has hung up only once the body has been read, so
// without this an abandoned POST would keep its place and then be served.
func readAhead(r *http.Request) *http.Request {
	if r.ProtoMajor != 1 || r.Body == nil || r.ContentLength == 0 || r.ContentLength > readAheadLimit {
		return r
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, readAheadLimit+1))
	var rest io.Reader = r.Body
	if err != nil {
		rest = failedReader{err} // a body reports that it was cut short only once
	}
	ahead := *r
	ahead.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), r.Body}
	return &ahead
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }
