package httplimit

import (
	"iter"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// advice is what a response says about the requests that may follow it.
type advice struct {
	given     bool
	remaining int64
	reset     time.Duration

	stop       bool // send nothing until reset
	retryAfter bool // reset is from Retry-After, so the same request may succeed then
}

const (
	// unstatedReset stands in where a response gives no time.
	unstatedReset = time.Second

	// largestNumber caps what is read, so that sums of it cannot overflow.
	largestNumber = 1e15

	// A reset this large is a date, not a wait of over 15 years. The clock of
	// testing/synctest starts at 9.5e8.
	firstUnixSeconds = 5e8
	firstUnixMillis  = 5e11
)

// readAdvice returns the tightest advice in a response that arrived at now.
// Whatever does not parse is ignored.
func readAdvice(resp *http.Response, now time.Time) advice {
	h := resp.Header
	if resp.StatusCode >= http.StatusBadRequest {
		if wait, ok := parseRetryAfter(h, now); ok {
			return advice{given: true, reset: wait, stop: true, retryAfter: true}
		}
	}
	var least advice
	if age, _ := parseNumber(h.Get("Age")); age == 0 { // a cached response tells of the past
		for remaining, reset := range quotasIn(h) {
			n, ok := parseNumber(remaining)
			if !ok {
				continue
			}
			a := advice{given: true, remaining: int64(n), reset: parseReset(reset, h, now)}
			// Families that describe one limit differ by under a second, and then the first is the finer.
			if !least.given || a.remaining < least.remaining || a.remaining == least.remaining && a.reset >= least.reset+time.Second {
				least = a
			}
		}
	}
	if resp.StatusCode == http.StatusTooManyRequests && least.remaining == 0 {
		return advice{given: true, reset: max(least.reset, unstatedReset), stop: true}
	}
	return least
}

// quotasIn yields the text of what remains, and of its reset, for each limit that h describes.
func quotasIn(h http.Header) iter.Seq2[string, string] {
	return func(yield func(remaining, reset string) bool) {
		for _, line := range h[fieldRateLimit] {
			for item := range splitUnquoted(line, ',') {
				if !yield(parameter(item, "r="), parameter(item, "t=")) {
					return
				}
			}
		}
		_ = yield(h.Get(fieldRemaining), h.Get(fieldReset)) && yield(h.Get(fieldXRemaining), h.Get(fieldXReset))
	}
}

// parameter returns the value in a structured item that follows prefix. The last one counts (RFC 9651).
func parameter(item, prefix string) (value string) {
	for part := range splitUnquoted(item, ';') {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(part), prefix); ok {
			value = rest
		}
	}
	return value
}

// splitUnquoted splits text at each separator that is not within a quoted string.
func splitUnquoted(text string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, quoted := 0, false
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\\' && quoted:
				i++
			case c == '"':
				quoted = !quoted
			case c == separator && !quoted:
				if !yield(text[start:i]) {
					return
				}
				start = i + 1
			}
		}
		yield(text[start:])
	}
}

// parseNumber reads digits, with the fraction that some servers add. Of values
// that a proxy has joined with commas, it reads the first.
func parseNumber(text string) (float64, bool) {
	text, _, _ = strings.Cut(text, ",")
	text = strings.TrimSpace(text)
	if strings.Trim(text, "0123456789.") != "" || strings.Count(text, ".") > 1 || strings.Trim(text, ".") == "" {
		return 0, false
	}
	n, _ := strconv.ParseFloat(text, 64) // at worst it is out of range, and then +Inf
	return min(n, largestNumber), true
}

// parseReset reads seconds from now, or a Unix time in seconds or milliseconds.
func parseReset(text string, h http.Header, now time.Time) time.Duration {
	n, ok := parseNumber(text)
	switch {
	case !ok:
		return unstatedReset
	case n >= firstUnixMillis:
		return untilServerTime(time.UnixMilli(int64(n)), h, now)
	case n >= firstUnixSeconds:
		return untilServerTime(time.UnixMilli(int64(n*1000)), h, now)
	}
	return waitOfSeconds(n)
}

func parseRetryAfter(h http.Header, now time.Time) (time.Duration, bool) {
	text := strings.TrimSpace(h.Get(fieldRetryAfter))
	if n, ok := parseNumber(text); ok {
		return waitOfSeconds(n), true
	}
	date, err := http.ParseTime(text)
	return untilServerTime(date, h, now), err == nil
}

func waitOfSeconds(n float64) time.Duration {
	return time.Duration(min(n, firstUnixSeconds) * float64(time.Second))
}

// untilServerTime returns the wait until the server's clock reads t. Date has
// whole seconds only, so our own clock is used as long as it agrees with that.
func untilServerTime(t time.Time, h http.Header, now time.Time) time.Duration {
	if date, err := http.ParseTime(h.Get("Date")); err == nil && date.Unix() != now.Unix() {
		now = date
	}
	return min(max(t.Sub(now), 0), firstUnixSeconds*time.Second)
}
