package atomicbucket

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/calendar"
	"github.com/atomicbucket/atomicbucket/internal/intmath"
	"github.com/atomicbucket/atomicbucket/internal/limittext"
)

// An Algorithm is a way of counting what a key spends.
type Algorithm uint8

// The algorithms, each made by the constructor of the same name.
const (
	AlgorithmTokenBucket Algorithm = iota + 1
	AlgorithmLeakyBucket
	AlgorithmFixedWindow
	AlgorithmSlidingLog
	AlgorithmSlidingCounter
	AlgorithmUnlimited
	AlgorithmCalendar
	AlgorithmInFlight
)

// badRate is the algorithm of a PerSecond limit whose rate is out of range.
// Its count holds the rate's bits, for the error.
const badRate Algorithm = math.MaxUint8

const (
	day  = 24 * time.Hour
	year = 366 * day

	// maxFill bounds both the time to fill a bucket and the time to pay off a debt.
	maxFill = 10 * year
	// maxPerNanosecond is 10^10 a second: 20 years of it fit in 63 bits.
	maxPerNanosecond = 10
)

// algorithms holds each algorithm's spelling and the ranges that its word can hold.
var algorithms = [...]struct {
	name           string
	maxCount       int64
	minPer, maxPer time.Duration
}{
	AlgorithmTokenBucket:    {limittext.TokenBucket, 1e12, time.Nanosecond, year},
	AlgorithmLeakyBucket:    {limittext.LeakyBucket, 1e12, time.Nanosecond, year},
	AlgorithmFixedWindow:    {limittext.FixedWindow, 1e12, time.Millisecond, year},
	AlgorithmSlidingLog:     {limittext.SlidingLog, 1e6, time.Millisecond, 31 * day},
	AlgorithmSlidingCounter: {limittext.SlidingCounter, 1e9, time.Millisecond, year},
	AlgorithmUnlimited:      {name: limittext.Unlimited},
	AlgorithmCalendar:       {limittext.Calendar, 1e12, day, 31 * day},
	AlgorithmInFlight:       {limittext.InFlight, 1e9, time.Second, time.Second},
}

// String returns the algorithm as [ParseLimit] spells it, such as "token-bucket".
func (a Algorithm) String() string {
	if !a.known() {
		return "invalid"
	}
	return algorithms[a].name
}

func algorithmNamed(name string) Algorithm {
	for a := AlgorithmTokenBucket; a.known(); a++ {
		if a.String() == name {
			return a
		}
	}
	return 0
}

func (a Algorithm) known() bool { return a > 0 && int(a) < len(algorithms) }

// isBucket reports whether the algorithm refills continuously, and so can be
// booked ahead.
func (a Algorithm) isBucket() bool { return a == AlgorithmTokenBucket || a == AlgorithmLeakyBucket }

// A Period is the window of a [Calendar] limit.
type Period uint8

// The periods. Each begins at midnight: a week on Monday, and a month on its first day.
const (
	Day Period = iota + 1
	Week
	Month
)

// String returns "day", "week" or "month".
func (p Period) String() string { return calendar.Period(p).String() }

// A Limit says how much a key may spend. It is an immutable value, comparable
// with ==. The zero Limit is invalid.
//
// The constructors accept any arguments; [New] and [Limit.Validate] report
// those out of range. A count of 0 refuses every request, with [Never].
type Limit struct {
	// With four fields it stays in registers. With more, each method's call would copy it.
	kind
	count int64
	per   time.Duration
	burst int64
}

// A kind is what a Limit has beside its numbers.
type kind struct {
	algorithm Algorithm
	zone      calendar.Zone // a number, so that a Decision holds no pointer
}

// TokenBucket allows count per period on average, and up to burst at once. A
// key starts full and refills continuously. It is the usual choice.
func TokenBucket(count int64, per time.Duration, burst int64) Limit {
	return Limit{kind{algorithm: AlgorithmTokenBucket}, count, per, burst}
}

