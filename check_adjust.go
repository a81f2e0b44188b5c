package atomicbucket

import "github.com/atomicbucket/atomicbucket/internal/atomics"

// This file is the usual case of apply for the verbs that settle a cost.

// wordOf returns where a key's word is, and its frame, if it is no more than a word under a plan.
func (s *shard) wordOf(fp fingerprint, plan planID) (at *atomics.Word, word uint64, f *frame) {
	where, found := s.probe(fp)
	if !found {
		return nil, 0, nil
	}
	at = s.word(where)
	if word = at.Load(); int64(word) > 0 && s.planOf(where) == plan {
		f = s.frames[plan]
	}
	return at, word, f
}

// cancel gives back up to n of a ticket. Its own part is a key that is a word in the
// ticket's frame. One in a shard that has been replaced is frozen, and so is not.
func (c *core) cancel(fp fingerprint, t *ticket, n int64) {
	if at, word, f := c.directory.Load().entry(fp).Load().wordOf(fp, c.plan); f == t.frame {
		if f.places { // neither time nor other tickets change what comes back
			if at.CompareAndSwap(word, f.meter.giveBack(word, 0, 0, uint64(n))) {
				return
			}
		} else if now := c.nowFor(f, word, f.made); !f.expired(now) && !t.mustStay(n, f, word, now) {
			own, grantedAt := t.backlog(f, now)
			if at.CompareAndSwap(word, f.meter.giveBack(word, now-f.base, grantedAt-f.base, min(own, uint64(n)*f.token))) {
				return
			}
		}
	}
	c.apply(fp, &request{verb: verbCancel, cost: n, ticket: *t}, new(answer))
}

// charge spends n, whether or not it fits. Its own part is a word that stays one.
func (c *core) charge(fp fingerprint, n int64) {
	if n <= 0 {
		return
	}
	if at, word, f := c.directory.Load().entry(fp).Load().wordOf(fp, c.plan); f != nil && f.log == nil && !f.limit.isGate() {
		if now := c.nowFor(f, word, f.made); !f.expired(now) && at.CompareAndSwap(word, f.meter.charge(word, now-f.base, f.unitsOf(n))) {
			return
		}
	}
	c.apply(fp, &request{verb: verbCharge, cost: n}, new(answer))
}
