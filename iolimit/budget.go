package iolimit

import (
	"context"

	"github.com/atomicbucket/atomicbucket"
)

// A Budget is a limit in bytes that any number of streams can share: an
// [atomicbucket.Bucket], or one key of a limiter through [ForKey].
type Budget interface {
	Peek(n int64) atomicbucket.Decision
	WaitN(ctx context.Context, n int64) error
	Charge(n int64)
	Refund(n int64)
}

// ForKey returns the budget of one key, such as all the downloads of one user.
func ForKey[K comparable](limiter *atomicbucket.Limiter[K], key K) Budget {
	return keyBudget[K]{limiter, key}
}

type keyBudget[K comparable] struct {
	limiter *atomicbucket.Limiter[K]
	key     K
}

func (b keyBudget[K]) Peek(n int64) atomicbucket.Decision { return b.limiter.Peek(b.key, n) }
func (b keyBudget[K]) Charge(n int64)                     { b.limiter.Charge(b.key, n) }
func (b keyBudget[K]) Refund(n int64)                     { b.limiter.Refund(b.key, n) }

func (b keyBudget[K]) WaitN(ctx context.Context, n int64) error {
	return b.limiter.WaitN(ctx, b.key, n)
}
