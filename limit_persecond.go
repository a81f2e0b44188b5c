package atomicbucket

import (
	"fmt"
	"math"
	"math/big"
	"time"
)

// badRate is the algorithm of a PerSecond limit whose rate is out of range.
// Its count holds the rate's bits, for the error.
const badRate Algorithm = math.MaxUint8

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
	count, per, exact := simplestFraction(rate, time.Second)
	if !exact {
		count, per, _ = simplestFraction(rate, time.Nanosecond)
	}
	return TokenBucket(count, per, burst)
}

func (l Limit) badRateError() error {
	return fmt.Errorf("rate is %v a second, must be 0, or from one in 366 days to 10^10", math.Float64frombits(uint64(l.count)))
}

// simplestFraction walks the continued fraction of a rate, with per a multiple
// of unit, until it rounds to the rate or would leave a token bucket's range.
func simplestFraction(perSecond float64, unit time.Duration) (count int64, per time.Duration, exact bool) {
	rest := new(big.Rat).SetFloat64(perSecond)
	rest.Mul(rest, big.NewRat(int64(unit), int64(time.Second)))
	num, den := new(big.Int).Set(rest.Num()), new(big.Int).Set(rest.Denom())

	maxCount, maxPer := float64(algorithms[AlgorithmTokenBucket].maxCount), float64(year)
	count, per = 1, 0
	lastCount, lastPer := int64(0), unit
	for !exact && den.Sign() != 0 {
		quotient, remainder := new(big.Int).QuoRem(num, den, new(big.Int))
		term, _ := quotient.Float64()
		if term*float64(count)+float64(lastCount) > maxCount || term*float64(per)+float64(lastPer) > maxPer {
			break
		}
		count, lastCount = quotient.Int64()*count+lastCount, count
		per, lastPer = time.Duration(quotient.Int64())*per+lastPer, per
		num, den = den, remainder
		exact = float64(count)/per.Seconds() == perSecond
	}
	return count, per, exact
}
