package atomicbucket

import (
	"time"

	"github.com/atomicbucket/atomicbucket/internal/clock"
)

// A visit is what check saw, for a caller that needs more than a yes or no.
type visit struct {
	peek bool // set by the caller: spend nothing

	frame         *frame // nil if the request is left to apply
	before, after uint64 // the key's words, equal unless something was spent
	at            int64
}

// check is the common case of apply: a plain cost to a key that has a word,
// with nobody in the way. With no visit it is all of Allow. With one, it counts
// no decision, and leaves any other case to its caller.
//
// Every instruction here shows in the benchmarks, so what it usually calls is
// small enough to be inlined.
func (c *core) check(fp fingerprint, n int64, v *visit) bool {
	if logs := c.logs.Load(); logs != nil {
		return logs.check(fp, n, v)
	}
	s := c.directory.Load().entry(fp).Load()
	f, g := &s.frame, &s.groups[s.home(fp)]
	slot := &g.words[0]
	if !s.sparse || g.fingerprints[0].Load() != fp {
		i := g.likeliest(fp)
		if slot = &g.words[i]; g.fingerprints[i].Load() != fp {
			if f, slot = s.find(fp); slot == nil {
				return c.checkSlowly(fp, n, v)
			}
		}
	}

	word := slot.Load() // before the clock, as in attempt
	now, ok := int64(0), c.clock.Counting()
	if ok {
		now, ok = c.clock.At(clock.Cycles())
	}
	if !ok {
		now = c.clock.Now()
	}
	r, at := f.rule, max(now, f.built)-f.base
	if !r.isPlain(word, at, n) {
		return c.checkSlowly(fp, n, v)
	}
	var next uint64
	if r.isGCRA {
		next, ok = r.gcra.admit(word, at, n)
	} else {
		next, ok = r.meter.admit(word, at, n)
	}

	if ok && (v == nil || !v.peek) {
		if !slot.CompareAndSwap(word, next) {
			backOff(0)
			return c.checkSlowly(fp, n, v)
		}
	} else if next = word; !ok && r.mayBeAhead(word, at) || v != nil && slot.Load() != word {
		// A bare refusal needs no second look: it would have been one earlier too.
		return c.checkSlowly(fp, n, v)
	}
	if v == nil {
		c.tally.count(ok)
	} else {
		v.frame, v.before, v.after, v.at = f, word, next, at
	}
	return ok
}

func (c *core) checkSlowly(fp fingerprint, n int64, v *visit) bool {
	if v != nil {
		return false
	}
	allowed := c.allowSlowly(fp, n)
	c.tally.count(allowed)
	return allowed
}

func (c *core) allowSlowly(fp fingerprint, n int64) bool {
	var a answer
	c.apply(fp, &request{verb: verbAllow, cost: n}, &a)
	return a.allowed
}

func (c *core) allow(fp fingerprint, n int64) bool { return c.check(fp, n, nil) }

// A verdict is a Decision small enough for the compiler to keep in registers.
// A refusal is a retryAfter above 0.
type verdict struct {
	remaining              int64
	retryAfter, resetAfter time.Duration
	rule                   *rule
}

// fill writes the Decision in place. Returning it would copy it, in wider moves
// than it was written with, which stalls the processor for a quarter of a Take.
func (v verdict) fill(d *Decision) {
	d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = v.retryAfter == 0, v.remaining, v.retryAfter, v.resetAfter
	d.Limit = v.rule.limit
}

// judge is Take or Peek.
func (c *core) judge(fp fingerprint, n int64, peek bool) (result verdict) {
	v := visit{peek: peek}
	allowed := c.check(fp, n, &v)
	if v.frame == nil {
		q := request{verb: verbTake, cost: n}
		if peek {
			q.verb = verbPeek
		}
		var a answer
		c.apply(fp, &q, &a)
		result = a.verdict
	} else {
		result.rule = v.frame.rule
		result.remaining, result.resetAfter = result.rule.meter.status(v.after, v.at)
		if !allowed {
			result.retryAfter = max(result.rule.meter.wait(v.before, v.at, 0, n), 1)
		}
	}
	if !peek {
		c.tally.count(result.retryAfter == 0)
	}
	return result
}
