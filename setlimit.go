package atomicbucket

import "fmt"

// Limit returns the limit of every key that has none of its own.
func (c *core) Limit() Limit { return c.rule.Load().limit }

// SetLimit changes the limit, for waiters too, without holding up checks. Each
// key changes over in one step. What it has spent stays spent, fractions
// included, up to the new burst plus any debt. It takes time in proportion to
// the keys held, so on a Bucket it can be called for every response.
//
// A limiter keeps the first algorithm it is given, and another is an error.
// Unlimited and a count of 0 go with any: while one is set nothing is counted,
// and what was spent before refills as it would have.
func (c *core) SetLimit(limit Limit) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	old := c.rule.Load()
	if limit == old.limit {
		return nil
	}
	if err := c.accept(limit); err != nil {
		return err
	}
	c.adopt(c.newRule(limit, old.metered))
	return nil
}

// adopt brings every key that has no limit of its own under r.
func (c *core) adopt(r *rule) {
	if logs := c.logs.Load(); logs != nil {
		logs.changeAll(func() { c.publishRule(r) })
	} else {
		c.publishRule(r)
	}
	c.renewPauses()
	c.serveAllLines()
}

func (c *core) publishRule(r *rule) {
	c.rule.Store(r)
	for prefix := fingerprint(0); ; {
		// A rebuild that was already under way may publish the old rule again.
		s := c.current(prefix)
		if s.rule != r {
			c.replace(s, change{})
		} else if prefix = s.end(); prefix == 0 {
			return
		}
	}
}

func (c *core) setKeyLimit(fp fingerprint, limit Limit) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := c.accept(limit); err != nil {
		return err
	}
	if p := c.current(fp).pinOf(fp); p == nil || p.rule.limit != limit {
		c.changeKey(fp, limit)
	}
	return nil
}

func (c *core) clearKeyLimit(fp fingerprint) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.current(fp).pinOf(fp) != nil {
		c.changeKey(fp, Limit{})
		c.armSweeper()
	}
}

func (c *core) changeKey(fp fingerprint, limit Limit) {
	var b rebuild
	publish := func() {
		for published := false; !published; published = c.publish(&b) {
			b = c.prepare(c.current(fp), change{key: fp, limit: limit})
		}
	}
	c.amend(fp, func(n note, _ bool) note {
		if logs := c.logs.Load(); logs != nil {
			logs.changeKey(fp, publish)
			return n
		}
		publish()
		from := b.old.frameOf(fp)
		if from.rule.meter == nil {
			return n
		}
		// A ticket from before the key had its own limit must not pass for
		// current once the key is back under the same rule.
		if wasIdleAt := from.idleAt(b.old.stateOf(fp)); c.ledger.bearsOnTickets(n, wasIdleAt, b.now) {
			if n.expires = max(n.expires, wasIdleAt); limit == (Limit{}) {
				n.unpinned = handover{from.rule.serial, b.next[0].rule.serial, b.now}
			}
		}
		return n
	})
	c.renewPause(fp, c.ledger.noteOn(fp).pausedUntil)
	c.serveLine(fp)
}

// accept checks that a limit is valid and suits the limiter, and binds the
// limiter to its algorithm.
func (c *core) accept(limit Limit) error {
	if err := limit.Validate(); err != nil {
		return err
	}
	if !c.suits(limit) {
		return fmt.Errorf("atomicbucket: cannot change a %v limiter to %q, which is a %v", c.algorithm, limit, limit.algorithm)
	}
	c.bind(limit.counting())
	return nil
}

func (c *core) suits(limit Limit) bool {
	return limit.isGate() || c.algorithm == 0 || c.algorithm == limit.algorithm
}

// bind must come before any rule of the algorithm is published.
func (c *core) bind(algorithm Algorithm) {
	if c.algorithm != 0 {
		return
	}
	if c.algorithm = algorithm; c.algorithm == AlgorithmSlidingLog {
		c.logs.Store(&logTable{core: c})
	}
}

// changeAll runs publish, which changes the limiter's rule, and then brings
// every ring under its key's rule. No key is added while the rules change, so
// none is missed.
func (t *logTable) changeAll(publish func()) {
	t.mu.Lock()
	publish()
	for _, key := range t.overflow {
		if key != nil {
			t.bringUnder(key, t.core.rule.Load())
		}
	}
	t.mu.Unlock()

	keys, _ := t.all()
	for _, key := range keys {
		t.bringUnder(key, t.core.frameOf(key.fp).rule)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A shorter period makes keys idle sooner than was last seen.
	for _, key := range keys {
		key.idleAt = 0
	}
}

// changeKey is changeAll for one key's rule.
func (t *logTable) changeKey(fp fingerprint, publish func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A key with its own limit inherits nothing, so it takes its share now.
	if s, now := t.core.current(fp), t.core.clock.Now(); s.pinOf(fp) == nil && t.byKey.get(fp) == nil {
		if grants := t.inherited(fp, now); grants != nil {
			t.add(newLogKey(fp, s.rule, grants, now))
		}
	}
	publish()
	if key := t.byKey.get(fp); key != nil {
		key.idleAt = 0
		t.bringUnder(key, t.core.frameOf(fp).rule)
	}
}

func (t *logTable) bringUnder(key *logKey, rule *rule) {
	for r := key.ring.Load(); r != nil && r.rule != rule; r = key.ring.Load() {
		if rule.metered == (Limit{}) { // the limiter has never had a real limit
			rule = t.core.newRule(rule.limit, r.rule.metered)
		}
		t.replace(key, r, rule, &request{verb: verbPeek}, new(answer))
	}
}
