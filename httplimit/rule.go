package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/atomicbucket/atomicbucket"
)

// A Rule charges requests to a limiter. Make one with [NewRule] or [RuleFunc].
// Its methods return a changed copy, so they chain:
//
//	httplimit.NewRule(limiter, httplimit.ByAddr).Named("search").Cost(pages)
type Rule struct {
	ask     func(r *http.Request, c *claim, how action) error // decides c.cost
	canHold bool

	name   string
	cost   func(*http.Request) int64
	skip   func(*http.Request) bool
	counts func(status int) bool

	quotedName string // set by New; valid both in JSON and in a structured field
	problem    []byte // set by New: the body of a refusal by this rule alone
}

// NewRule charges each request to limiter, under the key that key returns. An
// empty or zero key is limited like any other.
//
// Any [atomicbucket.Taker] will do for a middleware's last rule. Earlier rules,
// and those with [Rule.CountOnly], give charges back, which takes an
// [atomicbucket.Holder]. The local and the Redis limiter are both.
func NewRule[K comparable](limiter atomicbucket.Taker[K], key func(*http.Request) K) Rule {
	if limiter == nil || key == nil {
		panic("httplimit: NewRule needs a limiter and a key function")
	}
	b := &budgets[K]{taker: limiter, waiting: newWaitingCosts[K]()}
	b.holder, _ = limiter.(atomicbucket.Holder[K])
	b.local, _ = limiter.(*atomicbucket.Limiter[K])
	return Rule{canHold: b.holder != nil, ask: func(r *http.Request, c *claim, how action) error {
		return b.ask(r, key(r), c, how)
	}}
}

// RuleFunc charges each request to the limiter and the key that choose returns,
// such as the limiter of the customer's plan and the customer's ID. A nil
// limiter is an error: to exempt a plan, give it [atomicbucket.Unlimited].
func RuleFunc[K comparable](choose func(*http.Request) (atomicbucket.Holder[K], K)) Rule {
	if choose == nil {
		panic("httplimit: RuleFunc needs a function")
	}
	waiting := newWaitingCosts[K]()
	return Rule{canHold: true, ask: func(r *http.Request, c *claim, how action) error {
		limiter, key := choose(r)
		local, isLocal := limiter.(*atomicbucket.Limiter[K])
		if limiter == nil || isLocal && local == nil {
			return errors.New("no limiter was chosen")
		}
		b := budgets[K]{taker: limiter, holder: limiter, local: local, waiting: waiting}
		return b.ask(r, key, c, how)
	}}
}

// Named sets the name by which clients and logs know the rule. Without one it
// is "default", or "rule-1", "rule-2" and so on among several. Named panics
// unless name is printable ASCII, which is all that a header can carry.
func (rule Rule) Named(name string) Rule {
	if name == "" || strings.ContainsFunc(name, func(c rune) bool { return c < ' ' || c > '~' }) {
		panic(fmt.Sprintf("httplimit: rule name %q is empty or not printable ASCII", name))
	}
	rule.name = name
	return rule
}

// Cost sets what a request costs, in place of 1. A cost of 0 is always granted.
// One that is negative or above the limit's burst is always refused.
func (rule Rule) Cost(cost func(*http.Request) int64) Rule {
	rule.cost = cost
	return rule
}

// Skip exempts from this rule the requests for which skip is true. To exempt
// them from all rules, use [WithSkip].
func (rule Rule) Skip(skip func(*http.Request) bool) Rule {
	rule.skip = skip
	return rule
}

// CountOnly counts a request only if counts is true of its response's status,
// such as a failed login's 401. Every request is charged first and gets the
// charge back later, so that concurrent guesses cannot pass the limit.
//
// The charge stays when the status cannot be known: if the handler panics, or
// if it writes nothing and a framework outside may yet answer for it.
func (rule Rule) CountOnly(counts func(status int) bool) Rule {
	rule.counts = counts
	return rule
}

func (rule Rule) apply(m *middleware) {
	m.rules = append(m.rules, rule)
}

// action is what a rule is asked to do with a request's cost.
type action uint8

const (
	take action = iota // spend it for good
	hold               // spend it so that it can be given back
	peek               // only say whether it fits
)

// budgets is a rule's limiter, in each role that it can play.
type budgets[K comparable] struct {
	taker   atomicbucket.Taker[K]
	holder  atomicbucket.Holder[K]   // or nil
	local   *atomicbucket.Limiter[K] // or nil
	waiting waitingCosts[K]
}

// ask puts c's cost to the limiter, and records the answer in c.
func (b *budgets[K]) ask(r *http.Request, key K, c *claim, how action) (err error) {
	switch {
	case how == peek && b.holder == nil:
		c.Decision = atomicbucket.Decision{Allowed: true} // it cannot be asked for free, so it has no say
	case how == peek:
		c.Decision, err = b.holder.PeekContext(r.Context(), key, c.cost)
	case b.local != nil && b.local.Limit().Algorithm() == atomicbucket.AlgorithmLeakyBucket && b.mustQueue(key, c):
	case how == hold && b.holder != nil:
		c.Decision, c.cancel, err = b.holder.HoldContext(r.Context(), key, c.cost)
	case b.local != nil:
		c.Decision = b.local.Take(key, c.cost)
	default:
		c.Decision, err = b.taker.TakeContext(r.Context(), key, c.cost)
	}
	if err == nil && c.Limit.Algorithm() == atomicbucket.AlgorithmLeakyBucket {
		b.shape(key, c)
	}
	return err
}
