package atomicbucket

import (
	"errors"
	"fmt"
	"math"
	"time"
)

func (c *core) charge(fp fingerprint, n int64) {
	if n > 0 {
		c.apply(fp, &request{verb: verbCharge, cost: n}, new(answer))
	}
}

func (c *core) refund(fp fingerprint, cost int64) {
	if cost <= 0 {
		return
	}
	c.amend(fp, func(n note, full bool) note {
		if c.paused(n) {
			return n
		}
		var a answer
		if c.apply(fp, &request{verb: verbRefund, cost: cost}, &a); !full && c.ledger.bearsOnTickets(n, a.wasIdleAt, a.now) {
			n.shifted, n.expires = n.shifted+a.shifted, max(n.expires, a.wasIdleAt)
		}
		return n
	})
	c.serveLine(fp)
}

func (c *core) paused(n note) bool { return n.pausedUntil > 0 && n.pausedUntil > c.clock.Now() }

func (c *core) reset(fp fingerprint) {
	c.amend(fp, func(n note, full bool) note {
		var a answer
		c.apply(fp, &request{verb: verbRefund, cost: math.MaxInt64}, &a)
		if full || !c.ledger.bearsOnTickets(n, a.wasIdleAt, a.now) {
			n.pausedUntil = 0
			return n
		}
		return note{reset: true, expires: max(n.expires, a.wasIdleAt)}
	})
	c.serveLine(fp)
}

func (c *core) pause(fp fingerprint, d time.Duration) error {
	limit := c.frameOf(fp).rule.limit
	if !limit.algorithm.isBucket() {
		return fmt.Errorf("atomicbucket: only a token or leaky bucket can pause, not %q: %w", limit, errors.ErrUnsupported)
	}
	if d > 0 {
		c.pauseUntil(fp, c.clock.Now()+int64(min(d, maxFill)))
	}
	return nil
}

func (c *core) pauseUntil(fp fingerprint, until int64) {
	c.amend(fp, func(n note, full bool) note {
		if c.renewPause(fp, until); !full {
			n.pausedUntil, n.expires = max(n.pausedUntil, until), max(n.expires, until)
		}
		return n
	})
	c.serveLine(fp)
}

// renewPause puts a key in as much debt as its present limit needs to hold it back.
func (c *core) renewPause(fp fingerprint, until int64) {
	if until > 0 {
		c.apply(fp, &request{verb: verbPause, pausedUntil: until}, new(answer))
	}
}

func (c *core) renewPauses() {
	for fp, n := range c.ledger.notes.each {
		if c.paused(n) {
			c.renewPause(fp, n.pausedUntil)
		}
	}
}

// giveBack returns up to n of a ticket's cost.
func (c *core) giveBack(fp fingerprint, t *ticket, n int64) {
	if t.rule == nil || n <= 0 {
		return
	}
	q, a := request{verb: verbCancel, cost: n, ticket: *t}, answer{}
	c.amend(fp, func(n note, full bool) note {
		if n.voids(t.note) || c.paused(n) && (!t.inLine || t.due < n.pausedUntil) {
			return n
		}
		q.shifted, q.mustNotShift, q.unpinned = n.shifted, full, n.unpinnedSince(t.note)
		if n.serial == t.note.serial {
			q.shifted -= t.note.shifted
		}
		if c.apply(fp, &q, &a); a.shifted > 0 || !full && t.rule != a.rule && a.wasIdleAt > a.now {
			n.shifted, n.expires = n.shifted+a.shifted, max(n.expires, a.wasIdleAt)
		}
		return n
	})
}
