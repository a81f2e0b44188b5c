package atomicbucket

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxLimitText is several times the longest limit that String prints.
const maxLimitText = 256

// A periodUnit is a unit of time and its spellings. String prints the first
// alone ("100/min") and the second after a number ("5/15m").
type periodUnit struct {
	length time.Duration
	names  string
}

var periodUnits = [...]periodUnit{
	{7 * day, "week w wk weeks"},
	{day, "day d days"},
	{time.Hour, "h h hr hrs hour hours"},
	{time.Minute, "min m mins minute minutes"},
	{time.Second, "s s sec secs second seconds"},
	{time.Millisecond, "ms ms msec millisecond milliseconds"},
	{time.Microsecond, "us us µs μs microsecond microseconds"},
	{time.Nanosecond, "ns ns nanosecond nanoseconds"},
}

// limitWords matches a number, a word, or any other single character.
var limitWords = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`-?[\d.][\d_.,]*|\pL+(?:[-_]\pL+)*|[^\s\p{Z}\x{FEFF}]`)
})

// ParseLimit reads a limit in the form
//
//	[algorithm] COUNT/PER [burst N | capacity N]
//
// such as "100/min burst 20", "leaky-bucket 10/s capacity 50", "fixed-window
// 1000/day", "sliding-log 5/15m", "sliding-counter 100/h" or "unlimited". The
// default is a token bucket whose burst is its count.
//
// Letter case and spacing are free, and "100 per minute", "10r/s", "1_000/hour"
// and "5/1h30m" are understood. A bucket's count may be a decimal: "0.5/s" is
// "1/2s", and its default burst is the count rounded up. Text over 256 bytes is
// refused. The limit returned is valid.
func ParseLimit(text string) (Limit, error) {
	if len(text) > maxLimitText {
		return Limit{}, fmt.Errorf(`atomicbucket: limit %.32q... is over %d bytes; write it like "100/min burst 20"`, text, maxLimitText)
	}
	p := limitParser{words: limitWords().FindAllString(text, -1)}
	limit, err := p.limit()
	if err == nil {
		err = limit.check()
	}
	if err != nil {
		return Limit{}, fmt.Errorf("atomicbucket: limit %q: %w; write it like %q", text, err, exampleOf(limit.algorithm))
	}
	return limit, nil
}

func exampleOf(algorithm Algorithm) Limit {
	if algorithm.isBucket() {
		return Limit{algorithm, 100, time.Minute, 20}
	}
	if algorithm == AlgorithmUnlimited {
		return Unlimited()
	}
	return Limit{algorithm, 100, time.Minute, 100}
}

// A limitParser consumes the words of a limit from left to right.
type limitParser struct{ words []string }

// limit returns at least the algorithm, even with an error.
func (p *limitParser) limit() (Limit, error) {
	l := Limit{algorithm: p.algorithm()}
	if l.algorithm == AlgorithmUnlimited {
		return Unlimited(), p.end()
	}
	countText := p.peek()
	count, ok := p.number()
	if !ok {
		return l, p.expected("an algorithm (token-bucket, leaky-bucket, fixed-window, sliding-log or sliding-counter) or a count")
	}
	if whole, decimals, _ := strings.Cut(countText, "."); len(decimals) == 3 && len(whole) <= 3 && strings.Trim(whole, "0") != "" {
		return l, fmt.Errorf("count %q is a fraction to some and thousands to others, so drop the point or change the number of decimals", countText)
	}
	p.accept("r", "req", "reqs", "request", "requests")
	if !p.accept("/", "per") {
		return l, p.expected(`"/" or "per"`)
	}
	per, err := p.period()
	if err != nil {
		return l, err
	}
	if !count.IsInt() && !l.algorithm.isBucket() {
		return l, fmt.Errorf("count %q must be a whole number in a %v", countText, l.algorithm)
	}
	// A fraction of a request per period is a whole number per longer period.
	per.Mul(per, count.Denom())
	if !count.Num().IsInt64() || !per.IsInt64() {
		return l, fmt.Errorf("count %q or its period is out of range", countText)
	}
	l.count, l.per = count.Num().Int64(), time.Duration(per.Int64())
	l.burst = l.count
	if !count.IsInt() {
		l.burst = new(big.Int).Quo(count.Num(), count.Denom()).Int64() + 1
	}

	if name := algorithms[l.algorithm].burstName; name != "" && (p.accept(name) || p.accept(",") && p.accept(name)) {
		p.accept("=", ":")
		burstText := p.peek()
		burst, ok := p.number()
		if !ok {
			return l, p.expected("the " + name)
		}
		if !burst.IsInt() || !burst.Num().IsInt64() {
			return l, fmt.Errorf("%s %q must be a whole number up to 10^12", name, burstText)
		}
		l.burst = burst.Num().Int64()
	}
	return l, p.end()
}

