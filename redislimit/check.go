package redislimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/atomicbucket/atomicbucket"
)

var errTakeInFlight = fmt.Errorf("redislimit: nothing could free a place in flight that was taken, so use Reserve or HoldContext: %w", errors.ErrUnsupported)

// TakeContext spends n of key's budget if it is there. The error is ctx's or,
// under [ReturnError], [ErrUnavailable]; a refusal is not an error. Under a
// limit in flight it matches [errors.ErrUnsupported].
// A check that is already on its way when ctx is cancelled may still be
// counted, and may take until the time-out to return.
func (l *Limiter[K]) TakeContext(ctx context.Context, key K, n int64) (d atomicbucket.Decision, err error) {
	if l.takeLeased(ctx, key, n, &d) {
		return d, nil
	}
	if n != 0 && l.Limit().Algorithm() == atomicbucket.AlgorithmInFlight {
		d, _ = l.PeekContext(ctx, key, -1)
		return d, errTakeInFlight
	}
	return l.check(ctx, key, terms{cost: n, final: true})
}

// takeLeased is the path of a hot key in leased mode. It reports whether it has decided.
func (l *Limiter[K]) takeLeased(ctx context.Context, key K, n int64, d *atomicbucket.Decision) bool {
	a := l.account(key)
	if a == nil || ctx.Err() != nil {
		return false
	}
	_, decided := a.answer(n, true, d)
	if decided && !d.Allowed {
		l.countRefusal(key)
	}
	return decided
}

// PeekContext reports what TakeContext would decide, and spends nothing.
func (l *Limiter[K]) PeekContext(ctx context.Context, key K, n int64) (atomicbucket.Decision, error) {
	return l.check(ctx, key, terms{cost: n, peek: true})
}

// HoldContext is TakeContext with a way back: cancel returns a grant as
// [atomicbucket.Reservation.Cancel] does. It is never nil, may be called again,
// and works after ctx is done. If Redis is away by then, the grant stands.
func (l *Limiter[K]) HoldContext(ctx context.Context, key K, n int64) (d atomicbucket.Decision, cancel func(), err error) {
	bids := make([]bid, 1)
	d, err = l.decide(ctx, bids, key, terms{cost: n})
	return d, func() { bids[0].Settle(0) }, err
}

func (l *Limiter[K]) check(ctx context.Context, key K, t terms) (atomicbucket.Decision, error) {
	var bids [1]bid
	return l.decide(ctx, bids[:], key, t)
}

// decide makes one bid, in the room given.
func (l *Limiter[K]) decide(ctx context.Context, room []bid, key K, t terms) (atomicbucket.Decision, error) {
	b := &room[0]
	l.prepare(b, key, t)
	if decideAll(ctx, room); b.Err != nil {
		return atomicbucket.Decision{}, b.Err
	}
	if !b.Allowed && !t.peek && !t.inLine {
		l.countRefusal(key)
	}
	return b.Decision, nil
}

// account returns key's account, or nil if it has none.
func (l *Limiter[K]) account(key K) *account {
	if s := l.setting.Load().lessor; s != nil {
		return s.find(key)
	}
	return nil
}
