package httplimit

import (
	"context"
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
	ask     func(r *http.Request, cost int64, how action) (answer, error)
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
	holder, canHold := limiter.(atomicbucket.Holder[K])
	return Rule{canHold: canHold, ask: func(r *http.Request, cost int64, how action) (answer, error) {
		return ask(r.Context(), limiter, holder, key(r), cost, how)
	}}
}

// RuleFunc charges each request to the limiter and the key that choose returns,
// such as the limiter of the customer's plan and the customer's ID. A nil
// limiter is an error: to exempt a plan, give it [atomicbucket.Unlimited].
func RuleFunc[K comparable](choose func(*http.Request) (atomicbucket.Holder[K], K)) Rule {
	if choose == nil {
		panic("httplimit: RuleFunc needs a function")
	}
	return Rule{canHold: true, ask: func(r *http.Request, cost int64, how action) (answer, error) {
		limiter, key := choose(r)
		if limiter == nil {
			return answer{}, errors.New("no limiter was chosen")
		}
		return ask(r.Context(), limiter, limiter, key, cost, how)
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

// answer is a limiter's reply, without the type of its key.
type answer struct {
	atomicbucket.Decision
	cancel func() // gives a held cost back, or is nil
	queue  queue  // where a request that a leaky bucket refused can wait, or nil
}

// ask puts a cost to limiter. holder is the same limiter, or nil if it is only a Taker.
func ask[K comparable](ctx context.Context, limiter atomicbucket.Taker[K], holder atomicbucket.Holder[K], key K, cost int64, how action) (a answer, err error) {
	switch {
	case how == peek && holder == nil:
		a.Allowed = true // it cannot be asked for free, so it has no say
	case how == peek:
		a.Decision, err = holder.PeekContext(ctx, key, cost)
	case how == hold && holder != nil:
		a.Decision, a.cancel, err = holder.HoldContext(ctx, key, cost)
	default:
		a.Decision, err = limiter.TakeContext(ctx, key, cost)
	}
	if err == nil && !a.Allowed && a.Limit.Algorithm() == atomicbucket.AlgorithmLeakyBucket && a.RetryAfter != atomicbucket.Never {
		a.queue = queueOf(limiter, key, cost)
	}
	return a, err
}
