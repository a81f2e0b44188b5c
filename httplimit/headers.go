package httplimit

import (
	"math/bits"
	"net/http"
	"strconv"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// Headers is a set of header families, joined with |.
//
// In all of them, what remains is the largest cost that would be granted now,
// or under a leaky bucket the room in its queue.
// The reset is when the budget is whole again or, on a refusal, when the
// request would be granted. Times are rounded up to whole seconds.
type Headers uint8

const (
	// XRateLimit is X-RateLimit-Limit, -Remaining and -Reset. The limit is the
	// burst, and the reset is a Unix time.
	XRateLimit Headers = 1 << iota

	// RateLimitDraft6 is RateLimit-Limit, -Remaining and -Reset, from
	// draft-ietf-httpapi-ratelimit-headers-06. The limit is the burst, and the
	// reset is in seconds from now.
	RateLimitDraft6

	// RateLimitDraft10 is the structured fields RateLimit-Policy and RateLimit,
	// from draft 10 of the same. They list each rule by name, with its rate.
	RateLimitDraft10
)

// Field names, spelt as http.Header stores them.
const (
	fieldXLimit       = "X-Ratelimit-Limit"
	fieldXRemaining   = "X-Ratelimit-Remaining"
	fieldXReset       = "X-Ratelimit-Reset"
	fieldLimit        = "Ratelimit-Limit"
	fieldRemaining    = "Ratelimit-Remaining"
	fieldReset        = "Ratelimit-Reset"
	fieldPolicy       = "Ratelimit-Policy"
	fieldRateLimit    = "Ratelimit"
	fieldRetryAfter   = "Retry-After"
	fieldCacheControl = "Cache-Control"
	fieldContentType  = "Content-Type"
)

var limitFields = [...]string{
	fieldXLimit, fieldXRemaining, fieldXReset,
	fieldLimit, fieldRemaining, fieldReset,
	fieldPolicy, fieldRateLimit,
}

// describe sets the fields that describe claims.
func (m *middleware) describe(h http.Header, claims []claim, s *scratch) {
	if m.headers == 0 || len(claims) == 0 {
		return
	}
	c := tightest(claims)
	if !c.limited() {
		return
	}
	if m.headers&RateLimitDraft10 != 0 {
		appendStructured(h, claims, s)
	}
	if m.headers&(XRateLimit|RateLimitDraft6) == 0 || c.Allowed && len(h) > 0 && outerIsTighter(h, c) {
		return
	}
	limit, remaining := s.repeated(&s.limit, c.Limit.Burst()), s.number(c.Remaining)
	if m.headers&XRateLimit != 0 {
		s.set(h, fieldXLimit, limit)
		s.set(h, fieldXRemaining, remaining)
		s.set(h, fieldXReset, s.repeated(&s.reset, unixReset(c, m.clock.unixNano())))
	}
	if m.headers&RateLimitDraft6 != 0 {
		s.set(h, fieldLimit, limit)
		s.set(h, fieldRemaining, remaining)
		s.set(h, fieldReset, s.number(ceilSeconds(c.reset())))
	}
}

// describeRefusal is describe with the fields that a 429 adds.
func (m *middleware) describeRefusal(h http.Header, claims []claim, s *scratch) {
	m.describe(h, claims, s)
	if wait := tightest(claims).RetryAfter; wait != atomicbucket.Never {
		s.set(h, fieldRetryAfter, s.number(max(ceilSeconds(wait), 1)))
	}
	s.set(h, fieldCacheControl, "no-store")
}

// outerIsTighter reports whether middleware further out has already described
// a limit with less left than c's.
func outerIsTighter(h http.Header, c *claim) bool {
	for _, name := range [...]string{fieldXRemaining, fieldRemaining} {
		if values := h[name]; len(values) > 0 {
			remaining, err := strconv.ParseInt(values[0], 10, 64)
			return err == nil && remaining < c.Remaining
		}
	}
	return false
}

// windowSlack covers the time from a fixed window's decision to our reading of
// the clock, which would round a reset on the minute up to a second past it.
const windowSlack = 10 * time.Millisecond

func unixReset(c *claim, unixNano int64) int64 {
	if c.Limit.Algorithm() == atomicbucket.AlgorithmFixedWindow {
		unixNano -= int64(windowSlack)
	}
	// Unsigned, as the sum of two int64s may not fit one.
	const second = uint64(time.Second)
	return int64((uint64(max(unixNano, 0)) + uint64(max(c.reset(), 0)) + second - 1) / second)
}

func ceilSeconds(d time.Duration) int64 {
	seconds := int64(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return seconds
}

// appendStructured adds each claim to the two lists of draft 10.
func appendStructured(h http.Header, claims []claim, s *scratch) {
	policies, states := make([]byte, 0, 128), make([]byte, 0, 128)
	for i := range claims {
		if c := &claims[i]; c.limited() {
			quota, window := quotaPerWindow(c.Limit)
			policies = appendItem(policies, c.rule.quotedName, ";q=", quota, ";w=", window)
			states = appendItem(states, c.rule.quotedName, ";r=", c.Remaining, ";t=", ceilSeconds(c.reset()))
		}
	}
	both := string(append(policies, states...))
	s.add(h, fieldPolicy, both[:len(policies)])
	s.add(h, fieldRateLimit, both[len(policies):])
}

// appendItem adds an item with two parameters to an RFC 9651 list. Its integers
// may have 15 digits, and no limit's have more than 13.
func appendItem(list []byte, quotedName, key1 string, value1 int64, key2 string, value2 int64) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	list = append(list, quotedName...)
	list = strconv.AppendInt(append(list, key1...), value1, 10)
	return strconv.AppendInt(append(list, key2...), value2, 10)
}

// quotaPerWindow states limit's rate over a whole number of seconds, rounding
// the quota down.
func quotaPerWindow(limit atomicbucket.Limit) (quota, seconds int64) {
	count, per := limit.Rate()
	if per <= 0 { // a Taker that does not say what its limit is
		return 0, 1
	}
	seconds = ceilSeconds(per)
	hi, lo := bits.Mul64(uint64(count), uint64(seconds)*uint64(time.Second))
	scaled, _ := bits.Div64(hi, lo, uint64(per)) // fits: no limit exceeds 10^10 a second
	return int64(scaled), seconds
}
