package atomicbucket

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/intmath"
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
)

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
	name, burstName string // burstName is empty where the burst is the count
	maxCount        int64
	minPer, maxPer  time.Duration
}{
	AlgorithmTokenBucket:    {"token-bucket", "burst", 1e12, time.Nanosecond, year},
	AlgorithmLeakyBucket:    {"leaky-bucket", "capacity", 1e12, time.Nanosecond, year},
	AlgorithmFixedWindow:    {"fixed-window", "", 1e12, time.Millisecond, year},
	AlgorithmSlidingLog:     {"sliding-log", "", 1e6, time.Millisecond, 31 * day},
	AlgorithmSlidingCounter: {"sliding-counter", "", 1e9, time.Millisecond, year},
	AlgorithmUnlimited:      {name: "unlimited"},
}

// String returns the algorithm as [ParseLimit] spells it, such as "token-bucket".
func (a Algorithm) String() string {
	if !a.known() {
		return "invalid"
	}
	return algorithms[a].name
}

func (a Algorithm) known() bool { return a > 0 && int(a) < len(algorithms) }

// isBucket reports whether the algorithm refills continuously, and so can be
// booked ahead.
func (a Algorithm) isBucket() bool { return a == AlgorithmTokenBucket || a == AlgorithmLeakyBucket }

// A Limit says how much a key may spend. It is an immutable value, comparable
// with ==. The zero Limit is invalid.
//
// The constructors accept any arguments; [New] and [Limit.Validate] report
// those out of range. A count of 0 refuses every request, with [Never].
type Limit struct {
	algorithm Algorithm
	count     int64
	per       time.Duration
	burst     int64
}

// TokenBucket allows count per period on average, and up to burst at once. A
// key starts full and refills continuously. It is the usual choice.
func TokenBucket(count int64, per time.Duration, burst int64) Limit {
	return Limit{AlgorithmTokenBucket, count, per, burst}
}

// LeakyBucket lets count per period through strictly evenly. Allow and Take
// mean "go now", and succeed only when nothing is draining; Wait and Reserve
// join a queue that holds capacity, including what is draining.
func LeakyBucket(count int64, per time.Duration, capacity int64) Limit {
	return Limit{AlgorithmLeakyBucket, count, per, capacity}
}

// FixedWindow allows count in each window. Windows are multiples of per since
// the Unix epoch, so a minute is a clock minute and a day a UTC day. Twice the
// count can pass across a window's edge.
func FixedWindow(count int64, per time.Duration) Limit {
	return Limit{AlgorithmFixedWindow, count, per, count}
}

// SlidingLog allows count in any interval of length per, by remembering every
// grant for that long, in 8 bytes each.
func SlidingLog(count int64, per time.Duration) Limit {
	return Limit{AlgorithmSlidingLog, count, per, count}
}

// SlidingCounter approximates [SlidingLog] in one word. It counts in the
// windows of [FixedWindow], and weighs the previous window by how much of it
// is still within per of now.
func SlidingCounter(count int64, per time.Duration) Limit {
	return Limit{AlgorithmSlidingCounter, count, per, count}
}

// Unlimited grants every request and counts nothing. Its count and burst are
// math.MaxInt64.
func Unlimited() Limit {
	return Limit{AlgorithmUnlimited, math.MaxInt64, time.Second, math.MaxInt64}
}

// Algorithm returns the limit's algorithm.
func (l Limit) Algorithm() Algorithm { return l.algorithm }

// Rate returns the count and the period that the limit was made with.
func (l Limit) Rate() (count int64, per time.Duration) { return l.count, l.per }

// Burst returns the most that a rested key can spend at once: the burst, the
// capacity or the count.
func (l Limit) Burst() int64 { return l.burst }

// isGate reports whether the limit answers without counting: always yes, or always no.
func (l Limit) isGate() bool { return l.count == 0 || l.algorithm == AlgorithmUnlimited }

// counting returns the algorithm by which the limit counts, or 0 for a gate.
func (l Limit) counting() Algorithm {
	if l.isGate() {
		return 0
	}
	return l.algorithm
}

// Validate returns an error naming the field that is out of range, if any is.
func (l Limit) Validate() error {
	if err := l.check(); err != nil {
		return fmt.Errorf("atomicbucket: invalid limit: %w", err)
	}
	return nil
}

func (l Limit) check() error {
	switch {
	case l.algorithm == badRate:
		return l.badRateError()
	case !l.algorithm.known():
		return errors.New("the zero Limit; make one with TokenBucket, ParseLimit or another constructor")
	case l.algorithm == AlgorithmUnlimited:
		return nil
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
		return fmt.Errorf("%s %s is %d, must be %d to %d", a.name, a.burstName, l.burst, minBurst, a.maxCount)
	case count > per*maxPerNanosecond:
		return fmt.Errorf("%s count is %d per %v, must be at most 10^10 a second", a.name, l.count, l.per)
	case count > 0 && !intmath.ProductAtMost(uint64(l.burst), per, uint64(maxFill), count):
		return fmt.Errorf("%s %s is %d, must be at most %d to fill within 10 years",
			a.name, a.burstName, l.burst, intmath.MulDiv(uint64(maxFill), count, per))
	}
	return nil
}