// algorithm takes a name written with a hyphen, an underscore, a space or nothing.
func (p *limitParser) algorithm() Algorithm {
	squeeze := strings.NewReplacer("-", "", "_", "").Replace
	for n := 1; n <= min(2, len(p.words)); n++ {
		typed := squeeze(strings.Join(p.words[:n], ""))
		for a := AlgorithmTokenBucket; a.known(); a++ {
			if strings.EqualFold(typed, squeeze(a.String())) {
				p.words = p.words[n:]
				return a
			}
		}
	}
	return AlgorithmTokenBucket
}

// period takes a unit alone, or a sum of terms such as "1h 30m", in nanoseconds.
func (p *limitParser) period() (*big.Int, error) {
	if length, ok := p.unit(); ok {
		return length.Num(), nil
	}
	sum, terms := new(big.Rat), 0
	for n, ok := p.number(); ok; n, ok = p.number() {
		length, ok := p.unit()
		if !ok {
			return nil, p.expected("a unit of time (ms, s, min, h, day or week)")
		}
		sum.Add(sum, n.Mul(n, length))
		terms++
	}
	if terms == 0 {
		return nil, p.expected("a period (such as s, min, h, day or 15m)")
	}
	if !sum.IsInt() {
		return nil, errors.New("the period must be whole nanoseconds")
	}
	return sum.Num(), nil
}

func (p *limitParser) unit() (*big.Rat, bool) {
	for _, unit := range periodUnits {
		if p.accept(strings.Fields(unit.names)...) {
			return big.NewRat(int64(unit.length), 1), true
		}
	}
	return nil, false
}

// number takes a decimal. A comma is refused: 1,000 is a thousand to some and one to others.
func (p *limitParser) number() (*big.Rat, bool) {
	digits := strings.ReplaceAll(p.peek(), "_", "")
	if strings.Trim(digits, "0123456789.") != "" {
		return nil, false
	}
	n, ok := new(big.Rat).SetString(digits)
	if ok {
		p.words = p.words[1:]
	}
	return n, ok
}

func (p *limitParser) peek() string {
	if len(p.words) == 0 {
		return ""
	}
	return p.words[0]
}

func (p *limitParser) accept(spellings ...string) bool {
	found := slices.ContainsFunc(spellings, func(s string) bool { return strings.EqualFold(s, p.peek()) })
	if found {
		p.words = p.words[1:]
	}
	return found
}

func (p *limitParser) expected(what string) error {
	if len(p.words) == 0 {
		return fmt.Errorf("it ends where %s should be", what)
	}
	return fmt.Errorf("found %q where %s should be", p.peek(), what)
}

func (p *limitParser) end() error {
	if len(p.words) == 0 {
		return nil
	}
	return fmt.Errorf("unexpected %q", strings.Join(p.words, " "))
}

// String returns the limit in the form that [ParseLimit] reads.
func (l Limit) String() string {
	if !l.algorithm.known() || l.algorithm == AlgorithmUnlimited {
		return l.algorithm.String()
	}
	text := fmt.Sprintf("%d/%s", l.count, formatPeriod(l.per))
	if l.algorithm != AlgorithmTokenBucket {
		text = l.algorithm.String() + " " + text
	}
	if l.burst != l.count {
		text += fmt.Sprintf(" %s %d", algorithms[l.algorithm].burstName, l.burst)
	}
	return text
}

// formatPeriod uses the longest unit that divides per.
func formatPeriod(per time.Duration) string {
	unit := periodUnits[slices.IndexFunc(periodUnits[:], func(u periodUnit) bool { return per%u.length == 0 })]
	names := strings.Fields(unit.names)
	if per == unit.length {
		return names[0]
	}
	return strconv.FormatInt(int64(per/unit.length), 10) + names[1]
}

// MarshalText returns the text of [Limit.String], or an error if the limit is invalid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText sets the limit by [ParseLimit], so that it can live in JSON or YAML.
func (l *Limit) UnmarshalText(text []byte) error { return l.Set(string(text)) }

// Set sets the limit by [ParseLimit], which makes *Limit a [flag.Value]. On an
// error the limit is left as it was.
func (l *Limit) Set(text string) error {
	parsed, err := ParseLimit(text)
	if err == nil {
		*l = parsed
	}
	return err
}
