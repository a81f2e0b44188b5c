package keybytes

import (
	"fmt"
	"hash/maphash"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/require"
)

// agreesWithEquality hashes the keys, lets the collector free them, and
// compares those hashes with the hashes of the keys made anew.
func agreesWithEquality[K comparable](t *testing.T, makeKeys func() []K) {
	t.Helper()
	h := NewHasher[K]()
	var sums []uint64
	for _, key := range makeKeys() {
		sums = append(sums, h.Sum(key))
	}
	runtime.GC()
	runtime.GC()
	keys := makeKeys()
	for i, a := range keys {
		for j, b := range keys {
			require.Equal(t, a == b, sums[i] == h.Sum(b), "%T: keys %d and %d: %#v and %#v", a, i, j, a, b)
		}
		if h.Plain() && sums[i] == h.Sum(a) {
			require.Equal(t, maphash.Comparable(h.Seed, a), sums[i])
		}
	}
}

func TestHashesAgreeWithEquality(t *testing.T) {
	type (
		userID int
		orgID  int
		two    struct{ a, b any }
		three  struct{ a, b, c string }
		zoned  struct {
			weight float64
			addr   netip.Addr
		}
		mixed struct {
			a     string
			n     int8
			_     int
			b     string
			raw   [2]byte
			addrs [2]netip.Addr
		}
		name unique.Handle[string]
	)
	addr, x := netip.MustParseAddr, func() string { return strings.Clone("x") }
	p, q, c := new(int), new(int), make(chan int)
	minusZero := math.Copysign(0, -1)

	agreesWithEquality(t, func() []any {
		return []any{
			nil, 0, false, true, "", x(), 7, uint(7), userID(7), orgID(7), struct{}{}, [0]int{}, p, q, (*int)(nil), c,
			0.0, minusZero, 7.0, float32(7), math.NaN(), complex(0, 1), complex(1, 0), complex(minusZero, 1),
			two{}, two{nil, 1}, two{1, nil}, two{two{}, nil}, two{nil, two{}}, [2]any{nil, 1}, [2]any{1, nil},
			three{x(), "", ""}, three{"", "", x()}, netip.Addr{}, addr("::"), addr("fe80::1%one"), addr("fe80::1%two"),
			two{addr("fe80::1%one"), nil}, unique.Make(x()), unique.Make(""), unique.Handle[string]{},
		}
	})
	agreesWithEquality(t, func() []fmt.Stringer { return []fmt.Stringer{nil, time.Duration(1), time.January, time.Monday} })
	agreesWithEquality(t, func() []two { return []two{{}, {nil, 1}, {1, nil}, {userID(7), orgID(7)}, {orgID(7), userID(7)}} })
	agreesWithEquality(t, func() []three { return []three{{}, {x(), "", ""}, {"", x(), ""}, {"", "", x()}, {x(), x(), ""}} })
	agreesWithEquality(t, func() [][2]string { return [][2]string{{}, {0: x()}, {1: x()}, {x(), x()}} })
	agreesWithEquality(t, func() [][3]string { return [][3]string{{}, {0: x()}, {1: x()}, {2: x()}} })
	agreesWithEquality(t, func() []netip.Addr {
		return []netip.Addr{{}, addr("::"), addr("::1"), addr("0:0:0:1::"), addr("8000::"), addr("0.0.0.0"), addr("::ffff:0.0.0.0"), addr("::%six")}
	})
	agreesWithEquality(t, func() []zoned {
		return []zoned{{}, {minusZero, netip.Addr{}}, {1, addr("fe80::1")}, {1, addr("fe80::1%three")}, {2, addr("fe80::1%three")}}
	})
	agreesWithEquality(t, func() []mixed {
		return []mixed{
			{}, {a: x()}, {b: x()}, {n: 1}, {raw: [2]byte{1}}, {addrs: [2]netip.Addr{0: addr("fe80::1")}},
			{addrs: [2]netip.Addr{0: addr("fe80::1%four")}}, {addrs: [2]netip.Addr{1: addr("fe80::1%four")}},
			{addrs: [2]netip.Addr{1: addr("fe80::1%five")}},
		}
	})
	agreesWithEquality(t, func() []name { return []name{{}, name(unique.Make(x() + "y")), name(unique.Make(x() + "z"))} })
}

func TestHashesAgreeWithoutAESInstructions(t *testing.T) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "386" {
		t.Skip("under an emulator, a test cannot run itself")
	}
	cmd := exec.Command(os.Args[0], "-test.run=^TestHashesAgreeWithEquality$", "-test.v")
	cmd.Env = append(os.Environ(), "GODEBUG=cpu.aes=off")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS")
}

func TestCommonKeysArePlain(t *testing.T) {
	type route struct {
		User string
		Kind int
	}
	strs, routes := NewHasher[string](), NewHasher[route]()
	require.True(t, strs.Plain() && routes.Plain())
}

// The table picks a shard by a hash's top bits, and a slot by lower ones.
func TestNeighbouringAddressesSpreadEvenly(t *testing.T) {
	const keys, bins = 1 << 16, 64
	h := NewHasher[netip.Addr]()
	for _, first := range []string{"10.0.0.0", "2001:db8::"} {
		var counts [8][bins]int
		for i, addr := 0, netip.MustParseAddr(first); i < keys; i, addr = i+1, addr.Next() {
			for octet := range counts {
				counts[octet][h.Sum(addr)>>(8*octet+2)%bins]++
			}
		}
		for _, count := range counts {
			require.InEpsilon(t, keys/bins, slices.Max(count[:]), 0.25, "eight standard deviations")
		}
	}
}

func TestHashingAnInterfaceDoesNotAllocate(t *testing.T) {
	h, key := NewHasher[any](), any([2]any{"a", netip.MustParseAddrPort("[fe80::1%one]:80")})
	require.Zero(t, testing.AllocsPerRun(10, func() { h.Sum(key) }))
}

func TestAKeyThatCannotBeComparedIsNamed(t *testing.T) {
	h := NewHasher[any]()
	require.PanicsWithValue(t, "atomicbucket: a key holds a []uint8, which cannot be compared", func() { h.Sum([]byte("secret")) })
}
