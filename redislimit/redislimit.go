// Package redislimit enforces one limit across many processes, on Redis or
// Valkey: standalone, behind Sentinel, or a cluster.
//
// By default every check is one script call, decided exactly on the server's
// clock. With [WithLeases] a token bucket is debited in batches and spent in
// process, which is hundreds of times faster and admits slightly more. While
// Redis is slow or gone, a [FailurePolicy] answers.
package redislimit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/rueidis"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/internal/frozen"
)

// A Limiter is an [atomicbucket.Limiter] whose budgets are shared by every
// process that uses the same Redis, name and algorithm. It is safe for
// concurrent use, and must be closed.
//
// Any check may block for up to the time-out. The methods without a context
// are those of the in-process limiter, and call the ones that take a context.
type Limiter[K comparable] struct {
	core
	layout frozen.Layout[K]
	family *family[K]
}

var _ atomicbucket.Interface[string] = (*Limiter[string])(nil)

// A core is a limiter or one of its plans, for code that knows keys only by their names in Redis.
type core struct {
	*shared
	// local is the fallback, by Redis key. It also answers for the limits that count nothing.
	local *atomicbucket.Limiter[string]

	reconfiguring sync.Mutex // held to replace setting
	setting       atomic.Pointer[setting]
}

// A setting is everything that SetLimit replaces.
type setting struct {
	limit    atomicbucket.Limit
	counting bool    // false under Unlimited or a count of 0
	rule     *rule   // of the last limit that counted, if any
	lessor   *lessor // nil in exact mode, or if not counting
}

// New returns a limiter on the Redis at url, in one of these forms:
//
//	redis://user:password@host:6379/0           rediss:// for TLS
//	redis://node1:6379?addr=node2:6379          a cluster
//	redis://sentinel1:26379?master_set=primary  Sentinel; more with &addr=
//
// The name separates this limiter's keys from others on the same server. K is
// a string, integer, bool or netip.Addr, or an array or struct of them.
//
// New runs the limiter's script once, and returns an error for whatever waiting
// will not cure, such as a wrong password, a missing permission or an unknown
// certificate. A server that is down is not an error: the limiter starts in an
// outage and connects when it can.
//
// Limiters with the same url and time-out share a connection. Two that are open
// at once with the same url, name and algorithm must have the same limit.
func New[K comparable](url, name string, limit atomicbucket.Limit, opts ...Option) (*Limiter[K], error) {
	return newLimiter[K](target{url: strings.TrimSpace(url)}, name, limit, opts)
}

// NewWithClient is [New] on a client that the caller owns, and closes after
// the limiter. Leave the client's ConnLifetime unset: when a connection
// expires, rueidis sends its unanswered commands again.
//
// The limiter cannot replace such a client. If its server becomes a replica,
// the limiter sends QUIT so that the client dials again. A connection that goes
// silent stays in use for the client's ConnWriteTimeout, ten seconds by default.
func NewWithClient[K comparable](client rueidis.Client, name string, limit atomicbucket.Limit, opts ...Option) (*Limiter[K], error) {
	if client == nil {
		return nil, errors.New("redislimit: the client is nil")
	}
	return newLimiter[K](target{client: client}, name, limit, opts)
}

func newLimiter[K comparable](t target, name string, limit atomicbucket.Limit, opts []Option) (*Limiter[K], error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkName(name), limit.Validate()); err != nil {
		return nil, err
	}
	l := &Limiter[K]{family: new(family[K])}
	l.family.members, l.shared = []*Limiter[K]{l}, &shared{config: c, name: name, degraded: xsync.NewCounter()}
	l.conn = newConnection(c, name, l.Limit)
	l.lines.byKey = map[string]*line{}
	if l.layout, err = frozen.LayoutOf[K](); err != nil {
		return nil, fmt.Errorf("redislimit: %w", err)
	}
	if l.local, err = atomicbucket.New[string](share(limit, c.instances), c.localOptions...); err != nil {
		return nil, err
	}
	if c.topRefused != nil {
		if l.family.refused, err = atomicbucket.New[K](atomicbucket.FixedWindow(0, time.Second), c.topRefused); err != nil {
			return nil, err
		}
	}
	s, err := l.newSetting(limit, nil)
	if err != nil {
		return nil, err
	}
	l.adopt(s)

	probed := s.rule
	if probed == nil { // the limit counts nothing yet, but SetLimit may change that
		probed, _ = newRule(atomicbucket.PerSecond(1, 1), 0)
	}
	var anyKey K
	if err := l.conn.open(t, probed, l.redisKey(probed.limit.Algorithm(), anyKey)); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Limiter[K]) newSetting(limit atomicbucket.Limit, last *rule) (s *setting, err error) {
	if err := limit.Validate(); err != nil {
		return nil, err
	}
	s = &setting{limit: limit, counting: counts(limit), rule: last}
	if !s.counting {
		return s, nil
	}
	if s.rule, err = newRule(limit, l.placeLifetime); err != nil {
		return nil, err
	}
	s.rule.local = l.local
	if l.leased {
		if limit.Algorithm() != atomicbucket.AlgorithmTokenBucket {
			return nil, fmt.Errorf("redislimit: leases need a token bucket, not a %v", limit.Algorithm())
		}
		s.lessor = newLessor(l.conn, s.rule, l.leaseLifetime, l.lockout > 0)
	}
	return s, nil
}

// counts reports whether limit's answers depend on what a key has spent.
func counts(limit atomicbucket.Limit) bool {
	count, _ := limit.Rate()
	return count > 0 && limit.Algorithm() != atomicbucket.AlgorithmUnlimited
}

// Limit returns the current limit.
func (l *Limiter[K]) Limit() atomicbucket.Limit { return l.setting.Load().limit }

// SetLimitContext changes the limit that this process enforces, and returns
// its leases. What a key has spent stays spent: it moves to the new limit at
// its next check, and refills under the old one until then. Another algorithm
// is an error, but Unlimited and a count of 0 go with any.
func (l *Limiter[K]) SetLimitContext(ctx context.Context, limit atomicbucket.Limit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.reconfiguring.Lock()
	defer l.reconfiguring.Unlock()
	old := l.setting.Load()
	if limit == old.limit {
		return nil
	}
	next, err := l.newSetting(limit, old.rule)
	if err != nil {
		return err
	}
	if err := l.local.SetLimit(share(limit, l.instances)); err != nil {
		return err
	}
	if old.lessor != nil {
		old.lessor.close(ctx)
	}
	l.adopt(next)
	l.lines.nudgeAll()
	return nil
}

// Close returns the limiter's leases and its plans', ends its goroutines, and
// closes the connection that [New] made, unless another limiter shares it.
// Later checks are answered as in an outage, and places still held lapse.
// Closing a plan only returns its leases.
func (l *Limiter[K]) Close() {
	members := l.family.all()
	if l != members[0] {
		l.closeLessor()
		return
	}
	for _, member := range members {
		member.closeLessor()
	}
	l.conn.close()
}

func (c *core) closeLessor() {
	c.reconfiguring.Lock()
	defer c.reconfiguring.Unlock()
	if s := c.setting.Load().lessor; s != nil {
		s.close(context.Background())
	}
}
