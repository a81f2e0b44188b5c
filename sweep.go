package atomicbucket

import (
	"time"
	"weak"
)

// Sweep evicts every idle key now. The limiter does so by itself, so there is
// seldom a need. It takes time in proportion to the keys held, and does not
// hold up checks.
func (c *core) Sweep() { c.sweep(true) }

// sweep evicts idle keys: all of them, or only where that frees a fair share of
// a shard. It reports whether anything is left to evict later.
func (c *core) sweep(evictAll bool) (pending bool) {
	for prefix := fingerprint(0); ; {
		s := c.current(prefix)
		if c.worthSweeping(s, evictAll) && !c.replace(s, change{evictAll: evictAll}) {
			continue
		}
		pending = pending || s.overflow != nil
		if prefix = s.end(); prefix == 0 {
			break
		}
	}
	if logs := c.logs.Load(); logs != nil {
		pending = logs.sweep(evictAll) || pending
	}
	return c.ledger.sweep(c.clock.Now()) || pending
}

func (c *core) worthSweeping(s *shard, evictAll bool) bool {
	now := max(c.clock.Now(), s.built)
	if s.overflow != nil && (!s.closed || !c.crowded(c.keys.Load())) && !s.overflowDraining(now) {
		return true
	}
	if !evictAll {
		now -= grace
	}
	held, idle, idleBelow := 0, 0, s.idleBelow(now)
	for _, word := range s.written() {
		if held++; word < idleBelow {
			idle++
		}
	}
	return idle > 0 && (evictAll || 4*idle >= held)
}

// armSweeper sees to it that memory is given back when traffic stops. The timer
// holds the limiter weakly, so that dropping the limiter is enough to end it.
func (c *core) armSweeper() {
	if c.sweeperArmed.Load() || !c.keyed || !c.clock.IsReal() || !c.sweeperArmed.CompareAndSwap(false, true) {
		return
	}
	self := weak.Make(c)
	time.AfterFunc(sweepInterval(c.rule.Load().metered), func() {
		c := self.Value()
		if c == nil {
			return
		}
		pending := c.sweep(false)
		// Disarm first: a key that arrives after the count is read arms it itself.
		c.sweeperArmed.Store(false)
		if pending || c.keys.Load() > 0 {
			c.armSweeper()
		}
	})
}

func sweepInterval(l Limit) time.Duration {
	refill := float64(l.per) * float64(l.burst) / float64(max(l.count, 1))
	return min(max(time.Duration(refill), minSweepInterval), maxSweepInterval)
}
