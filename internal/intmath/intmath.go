// Package intmath is exact integer arithmetic with 128-bit intermediates.
package intmath

import (
	"math"
	"math/bits"
)

// A Ratio multiplies by a fixed fraction exactly, without dividing.
type Ratio struct {
	whole  uint64
	hi, lo uint64 // the rest of the fraction, in units of 2^-128, rounded up
}

// NewRatio returns num/den.
func NewRatio(num, den uint64) Ratio {
	hi, rest := bits.Div64(num%den, 0, den)
	lo, rest := bits.Div64(rest, 0, den)
	lo, carry := bits.Add64(lo, min(rest, 1), 0)
	return Ratio{num / den, hi + carry, lo}
}

// Floor returns floor(x × num/den), which must fit in 64 bits. It is exact
// because the rounding adds under x/2^128, which is less than 1/den.
func (r *Ratio) Floor(x uint64) uint64 {
	low, _ := bits.Mul64(x, r.lo)
	high, middle := bits.Mul64(x, r.hi)
	_, carry := bits.Add64(middle, low, 0)
	return x*r.whole + high + carry
}

// MulDiv returns floor(a × b / c), or MaxInt64 if that is less.
func MulDiv(a, b, c uint64) uint64 { return mulAddDiv(a, b, 0, c) }

// MulDivCeil returns ceil(a × b / c), or MaxInt64 if that is less.
func MulDivCeil(a, b, c uint64) uint64 { return mulAddDiv(a, b, c-1, c) }

func mulAddDiv(a, b, addend, c uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	lo, carry := bits.Add64(lo, addend, 0)
	if hi += carry; hi >= c {
		return math.MaxInt64
	}
	quotient, _ := bits.Div64(hi, lo, c)
	return min(quotient, math.MaxInt64)
}

// MulUpTo returns a × b, or limit if that is less.
func MulUpTo(a, b, limit uint64) uint64 {
	if hi, lo := bits.Mul64(a, b); hi == 0 {
		return min(lo, limit)
	}
	return limit
}

// ProductAtMost reports whether a × b ≤ c × d.
func ProductAtMost(a, b, c, d uint64) bool {
	leftHi, leftLo := bits.Mul64(a, b)
	rightHi, rightLo := bits.Mul64(c, d)
	_, borrow := bits.Sub64(rightLo, leftLo, 0)
	_, borrow = bits.Sub64(rightHi, leftHi, borrow)
	return borrow == 0
}

// Excess returns a − b, or 0 if b is the larger.
func Excess(a, b uint64) uint64 { return a - min(a, b) }
