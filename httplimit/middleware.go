package httplimit

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/atomicbucket/atomicbucket/internal/clock"
)

type middleware struct {
	rules       []Rule
	countsOnly  bool // some rule has CountOnly
	headers     Headers
	clock       wallClock
	dryRun      bool
	skip        func(*http.Request) bool
	onRefusal   func(*http.Request, Refusal)
	refuse      func(http.ResponseWriter, *http.Request, Refusal) // nil for the problem body
	handleError func(http.ResponseWriter, *http.Request, error)
}

// New returns middleware that serves a request only if every rule grants it.
// More rules and any options follow the first rule. A refused request is
// charged to none of them, and the headers describe the tightest.
//
// A refusal is 429 with Retry-After, Cache-Control: no-store and an
// application/problem+json body. Under a leaky bucket a request waits its turn
// instead, and is refused only if the queue is full or its context would end
// first.
//
// Like [http.ServeMux.Handle], New panics on a mistake in the program: a zero
// Rule, two rules of one name, or a limiter that cannot give back a charge
// where it may have to.
func New(rule Rule, more ...Option) func(http.Handler) http.Handler {
	m := &middleware{rules: []Rule{rule}, headers: XRateLimit | RateLimitDraft6, handleError: unavailable}
	m.clock.monotonic = clock.New(nil)
	for _, option := range more {
		option.apply(m)
	}
	for i := range m.rules {
		m.prepareRule(i)
	}
	return func(next http.Handler) http.Handler { return &limitedHandler{m, next} }
}

func (m *middleware) prepareRule(i int) {
	rule := &m.rules[i]
	if rule.name == "" && len(m.rules) == 1 {
		rule.name = "default"
	} else if rule.name == "" {
		rule.name = "rule-" + strconv.Itoa(i+1)
	}
	switch {
	case rule.ask == nil:
		panic(fmt.Sprintf("httplimit: rule %q was not made by NewRule or RuleFunc", rule.name))
	case slices.ContainsFunc(m.rules[:i], func(earlier Rule) bool { return earlier.name == rule.name }):
		panic(fmt.Sprintf("httplimit: two rules are named %q", rule.name))
	case !rule.canHold && (rule.counts != nil || i < len(m.rules)-1):
		panic(fmt.Sprintf("httplimit: the limiter of rule %q is not an atomicbucket.Holder, so the rule must come last and cannot use CountOnly", rule.name))
	}
	rule.quotedName = strconv.Quote(rule.name)
	rule.problem = quotaProblem(rule.quotedName)
	m.countsOnly = m.countsOnly || rule.counts != nil
}

type limitedHandler struct {
	*middleware
	next http.Handler
}

func (m *limitedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if m.skip != nil && m.skip(r) {
		m.next.ServeHTTP(w, r)
		return
	}
	s := newScratch()
	claims, result, err := m.decide(r, s.claims[:0])
	if result == queued {
		if !m.dryRun {
			r = readAhead(r)
		}
		claims, result, err = m.wait(r.Context(), claims)
	}
	if result == refused && err == nil && m.onRefusal != nil {
		m.onRefusal(r, m.refusalOf(claims))
	}

	switch {
	case err != nil && m.dryRun:
		s.release()
		logUndecided(r, err)
		m.next.ServeHTTP(w, r)
	case err != nil:
		s.release()
		m.handleError(w, r, err)
	case result == refused && !m.dryRun:
		m.serveRefused(w, r, claims, s)
		s.release()
	case result == granted && m.countsOnly:
		claims = slices.Clone(claims) // a framework may write the status after this returns
		s.release()
		m.serveCounted(w, r, m.next, claims)
	default:
		m.describe(w.Header(), claims, s)
		s.release()
		m.next.ServeHTTP(w, r)
	}
}
