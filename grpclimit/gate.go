package grpclimit

import (
	"context"
	"errors"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// A gate admits calls and messages by one limiter.
type gate[K comparable] struct {
	limiter atomicbucket.Taker[K]
	queue   Waiter[K]                // nil if the limiter cannot make a call wait
	local   *atomicbucket.Limiter[K] // nil if it is of another type
}

func newGate[K comparable](limiter atomicbucket.Taker[K]) *gate[K] {
	g := &gate[K]{limiter: limiter}
	g.queue, _ = limiter.(Waiter[K])
	g.local, _ = limiter.(*atomicbucket.Limiter[K])
	return g
}

// admit charges 1 to key, or returns the error that ends the call.
func (g *gate[K]) admit(ctx context.Context, key K, mayRetry bool) error {
	if g.local != nil && isLeaky(g.local.Limit()) {
		// A take that failed only because the call must queue would count as a refusal.
		return g.wait(ctx, key, g.local.Peek(key, 1), mayRetry)
	}
	switch d, err := g.limiter.TakeContext(ctx, key, 1); {
	case err != nil:
		return undecided(ctx, err)
	case d.Allowed:
		return nil
	case g.queue != nil && isLeaky(d.Limit):
		return g.wait(ctx, key, d, mayRetry)
	default:
		return refuse(ctx, d.RetryAfter, mayRetry)
	}
}

// wait takes a call through a leaky bucket's queue. d is how things stood before.
func (g *gate[K]) wait(ctx context.Context, key K, d atomicbucket.Decision, mayRetry bool) error {
	switch err := g.queue.WaitN(ctx, key, 1); {
	case err == nil:
		return nil
	case errors.Is(err, atomicbucket.ErrNeverFits):
		return refuse(ctx, atomicbucket.Never, mayRetry)
	case errors.Is(err, atomicbucket.ErrQueueFull), errors.Is(err, atomicbucket.ErrDeadline):
		count, per := d.Limit.Rate()
		return refuse(ctx, max(d.RetryAfter, per/time.Duration(max(count, 1))), mayRetry) // by then the queue has moved up
	default:
		return undecided(ctx, err)
	}
}

func isLeaky(limit atomicbucket.Limit) bool {
	return limit.Algorithm() == atomicbucket.AlgorithmLeakyBucket
}
