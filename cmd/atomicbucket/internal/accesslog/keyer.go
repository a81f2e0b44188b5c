package accesslog

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/atomicbucket/atomicbucket/httplimit"
)

// maxName is the longest client name that is kept as it is. A host name has at
// most 253 bytes.
const maxName = 256

// credentialField matches the names of fields whose values must not be shown.
var credentialField = regexp.MustCompile(`(?i)key|token|auth|secret|passw|cookie|session|jwt|bearer|credential`)

// A client is an address, keyed as the middleware keys it, or else a name.
type client struct {
	addr netip.Addr
	name string
}

// A keyer reduces the ways of writing a client to one.
type keyer struct {
	ipv6Prefix int
	named      bool // the values come from a field that the user chose
	secret     bool
}

func newKeyer(opts Options) keyer {
	return keyer{opts.IPv6Prefix, opts.ClientField != "", credentialField.MatchString(opts.ClientField)}
}

// client does not keep text, which may be a view of a buffer.
func (k keyer) client(text string) client {
	if addr, ok := k.addr(text); ok {
		return client{addr: httplimit.AddrKey(addr, k.ipv6Prefix)}
	}
	if !k.named { // a host name; user names and the like may differ only in case
		text = strings.ToLower(strings.TrimSuffix(text, "."))
	}
	if k.secret || len(text) > maxName {
		sum := sha256.Sum256([]byte(text))
		return client{name: fmt.Sprintf("sha256:%x", sum[:8])}
	}
	return client{name: strings.Clone(text)}
}

func (k keyer) addr(text string) (netip.Addr, bool) {
	// In an X-Forwarded-For list, only the last entry is not the client's own word.
	if strings.IndexByte(text, ',') >= 0 {
		text = strings.TrimSpace(text[strings.LastIndexByte(text, ',')+1:])
	}
	if addr, ok := parseAddr(text); ok || k.named {
		return addr, ok
	}
	// Given several files, grep puts "access.log:" before each line.
	_, text, _ = strings.Cut(text, ":")
	return parseAddr(text)
}

// parseAddr reads an address with or without a port.
func parseAddr(text string) (netip.Addr, bool) {
	if strings.IndexByte(text, ':') >= 0 {
		if host, _, err := net.SplitHostPort(text); err == nil {
			text = host
		}
		text = strings.Trim(text, "[]")
	}
	addr, err := netip.ParseAddr(text)
	return addr, err == nil
}