// PerSecond returns a [TokenBucket] for a computed rate, from one in 366 days
// to 10^10 a second, or 0. It takes the simplest fraction that rounds to rate,
// so that 0.1 is exactly one in ten seconds. An infinite rate is invalid, since
// it is usually a division by zero; say [Unlimited] if you mean it.
func PerSecond(rate float64, burst int64) Limit {
	if rate != 0 && !(rate >= 1/year.Seconds() && rate <= maxPerNanosecond*1e9) {
		return Limit{algorithm: badRate, count: int64(math.Float64bits(rate))}
	}
	if rate == math.Trunc(rate) {
		return TokenBucket(int64(rate), time.Second, burst)
	}
	count, per := intmath.SimplestRate(rate, algorithms[AlgorithmTokenBucket].maxCount, year)
	return TokenBucket(count, per, burst)
}

// LeakyBucket lets count per period through strictly evenly. Allow and Take
// mean "go now", and succeed only when nothing is draining; Wait and Reserve
// join a queue that holds capacity, including what is draining.
func LeakyBucket(count int64, per time.Duration, capacity int64) Limit {
	return Limit{kind{algorithm: AlgorithmLeakyBucket}, count, per, capacity}
}

// FixedWindow allows count in each window. Windows are multiples of per since
// the Unix epoch, so a minute is a clock minute and a day a UTC day. Twice the
// count can pass across a window's edge.
func FixedWindow(count int64, per time.Duration) Limit {
	return Limit{kind{algorithm: AlgorithmFixedWindow}, count, per, count}
}

// SlidingLog allows count in any interval of length per, by remembering every
// grant for that long, in 8 bytes each.
func SlidingLog(count int64, per time.Duration) Limit {
	return Limit{kind{algorithm: AlgorithmSlidingLog}, count, per, count}
}

// SlidingCounter approximates [SlidingLog] in one word. It counts in the
// windows of [FixedWindow], and weighs the previous window by how much of it
// is still within per of now.
func SlidingCounter(count int64, per time.Duration) Limit {
	return Limit{kind{algorithm: AlgorithmSlidingCounter}, count, per, count}
}

// Calendar allows count in each day, week or month of a time zone. It follows
// the wall clock, so a day can last 23 or 25 hours, but a clock that steps back
// never opens a spent window again. The zone must not be nil.
func Calendar(count int64, period Period, zone *time.Location) Limit {
	return Limit{kind{AlgorithmCalendar, calendar.Intern(zone)}, count, calendar.Period(period).Nominal(), count}
}

// InFlight allows count at once, however long each takes. Reserve takes a
// place, and Settle or Cancel frees it. Allow and Take could never free one, so
// they refuse, with [Never].
func InFlight(count int64) Limit {
	return Limit{kind{algorithm: AlgorithmInFlight}, count, time.Second, count}
}

// Unlimited grants every request and counts nothing. Its count and burst are
// math.MaxInt64.
func Unlimited() Limit {
	return Limit{kind{algorithm: AlgorithmUnlimited}, math.MaxInt64, time.Second, math.MaxInt64}
}

// Algorithm returns the limit's algorithm.
func (l Limit) Algorithm() Algorithm { return l.algorithm }

// Rate returns the count and the period that the limit was made with. The
// period is nominal for [Calendar], at 1, 7 or 31 days, and for [InFlight], at
// one second.
func (l Limit) Rate() (count int64, per time.Duration) { return l.count, l.per }

// Burst returns the most that a rested key can spend at once: the burst, the
// capacity or the count.
func (l Limit) Burst() int64 { return l.burst }

// Calendar returns the period and the zone of a [Calendar] limit, and 0 and nil
// for any other. A zone whose offset never changes is named for that offset.
func (l Limit) Calendar() (Period, *time.Location) {
	if l.algorithm != AlgorithmCalendar {
		return 0, nil
	}
	return Period(calendar.PeriodOf(l.per)), l.zone.Location()
}

// isGate reports whether the limit answers without counting: always yes, or always no.
func (l Limit) isGate() bool { return l.count == 0 || l.algorithm == AlgorithmUnlimited }

// Validate returns an error naming the field that is out of range, if any is.
func (l Limit) Validate() error {
	if err := l.validate(); err != nil {
		return fmt.Errorf("atomicbucket: invalid limit: %w", err)
	}
	return nil
}

