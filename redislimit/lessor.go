package redislimit

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/atomicbucket/atomicbucket/internal/frozen"
)

const (
	// maxAccounts bounds a lessor's memory. Further keys are checked exactly.
	maxAccounts = 1 << 16
	// closingCalls is how many leases a closing lessor gives back at once.
	closingCalls = 64
)

// A lessor holds this process's accounts under one limit.
type lessor struct {
	conn     *connection
	rule     *rule
	lifetime time.Duration
	locksOut bool
	clock    frozen.Clock

	seed       maphash.Seed
	accounts   *xsync.Map[uint64, *account] // by fingerprint, so that keys are not kept
	goroutines group
	closed     atomic.Bool
}

func newLessor(conn *connection, r *rule, lifetime time.Duration, locksOut bool) *lessor {
	return &lessor{
		conn: conn, rule: r, lifetime: lifetime, locksOut: locksOut, clock: frozen.NewClock(),
		seed: maphash.MakeSeed(), accounts: xsync.NewMap[uint64, *account](),
	}
}

func (s *lessor) find[K comparable](key K) *account {
	a, _ := s.accounts.Load(maphash.Comparable(s.seed, key))
	return a
}

// open returns key's account, or nil if there is no room for one.
func (s *lessor) open[K comparable](key K, redisKey string) *account {
	if s.accounts.Size() >= maxAccounts {
		return nil
	}
	a := &account{lessor: s, fingerprint: maphash.Comparable(s.seed, key), redisKey: redisKey, sampledAt: s.clock.Now()}
	a.mu.Lock() // no one may use it before it has its timer
	first, lost := s.accounts.LoadOrStore(a.fingerprint, a)
	if !lost {
		a.timer = time.AfterFunc(s.lifetime, func() { s.goroutines.start(a.tend) })
	}
	a.mu.Unlock()
	if s.closed.Load() { // close may have passed it by
		first.close()
		return nil
	}
	return first
}

// close gives back what is unspent. Checks that still reach the lessor are exact.
func (s *lessor) close(ctx context.Context) {
	s.goroutines.close()
	s.closed.Store(true)
	var calls sync.WaitGroup
	slots := make(chan struct{}, closingCalls)
	s.accounts.Range(func(_ uint64, a *account) bool {
		for _, req := range a.close() {
			slots <- struct{}{}
			calls.Go(func() {
				a.giveBack(ctx, req)
				<-slots
			})
		}
		return true
	})
	calls.Wait()
}
