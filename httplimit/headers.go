package httplimit

import (
	"math/bits"
	"net/http"
	"strconv"
	"time"
	"unsafe"

	"github.com/atomicbucket/atomicbucket"
)

// Headers is a set of header families, joined with |.
//
// In all of them, what remains is the largest cost that would be granted now.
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

// write describes claims in h.
func (families Headers) write(h http.Header, claims []claim) {
	if families == 0 || len(claims) == 0 {
		return
	}
	families.describe(h, claims, new(fieldBuffer))
}

// writeRefusal is write with the fields that a 429 adds. contentType may be empty.
func (families Headers) writeRefusal(h http.Header, claims []claim, contentType string) {
	b := new(fieldBuffer)
	families.describe(h, claims, b)
	if wait := tightest(claims).RetryAfter; wait != atomicbucket.Never {
		b.set(h, fieldRetryAfter, b.number(max(ceilSeconds(wait), 1)))
	}
	b.set(h, fieldCacheControl, "no-store")
	if contentType != "" {
		b.set(h, fieldContentType, contentType)
	}
}

func (families Headers) describe(h http.Header, claims []claim, b *fieldBuffer) {
	c := tightest(claims)
	if !c.limited() {
		return
	}
	if families&RateLimitDraft10 != 0 {
		appendStructured(h, claims, b)
	}
	if families&(XRateLimit|RateLimitDraft6) == 0 || c.Allowed && outerIsTighter(h, c) {
		return
	}
	limit, remaining := b.number(c.Limit.Burst()), b.number(c.Remaining)
	if families&XRateLimit != 0 {
		b.set(h, fieldXLimit, limit)
		b.set(h, fieldXRemaining, remaining)
		b.set(h, fieldXReset, b.number(unixReset(c)))
	}
	if families&RateLimitDraft6 != 0 {
		b.set(h, fieldLimit, limit)
		b.set(h, fieldRemaining, remaining)
		b.set(h, fieldReset, b.number(ceilSeconds(c.reset())))
	}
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

func unixReset(c *claim) int64 {
	now, wait := time.Now(), c.reset()
	fraction := time.Duration(now.Nanosecond()) + wait%time.Second
	if c.Limit.Algorithm() == atomicbucket.AlgorithmFixedWindow {
		fraction = max(fraction-windowSlack, 0)
	}
	return now.Unix() + int64(wait/time.Second) + ceilSeconds(fraction)
}

func ceilSeconds(d time.Duration) int64 {
	seconds := int64(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return seconds
}

// appendStructured adds each claim to the two lists of draft 10.
func appendStructured(h http.Header, claims []claim, b *fieldBuffer) {
	policies, states := make([]byte, 0, 128), make([]byte, 0, 128)
	for i := range claims {
		if c := &claims[i]; c.limited() {
			quota, window := quotaPerWindow(c.Limit)
			policies = appendItem(policies, c.rule.quotedName, ";q=", quota, ";w=", window)
			states = appendItem(states, c.rule.quotedName, ";r=", c.Remaining, ";t=", ceilSeconds(c.reset()))
		}
	}
	both := string(append(policies, states...))
	b.add(h, fieldPolicy, both[:len(policies)])
	b.add(h, fieldRateLimit, both[len(policies):])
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

// fieldBuffer holds one response's header values and their digits in a single
// allocation, where Header.Set and strconv would make two for each. Nothing in
// it is shared between responses, so a handler may change any value.
type fieldBuffer struct {
	values    [len(limitFields) + 3]string // and the three that a refusal adds
	digits    [38]byte                     // enough for usual limits; more spill to the heap
	nextValue uint8
	nextDigit uint8
}

func (b *fieldBuffer) set(h http.Header, name, value string) {
	i := b.nextValue
	b.nextValue++
	b.values[i] = value
	h[name] = b.values[i : i+1 : i+1] // capped, so that Header.Add cannot reach the next
}

func (b *fieldBuffer) add(h http.Header, name, value string) {
	if earlier := h[name]; len(earlier) > 0 {
		h[name] = append(earlier, value)
	} else {
		b.set(h, name, value)
	}
}

func (b *fieldBuffer) number(n int64) string {
	if n < 100 {
		return strconv.FormatInt(n, 10) // these it does not allocate
	}
	text := strconv.AppendInt(b.digits[b.nextDigit:b.nextDigit], n, 10)
	b.nextDigit = uint8(min(int(b.nextDigit)+len(text), len(b.digits)))
	return unsafe.String(&text[0], len(text)) // sound, as no digit is written twice
}
