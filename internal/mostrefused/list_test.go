package mostrefused

import (
	"net/netip"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// fingerprintOf is splitmix64, so that tests put keys in the same slots each time.
func fingerprintOf(key int) uint64 {
	x := uint64(key) + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func refuse(l *List[int], key, times int, now int64) {
	for range times {
		if l.Sampled() {
			l.Count(fingerprintOf(key), now)
			l.Name(fingerprintOf(key), key)
		}
	}
}

func TestAFewRefusalsAreCountedExactly(t *testing.T) {
	l := New[int](3)
	require.Empty(t, l.Top(0))
	for key := 1; key <= 20; key++ {
		refuse(l, key, key, 0)
	}
	require.Equal(t, []Entry[int]{{20, 20}, {19, 19}, {18, 18}}, l.Top(0))
}

func TestAKeyWithATwentiethOfRefusalsIsFoundAmongAMillion(t *testing.T) {
	const others, workers, heavy = 1_000_000, 4, -1
	l := New[int](1)
	empty := l.Bytes()
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for key := worker; key < others; key += workers {
				if refuse(l, key, 1, 0); key%19 == 0 {
					refuse(l, heavy, 1, 0)
				}
				if key%100_000 == 0 {
					l.Top(0)
				}
			}
		})
	}
	wg.Wait()
	top := l.Top(0)
	require.Equal(t, heavy, top[0].Key)
	require.InEpsilon(t, others/19, top[0].Count, 0.35, "the standard deviation is 0.05")
	require.Less(t, l.Bytes(), 2*empty)
}

func TestACounterThatRisesEvenlyIsFairNoise(t *testing.T) {
	for _, step := range []uint64{1, 26, 64, 128, 1000, 1 << 20} {
		l := New[int](1)
		for i := range uint64(1_000_000) {
			if l.SampledBy(i * step) {
				l.Count(1, 0)
			}
		}
		l.Name(1, 1)
		require.InEpsilon(t, 1_000_000, l.Top(0)[0].Count, 0.02, "a step of %d", step)
	}
}

func TestANewcomerOvertakesKeysThatFillEverySlot(t *testing.T) {
	l := New[int](1)
	for key := range 4 * minSlots {
		refuse(l, key, 1000, 0)
	}
	refuse(l, -1, 50_000, 0)
	require.Equal(t, -1, l.Top(0)[0].Key)
}

func TestRefusalsAreForgottenAfterOneToTwoMinutes(t *testing.T) {
	l := New[int](5)
	refuse(l, 1, 1_000_000, 0)
	require.Len(t, l.Top(period), 1)
	refuse(l, 2, 3, period)
	refuse(l, 2, 4, 2*period)
	refuse(l, 2, 1, 2*period-1) // a caller that stalled
	require.Equal(t, []Entry[int]{{2, 8}}, l.Top(3*period-1))
	require.Equal(t, []Entry[int]{{2, 5}}, l.Top(3*period))
	refuse(l, 3, 1, 3*period)
	require.Empty(t, l.Top(101*period))
	require.Equal(t, New[int](5).Bytes(), l.Bytes(), "the keys are let go")
}

func TestAKeyCanBeNamedAfterItIsCounted(t *testing.T) {
	l := New[string](5)
	l.Name(7, "never refused")
	l.Count(8, 0)
	l.Count(8, 0)
	require.Empty(t, l.Top(0))
	l.Name(8, "late")
	require.Equal(t, []Entry[string]{{"late", 2}}, l.Top(0))
}

func TestAFloodOfKeysAllocatesNothing(t *testing.T) {
	l, key := New[int](10), 0
	require.Zero(t, testing.AllocsPerRun(1, func() { // after one run to warm up
		for range 200_000 {
			key++
			refuse(l, key, 1, 0)
			refuse(l, 0, 1, 0)
		}
	}))
}

func keeps[K comparable](t *testing.T, keyOf func(string) K) {
	t.Helper()
	l, buf := New[K](1), []byte("alice")
	l.Count(1, 0)
	l.Name(1, keyOf(unsafe.String(&buf[0], len(buf))))
	clear(buf)
	runtime.GC()
	require.True(t, keyOf("alice") == l.Top(0)[0].Key, "%#v", l.Top(0))
}

func TestAKeptKeySharesNoString(t *testing.T) {
	type route struct {
		from  netip.Addr
		parts [2]string
		extra any
	}
	keeps(t, func(s string) string { return s })
	keeps(t, func(s string) any { return s })
	keeps(t, func(string) any { return nil })
	keeps(t, func(s string) route {
		return route{netip.MustParseAddr("fe80::1%one"), [2]string{"", s}, route{extra: s}}
	})
}

func TestAKeyOnTheStackStaysThere(t *testing.T) {
	l, id := New[[2]string](1), int64(12345)
	allocs := testing.AllocsPerRun(100, func() {
		var buf [64]byte
		key := unsafe.String(&buf[0], len(strconv.AppendInt(buf[:0], id, 10)))
		l.Count(1, 0)
		l.Name(1, [2]string{key, key})
		clear(buf[:])
	})
	require.Equal(t, [2]string{"12345", "12345"}, l.Top(0)[0].Key)
	require.Zero(t, allocs)
}

func BenchmarkRefusal(b *testing.B) {
	l := New[int](10)
	b.Run("Sampled", func(b *testing.B) {
		for key := range b.N {
			if l.Sampled() {
				l.Count(fingerprintOf(key), 0)
			}
		}
	})
	b.Run("SampledBy", func(b *testing.B) {
		for key := range b.N {
			if l.SampledBy(uint64(key)) {
				l.Count(fingerprintOf(key), 0)
			}
		}
	})
}
