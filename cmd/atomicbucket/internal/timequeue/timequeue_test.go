package timequeue

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSortsAndHoldsOnlyWhatCanStillBeOvertaken(t *testing.T) {
	const lag = int64(3 * time.Second)
	random := rand.New(rand.NewPCG(1, 2))
	var (
		q           Queue
		pushed, got []Request
	)
	collect := func(r Request) { got = append(got, r) }
	for i := range 5000 {
		now := int64(i) * int64(10*time.Millisecond)
		r := Request{now + random.Int64N(lag), uint32(i)}
		pushed = append(pushed, r)
		q.Push(r)
		q.Release(now, collect)
		require.LessOrEqual(t, len(pushed)-len(got), 400, "four seconds of requests")
	}
	q.Release(math.MaxInt64, collect)
	slices.SortFunc(pushed, func(a, b Request) int { return cmp.Compare(a.Time, b.Time) })
	require.Equal(t, pushed, got)
}
