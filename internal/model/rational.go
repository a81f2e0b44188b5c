package model

import "math/big"

// These never change their arguments, so that ledgers can share numbers.

var zero = new(big.Rat)

func whole(n int64) *big.Rat     { return new(big.Rat).SetInt64(n) }
func add(a, b *big.Rat) *big.Rat { return new(big.Rat).Add(a, b) }
func sub(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }
func mul(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }
func quo(a, b *big.Rat) *big.Rat { return new(big.Rat).Quo(a, b) }
func less(a, b *big.Rat) bool    { return a.Cmp(b) < 0 }

func least(a, b *big.Rat) *big.Rat {
	if less(a, b) {
		return a
	}
	return b
}

func greatest(a, b *big.Rat) *big.Rat {
	if less(a, b) {
		return b
	}
	return a
}

// excess returns a − b, or 0 if that is negative.
func excess(a, b *big.Rat) *big.Rat { return greatest(sub(a, b), zero) }

func floor(a *big.Rat) int64 {
	n := new(big.Int).Div(a.Num(), a.Denom())
	if !n.IsInt64() {
		panic("model: " + n.String() + " does not fit in 64 bits")
	}
	return n.Int64()
}

func ceil(a *big.Rat) int64 { return -floor(sub(zero, a)) }