func (l Limit) validate() error {
	switch {
	case l.algorithm == badRate:
		return fmt.Errorf("rate is %v a second, must be 0, or from one in 366 days to 10^10", math.Float64frombits(uint64(l.count)))
	case !l.algorithm.known():
		return errors.New("the zero Limit; make one with TokenBucket, ParseLimit or another constructor")
	case l.algorithm == AlgorithmUnlimited:
		return nil
	case l.algorithm == AlgorithmCalendar && calendar.PeriodOf(l.per) == 0:
		return errors.New("calendar period must be Day, Week or Month")
	case l.algorithm == AlgorithmCalendar && l.zone == calendar.NoZone:
		return errors.New("calendar zone is nil or a day or more from UTC; pass time.UTC, or one from time.LoadLocation")
	}
	a := algorithms[l.algorithm]
	count, per := uint64(l.count), uint64(l.per)
	switch minBurst := min(l.count, 1); {
	case l.count < 0 || l.count > a.maxCount:
		return fmt.Errorf("%s count is %d, must be 0 to %d", a.name, l.count, a.maxCount)
	case l.per < a.minPer || l.per > a.maxPer:
		return fmt.Errorf("%s per is %v, must be %v to %d days", a.name, l.per, a.minPer, a.maxPer/day)
	case l.algorithm == AlgorithmSlidingLog && l.per%time.Microsecond != 0:
		return fmt.Errorf("%s per is %v, must be whole microseconds", a.name, l.per)
	case l.burst < minBurst || l.burst > a.maxCount:
		return fmt.Errorf("%s %s is %d, must be %d to %d", a.name, limittext.BurstName(a.name), l.burst, minBurst, a.maxCount)
	case count > per*maxPerNanosecond:
		return fmt.Errorf("%s count is %d per %v, must be at most 10^10 a second", a.name, l.count, l.per)
	case count > 0 && !intmath.ProductAtMost(uint64(l.burst), per, uint64(maxFill), count):
		return fmt.Errorf("%s %s is %d, must be at most %d to fill within 10 years",
			a.name, limittext.BurstName(a.name), l.burst, intmath.MulDiv(uint64(maxFill), count, per))
	}
	return nil
}

// ParseLimit reads a limit in one of the forms
//
//	[algorithm] COUNT/PER [burst N | capacity N]
//	[calendar] COUNT/day|week|month [in ZONE]
//	in-flight COUNT
//	unlimited
//
// such as "100/min burst 20", "leaky-bucket 10/s capacity 50", "fixed-window
// 1000/day", "sliding-log 5/15m", "sliding-counter 100/h" or "10000/month in
// Europe/Berlin". The default is a token bucket whose burst is its count, but
// a month or a zone makes a [Calendar], in UTC unless a zone is given.
//
// Letter case and spacing are free, and "100 per minute", "10r/s", "1_000/hour"
// and "5/1h30m" are understood. A bucket's count may be a decimal: "0.5/s" is
// "1/2s", and its default burst is the count rounded up. "1000/M", which could
// be a minute or a month, and text over 256 bytes are refused. The limit
// returned is valid.
func ParseLimit(text string) (Limit, error) {
	if len(text) > limittext.MaxLength {
		return Limit{}, fmt.Errorf("atomicbucket: limit %.32q... is over %d bytes; write it like %q",
			text, limittext.MaxLength, limittext.Example(limittext.TokenBucket))
	}
	parsed, err := limittext.Parse(text)
	limit := Limit{kind{algorithmNamed(parsed.Algorithm), calendar.Intern(parsed.Zone)}, parsed.Count, parsed.Per, parsed.Burst}
	if limit.algorithm == AlgorithmUnlimited {
		limit = Unlimited()
	}
	if err = cmp.Or(err, limit.validate()); err != nil {
		return Limit{}, fmt.Errorf("atomicbucket: limit %q: %w; write it like %q", text, err, limittext.Example(parsed.Algorithm))
	}
	return limit, nil
}

// String returns the limit in the form that [ParseLimit] reads.
func (l Limit) String() string {
	if !l.algorithm.known() {
		return l.algorithm.String()
	}
	return limittext.Limit{Algorithm: l.algorithm.String(), Count: l.count, Per: l.per, Burst: l.burst, Zone: l.zone.Location()}.String()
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
