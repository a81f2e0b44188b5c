package intmath

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgainstBigIntegers(t *testing.T) {
	edges := []uint64{0, 1, 2, 3, 1e9, 1<<32 - 1, 1 << 32, math.MaxInt64, 1 << 63, math.MaxUint64 - 1, math.MaxUint64}
	for _, a := range edges {
		for _, b := range edges {
			for _, c := range edges {
				compare(t, a, b, c, a)
				compare(t, a, b, c, b)
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	anySize := func() uint64 { return random.Uint64() >> random.IntN(64) }
	for range 10_000 {
		a, b, c := anySize(), anySize(), max(anySize(), 1)
		compare(t, a, b, c, anySize())
		// On a whole quotient and just short of one, a rounded ratio would be wrong.
		compare(t, a/c*c, b, c, anySize())
		compare(t, a/c*c-1, 1, c, anySize())
	}
}

func FuzzAgainstBigIntegers(f *testing.F) {
	f.Add(uint64(1e6), uint64(6e8), uint64(1e9), uint64(6e5))
	f.Fuzz(compare)
}

func compare(t *testing.T, a, b, c, d uint64) {
	exact := func(n uint64) *big.Int { return new(big.Int).SetUint64(n) }
	upTo := func(n *big.Int, limit uint64) uint64 {
		if n.Cmp(exact(limit)) > 0 {
			return limit
		}
		return n.Uint64()
	}
	args := []uint64{a, b, c, d}
	product := new(big.Int).Mul(exact(a), exact(b))
	require.Equal(t, upTo(product, c), MulUpTo(a, b, c), args)
	require.Equal(t, product.Cmp(new(big.Int).Mul(exact(c), exact(d))) <= 0, ProductAtMost(a, b, c, d), args)
	require.Equal(t, max(a, b)-b, Excess(a, b), args)
	if c == 0 {
		return
	}

	floor, rest := new(big.Int).QuoRem(product, exact(c), new(big.Int))
	ceil := new(big.Int).Add(floor, big.NewInt(int64(rest.Sign())))
	require.Equal(t, upTo(floor, math.MaxInt64), MulDiv(a, b, c), args)
	require.Equal(t, upTo(ceil, math.MaxInt64), MulDivCeil(a, b, c), args)
	if ratio := NewRatio(b, c); floor.IsUint64() {
		require.Equal(t, floor.Uint64(), ratio.Floor(a), args)
	}
}
