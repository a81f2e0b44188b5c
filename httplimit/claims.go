package httplimit

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// claim is one rule's part in one request.
type claim struct {
	atomicbucket.Decision
	rule   *Rule
	cost   int64
	cancel func() // gives a held cost back, or is nil
	queue  queue  // where a request that a leaky bucket refused can wait, or nil
}

// outcome is what the rules together make of a request.
type outcome uint8

const (
	granted outcome = iota
	queued          // granted, once it has waited at each claim's queue
	refused
)

// decide charges r to every rule or to none. It appends to claims, which must
// be empty, those of the rules that refused, or else of all rules that apply.
//
// Each rule's charge is held until the next has agreed. After a refusal the
// rest are only asked, as one of them may have a longer wait to report.
func (m *middleware) decide(r *http.Request, claims []claim) ([]claim, outcome, error) {
	result := granted
	for i := range m.rules {
		rule := &m.rules[i]
		if rule.skip != nil && rule.skip(r) {
			continue
		}
		claims = slices.Grow(claims, 1)[:len(claims)+1]
		c := &claims[len(claims)-1]
		c.rule, c.cost, c.cancel, c.queue = rule, 1, nil, nil
		if rule.cost != nil {
			c.cost = rule.cost(r)
		}
		how := take
		if result == refused {
			how = peek
		} else if result == queued || rule.counts != nil || i < len(m.rules)-1 {
			how = hold
		}
		if err := rule.ask(r, c, how); err != nil {
			claims = claims[:len(claims)-1]
			if result == refused {
				continue
			}
			giveBack(claims)
			return nil, refused, fmt.Errorf("httplimit: rule %s: %w", rule.quotedName, err)
		}
		if c.queue != nil {
			result = max(result, queued)
		} else if !c.Allowed {
			result = refused
		}
	}
	if result == refused {
		claims = refusals(claims)
	}
	return claims, result, nil
}

// refusals gives every held charge back, and keeps the claims that refuse.
func refusals(claims []claim) []claim {
	if len(claims) == 1 {
		return claims
	}
	giveBack(claims)
	return slices.DeleteFunc(claims, func(c claim) bool { return c.Allowed || c.queue != nil })
}

func giveBack(claims []claim) {
	for i := range claims {
		if cancel := claims[i].cancel; cancel != nil {
			cancel()
		}
	}
}

// limited reports whether there is a limit for headers to describe.
func (c *claim) limited() bool {
	return c.Limit.Algorithm() != atomicbucket.AlgorithmUnlimited
}

// reset is the wait to advertise. On a refusal it is that of Retry-After,
// which must not be the earlier of the two.
func (c *claim) reset() time.Duration {
	if c.Allowed || c.RetryAfter == atomicbucket.Never {
		return c.ResetAfter
	}
	return c.RetryAfter
}

// tightest returns the claim that holds the client back most. Of refusals that
// is the longest wait. Of grants it is the one with room for the fewest such
// requests, and then the one that recovers last.
func tightest(claims []claim) *claim {
	most := &claims[0]
	for i := 1; i < len(claims); i++ {
		if c := &claims[i]; c.tighterThan(most) {
			most = c
		}
	}
	return most
}

func (c *claim) tighterThan(other *claim) bool {
	if !c.Allowed {
		return c.RetryAfter > other.RetryAfter
	}
	if room, otherRoom := c.Remaining/max(c.cost, 1), other.Remaining/max(other.cost, 1); room != otherRoom {
		return room < otherRoom
	}
	return c.ResetAfter > other.ResetAfter
}
