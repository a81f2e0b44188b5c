package httplimit

import (
	"fmt"
	"net/netip"
	"strings"
)

// DefaultIPv6Prefix is the length of the prefix that IPv6 clients are grouped
// by. One subscriber commonly owns a whole /56, and can use any address in it.
const DefaultIPv6Prefix = 56

// nat64 is where a translator presents IPv4 clients to an IPv6-only server
// (RFC 6052). Masking it would put all of them under one key.
var nat64 = [12]byte{0x00, 0x64, 0xff, 0x9b}

// AddrKey returns the key under which a client at addr is limited. It is the
// step that [ByAddr] applies, for servers that do not speak HTTP.
//
// An IPv4 address is its own key, also when it comes in IPv6 form
// (::ffff:0:0/96 or 64:ff9b::/96). An IPv6 address keeps its first ipv6Prefix
// bits and loses its zone. The zero Addr is a key like any other.
//
// AddrKey does not allocate. It panics unless ipv6Prefix is from 1 to 128.
func AddrKey(addr netip.Addr, ipv6Prefix int) netip.Addr {
	if err := checkIPv6Prefix(ipv6Prefix); err != nil {
		panic(err)
	}
	addr = addr.Unmap()
	if !addr.Is6() {
		return addr
	}
	if b := addr.As16(); [12]byte(b[:12]) == nat64 {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return netip.PrefixFrom(addr, ipv6Prefix).Masked().Addr()
}

func checkIPv6Prefix(bits int) error {
	if bits < 1 || bits > 128 {
		return fmt.Errorf("httplimit: IPv6 prefix length %d is not from 1 to 128", bits)
	}
	return nil
}

// hop is one machine on a request's way here.
type hop struct {
	addr netip.Addr // unmapped and without a zone; zero if text is no address
	text string     // as it was written, less any port and brackets
}

// parseHop reads an address with or without a port.
func parseHop(text string) hop {
	if inner, ok := strings.CutPrefix(text, "["); ok {
		text, _, _ = strings.Cut(inner, "]")
	} else if i := strings.IndexByte(text, ':'); i >= 0 && strings.IndexByte(text[i+1:], ':') < 0 {
		text = text[:i]
	}
	addr, _ := netip.ParseAddr(text)
	return hop{addr.Unmap().WithZone(""), text}
}
