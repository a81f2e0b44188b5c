package redislimit

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/atomicbucket/atomicbucket"
)

// A family is what a limiter shares with its plans.
type family[K comparable] struct {
	// refused refuses every key that it is shown, and so lists the most refused.
	// It is nil without WithTopRefused.
	refused *atomicbucket.Limiter[K]

	mu      sync.Mutex
	members []*Limiter[K] // the first is the one that New made
}

// shared is the part of a family that does not depend on the type of its keys.
type shared struct {
	config
	name      string
	conn      *connection
	degraded  *xsync.Counter
	lines     lines
	unclaimed unclaimedPlaces
	// counted is the first rule that any member had. It finds the keys for one that has had none.
	counted atomic.Pointer[rule]
}

func (c *core) adopt(s *setting) {
	c.counted.CompareAndSwap(nil, s.rule)
	c.setting.Store(s)
}

// anyRule returns a rule by which to reach the keys, or nil if no limit has ever counted.
func (c *core) anyRule() *rule { return cmp.Or(c.setting.Load().rule, c.counted.Load()) }

// Plan returns a limiter with the same keys and spending under another limit of
// the same algorithm, as [atomicbucket.Limiter.Plan] does. A key moves to the
// plan that last decided for it, and an upgrade or a downgrade forgives nothing.
//
// A plan shares l's options, connection and statistics. Make it once and keep
// it: closing the limiter that [New] returned closes all its plans.
func (l *Limiter[K]) Plan(limit atomicbucket.Limit) (*Limiter[K], error) {
	if err := limit.Validate(); err != nil {
		return nil, err
	}
	local, err := l.local.Plan(share(limit, l.instances))
	if err != nil {
		return nil, err
	}
	p := &Limiter[K]{layout: l.layout, family: l.family}
	p.shared, p.local = l.shared, local
	s, err := p.newSetting(limit, nil)
	if err != nil {
		return nil, err
	}
	p.adopt(s)
	l.family.mu.Lock()
	defer l.family.mu.Unlock()
	l.family.members = append(l.family.members, p)
	return p, nil
}

func (f *family[K]) all() []*Limiter[K] {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members
}

// closeAccounts drops key's leases under every plan, and gives nothing back.
func (l *Limiter[K]) closeAccounts(key K) {
	for _, member := range l.family.all() {
		if a := member.account(key); a != nil {
			a.close()
		}
	}
}

// TopRefused returns the keys that this process has refused most lately, under
// any of the limiter's plans, most first. It is empty without [WithTopRefused].
// Keys never reach Redis, so each instance knows only its own refusals.
func (l *Limiter[K]) TopRefused() []atomicbucket.Refused[K] {
	if l.family.refused == nil {
		return nil
	}
	return l.family.refused.TopRefused()
}

func (l *Limiter[K]) countRefusal(key K) {
	if l.family.refused != nil {
		l.family.refused.Allow(key)
	}
}
