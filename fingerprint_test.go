package atomicbucket_test

import (
	"bytes"
	"context"
	"math"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

var oncePerDay = ab.TokenBucket(1, day, 1)

// forBothHashes runs a test under the default hash and under that of WithSnapshots.
func forBothHashes(t *testing.T, test func(t *testing.T, opts ...ab.Option)) {
	t.Run("default", func(t *testing.T) { test(t) })
	t.Run("WithSnapshots", func(t *testing.T) { test(t, ab.WithSnapshots()) })
}

// eachHasItsOwnBudget makes the keys twice, with collections between, so that
// equal keys do not share their memory.
func eachHasItsOwnBudget[K comparable](t *testing.T, opts []ab.Option, keys func() []K) {
	t.Helper()
	l := limiterOf[K](t, oncePerDay, opts...)
	for _, key := range keys() {
		require.True(t, l.Allow(key), "%T %v shares a budget", key, key)
	}
	liveHeap()
	for _, key := range keys() {
		require.False(t, l.Allow(key), "%T %v got a second budget", key, key)
	}
}

func TestKeyTypes(t *testing.T) {
	type userID int32
	type route struct {
		admin      bool
		user, path string
		_          int
	}
	type peer struct {
		port uint16
		addr netip.Addr
	}
	addr := netip.MustParseAddr
	forBothHashes(t, func(t *testing.T, opts ...ab.Option) {
		eachHasItsOwnBudget(t, opts, func() []string {
			return []string{"", "\x00", "\x00\x00", "a", "A", strings.Repeat("a", 999), strings.Repeat("a", 999) + "b"}
		})
		eachHasItsOwnBudget(t, opts, func() []int64 { return []int64{0, 1, -1, 1 << 32, math.MinInt64} })
		eachHasItsOwnBudget(t, opts, func() []userID { return []userID{0, 1, -1} })
		eachHasItsOwnBudget(t, opts, func() []bool { return []bool{false, true} })
		eachHasItsOwnBudget(t, opts, func() []struct{} { return []struct{}{{}} })
		eachHasItsOwnBudget(t, opts, func() [][16]byte { return [][16]byte{{}, {0: 1}, {15: 1}} })
		eachHasItsOwnBudget(t, opts, func() []route {
			return []route{{}, {admin: true}, {user: strings.Clone("ab"), path: "c"}, {user: "a", path: strings.Clone("bc")}}
		})
		eachHasItsOwnBudget(t, opts, func() []netip.Addr {
			return []netip.Addr{{}, addr("::"), addr("1.2.3.4"), addr("::ffff:1.2.3.4"), addr("fe80::1"), addr("fe80::1%one"), addr("fe80::1%two")}
		})
		eachHasItsOwnBudget(t, opts, func() []netip.AddrPort {
			return []netip.AddrPort{netip.MustParseAddrPort("[fe80::1%three]:1"), netip.MustParseAddrPort("[fe80::1%three]:2")}
		})
		eachHasItsOwnBudget(t, opts, func() []netip.Prefix {
			return []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/9")}
		})
		eachHasItsOwnBudget(t, opts, func() []peer { return []peer{{1, addr("fe80::1%four")}, {2, addr("fe80::1%four")}} })
	})
	t.Run("without stable bytes", func(t *testing.T) {
		eachHasItsOwnBudget(t, nil, func() []float64 { return []float64{0, 0.5, math.Inf(1)} })
		eachHasItsOwnBudget(t, nil, func() []any { return []any{1, 2, strings.Clone("1")} })
		eachHasItsOwnBudget(t, nil, func() []any {
			type orgID int32
			return []any{nil, 0, userID(7), orgID(7), addr("fe80::1%five"), addr("fe80::1%six")}
		})
	})
}

func TestBytesKeyIsTheStringKeyAtAnyLength(t *testing.T) {
	forBothHashes(t, func(t *testing.T, opts ...ab.Option) {
		l := limiterOf[string](t, oncePerDay, opts...)
		for _, length := range []int{0, 1, 7, 8, 16, 17, 32, 33, 128, 129, 4096, 1 << 20} {
			buf := bytes.Repeat([]byte{'k'}, length)
			original := string(buf)
			require.True(t, l.Allow(ab.BytesKey(buf)))
			require.Zero(t, testing.AllocsPerRun(5, func() { l.Allow(ab.BytesKey(buf)) }), "%d bytes", length)
			clear(buf)
			require.False(t, l.Allow(original), "%d bytes, after the buffer was reused", length)
		}
		require.False(t, l.Allow(ab.BytesKey(nil)))
	})
}

// A key that escaped would move the buffer that it is made in to the heap.
func TestKeysDoNotEscape(t *testing.T) {
	type route struct{ user, path string }
	ctx := context.Background()
	forBothHashes(t, func(t *testing.T, opts ...ab.Option) {
		limit := ab.TokenBucket(1, time.Hour, 10_000)
		l, routes := limiterOf[string](t, limit, opts...), limiterOf[route](t, limit, opts...)
		require.Zero(t, testing.AllocsPerRun(100, func() {
			var buf [64]byte
			key := ab.BytesKey(strconv.AppendInt(buf[:0], 12345, 10))
			l.Allow(key)
			l.AllowN(key, 2)
			l.AllowEach([]string{key}, make([]bool, 1))
			l.Take(key, 1)
			l.Peek(key, 1)
			l.Reserve(key, 1, 0)
			l.Charge(key, 1)
			l.Claim(key, 1)
			_ = l.Wait(ctx, key)
			routes.Allow(route{key, key})
		}))
	})
}

func TestKeysAreNotKept(t *testing.T) {
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		l, key := limiterOf[string](t, f.limit(1, day)), strings.Repeat("secret", 100)
		r := l.Reserve(key, 1, 0)
		require.NoError(t, l.SetKeyLimit(key, f.limit(2, day)))
		text := weak.Make(unsafe.StringData(key))
		runtime.GC()
		require.Nil(t, text.Value())
		runtime.KeepAlive(r)
		runtime.KeepAlive(l)
	})
}
