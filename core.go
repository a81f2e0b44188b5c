package atomicbucket

import (
	"cmp"
	"fmt"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/mostrefused"
)

// core is a limiter that knows keys only by fingerprint: all that Limiter and
// Bucket have in common.
type core struct {
	*family
	plan planID
}

// A family is what a limiter shares with its plans.
type family struct {
	// watchesRefusals says that a refusal is more than an answer: it is counted,
	// sampled or followed by a lockout.
	watchesRefusals bool
	tally           *tally // nil unless decisions are counted
	table
	refusals *mostrefused.Counter // nil unless they are sampled
	lockout  time.Duration
	lines    lines
	stripes  *striping // nil unless a Bucket has them

	snapshots bool
	scheme    keyScheme

	// changing is held to change a plan's limit, and guards what follows.
	changing      atomics.Mutex
	algorithm     Algorithm // 0 until the first limit that is not a gate
	restoredPlans []planID  // the plans that Restore made, and Plan has not returned
}

func newCore(limit Limit, keyed bool, opts []Option) (core, settings, error) {
	s, err := newSettings(keyed, opts)
	if err = cmp.Or(limit.Validate(), err); err != nil {
		return core{}, s, err
	}
	c := core{family: &family{
		watchesRefusals: s.countDecisions || s.lockout > 0 || s.topRefused > 0,
		lockout:         s.lockout,
		snapshots:       s.snapshots || !keyed,
	}}
	c.clock.Start(s.clock)
	c.maxKeys, c.keyed = int64(s.maxKeys), keyed
	if s.countDecisions {
		c.tally = new(tally)
	}
	if s.stripes {
		c.stripes = new(striping)
	}
	c.bind(limit)
	c.start(c.frameFor(limit, Limit{}))
	c.stripes.open(c.frame())
	return c, s, nil
}

const zeroLimiter = "atomicbucket: a zero Limiter or Bucket has no limit: make one with New or NewBucket"

// must returns c, or panics if it is of a zero Limiter or Bucket.
func (c *core) must() *core {
	if c.family == nil {
		panic(zeroLimiter)
	}
	return c
}

// frame returns the plan's latest frame.
func (c *core) frame() *frame { return (*c.frames.Load())[c.plan] }

// isPlain reports whether no key's limit can be a leaky bucket or in flight.
// Behind a gate, a key's own limit may be either.
func (c *core) isPlain() bool {
	limit := &c.frame().limit // a copy would cost a tenth of the check
	a := limit.algorithm
	return limit.count != 0 && a != AlgorithmUnlimited && a != AlgorithmLeakyBucket && a != AlgorithmInFlight
}

// note counts the final answer to a request that could wait for maxWait, and acts on
// a refusal. After a lockout, the verdict is that of the paused key.
func (c *core) note(fp fingerprint, n int64, maxWait time.Duration, v verdict) verdict {
	c.tally.count(v.allowed())
	if v.allowed() || !c.watchesRefusals {
		return v
	}
	if c.refusals != nil && c.refusals.Sampled() {
		c.refusals.Count(fp, c.now())
	}
	if c.lockout == 0 || v.retryAfter == Never || c.isPaused(fp) {
		return v
	}
	var a answer
	c.apply(fp, &request{verb: verbLockOut, cost: n, maxWait: c.lockout, queued: c.lines.queued(fp)}, &a)
	if a.paused {
		if a.frame.bucket != nil {
			a.retryAfter -= maxWait // a bucket can be booked that far ahead
		}
		v.remaining, v.retryAfter, v.resetAfter = 0, max(v.retryAfter, a.retryAfter), max(v.resetAfter, a.resetAfter)
		c.stripes.void()
		if c.lines.of(fp) != nil {
			go c.serveLine(fp) // which locks, and a check must not
		}
	}
	return v
}

// update carries out a request that asks for no decision, and tells the key's waiters.
func (c *core) update(fp fingerprint, q *request) (a answer) {
	c.apply(fp, q, &a)
	c.serveLine(fp)
	return a
}

func (c *core) refund(fp fingerprint, n int64) {
	if n > 0 {
		c.update(fp, &request{verb: verbRefund, cost: n})
	}
}

func (c *core) reset(fp fingerprint) {
	c.stripes.void()
	c.update(fp, &request{verb: verbReset})
}

func (c *core) pause(fp fingerprint, d time.Duration) error {
	if d > 0 {
		if !c.update(fp, &request{verb: verbPause, maxWait: d}).allowed() {
			return fmt.Errorf("atomicbucket: cannot pause another key: the limiter holds twice its cap of %d", c.maxKeys)
		}
		c.stripes.void()
	}
	return nil
}

func (c *core) usage(fp fingerprint) int64 {
	var a answer
	c.apply(fp, &request{verb: verbUsage}, &a)
	return a.usage
}
