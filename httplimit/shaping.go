package httplimit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// queue waits for one request's turn at a leaky bucket. In a dry run it only
// takes the place, and the error says whether there was one.
type queue func(ctx context.Context, dryRun bool) error

type waiter[K comparable] interface {
	WaitN(ctx context.Context, key K, n int64) error
}

type reserver[K comparable] interface {
	Reserve(key K, n int64, maxWait time.Duration) *atomicbucket.Reservation
}

// queueOf returns nil if limiter cannot make a request wait.
func queueOf[K comparable](limiter atomicbucket.Taker[K], key K, cost int64) queue {
	w, ok := limiter.(waiter[K])
	if !ok {
		return nil
	}
	return func(ctx context.Context, dryRun bool) error {
		if !dryRun {
			return w.WaitN(ctx, key, cost)
		}
		if r, ok := limiter.(reserver[K]); ok && r.Reserve(key, cost, atomicbucket.Never).Allowed {
			return nil
		}
		return atomicbucket.ErrQueueFull
	}
}

// wait takes a queued request through its queues, and returns as decide does.
func (m *middleware) wait(ctx context.Context, claims []claim) ([]claim, outcome, error) {
	for i := range claims {
		c := &claims[i]
		if c.queue == nil {
			continue
		}
		err := c.queue(ctx, m.dryRun)
		c.queue = nil
		count, per := c.Limit.Rate()
		drain := time.Duration(float64(per) * float64(c.cost) / float64(count))
		switch {
		case err == nil:
			c.Decision = atomicbucket.Decision{Allowed: true, ResetAfter: drain, Limit: c.Limit}
			continue
		case errors.Is(err, atomicbucket.ErrNeverFits):
			c.RetryAfter = atomicbucket.Never
		case errors.Is(err, atomicbucket.ErrQueueFull), errors.Is(err, atomicbucket.ErrDeadline), ctx.Err() != nil:
			c.RetryAfter = max(c.RetryAfter, drain) // by then a full queue has room for this cost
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
