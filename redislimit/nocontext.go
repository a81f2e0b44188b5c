package redislimit

import (
	"context"

	"github.com/atomicbucket/atomicbucket"
)

// Allow spends 1 of key's budget if it is there, and reports whether it was.
func (l *Limiter[K]) Allow(key K) bool { return l.AllowN(key, 1) }

// AllowN is Allow for a cost of n.
func (l *Limiter[K]) AllowN(key K, n int64) bool {
	d, _ := l.decide(context.Background(), check{op: opTake, n: n}, key)
	return d.Allowed
}

// Take is [Limiter.TakeContext] with any error as a refusal.
func (l *Limiter[K]) Take(key K, n int64) atomicbucket.Decision {
	return l.decideOrRefuse(check{op: opTake, n: n}, key)
}

// Peek is [Limiter.PeekContext] with any error as a refusal.
func (l *Limiter[K]) Peek(key K, n int64) atomicbucket.Decision {
	return l.decideOrRefuse(check{op: opPeek, n: n}, key)
}

func (l *Limiter[K]) decideOrRefuse(c check, key K) atomicbucket.Decision {
	d, err := l.decide(context.Background(), c, key)
	if err != nil {
		return l.setting.Load().rule.blindRefusal(c.n)
	}
	return d
}

// Charge is [Limiter.ChargeContext] without its error.
func (l *Limiter[K]) Charge(key K, n int64) { _ = l.ChargeContext(context.Background(), key, n) }

// Refund is [Limiter.RefundContext] without its error.
func (l *Limiter[K]) Refund(key K, n int64) { _ = l.RefundContext(context.Background(), key, n) }

// Reset is [Limiter.ResetContext] without its error.
func (l *Limiter[K]) Reset(key K) { _ = l.ResetContext(context.Background(), key) }

// SetLimit is [Limiter.SetLimitContext] without a context.
func (l *Limiter[K]) SetLimit(limit atomicbucket.Limit) error {
	return l.SetLimitContext(context.Background(), limit)
}
