package atomicbucket

// A Claim is a cost to one budget, made by [Limiter.Claim] or [Bucket.Claim].
type Claim struct {
	core *core
	fp   fingerprint
	cost int64
}

// TakeAll grants every claim or none, across limiters of any algorithms and
// key types. It returns the index and the decision of the tightest claim: on a
// refusal the one with the longest wait, and on a grant the one with the least
// remaining. With no claims it grants, with an index of -1.
//
// It never grants more than any limit, but it is not one atomic step. It takes
// the claims in turn and cancels them if a later one is refused, so in a race
// another caller can be refused for budget that was held only for a moment.
func TakeAll(claims ...Claim) (d Decision, index int) {
	if len(claims) == 0 {
		return Decision{Allowed: true, Remaining: Unlimited().burst, Limit: Unlimited()}, -1
	}
	// Looking first leaves something to cancel only in a race. The first claim
	// needs no look, since nothing is taken before it.
	for i := 1; i < len(claims); i++ {
		if d := claims[i].peek(); !d.Allowed {
			return longestRefusal(claims, d, i)
		}
	}
	d, index = takeFrom(claims, 0)
	if !d.Allowed {
		return longestRefusal(claims, d, index)
	}
	for _, claim := range claims {
		claim.core.tally.count(true)
	}
	return d, index
}

func (c Claim) peek() (d Decision) {
	c.core.judge(c.fp, c.cost, true).fill(&d)
	return d
}

// takeFrom takes claims[i:], holding each ticket on the stack until the rest are granted.
func takeFrom(claims []Claim, i int) (Decision, int) {
	var r Reservation
	claim := claims[i]
	claim.core.reserveUncounted(&r, claim.fp, verbTake, claim.cost, 0)
	if !r.Allowed || i == len(claims)-1 {
		return r.Decision, i
	}
	rest, index := takeFrom(claims, i+1)
	if !rest.Allowed {
		r.Cancel()
	} else if r.Remaining <= rest.Remaining {
		return r.Decision, i
	}
	return rest, index
}

// longestRefusal looks for a claim that must wait longer than the one refused.
func longestRefusal(claims []Claim, d Decision, index int) (Decision, int) {
	refused := index
	for i, claim := range claims {
		if i == refused {
			continue
		}
		if other := claim.peek(); other.RetryAfter > d.RetryAfter || other.RetryAfter == d.RetryAfter && i < index {
			d, index = other, i
		}
	}
	claims[index].core.tally.count(false)
	return d, index
}
