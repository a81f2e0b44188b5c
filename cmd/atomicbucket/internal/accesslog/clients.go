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

// Clients numbers the clients of a log in order of appearance.
type Clients struct {
	byAddr map[[16]byte]uint32
	byName map[string]uint32
	names  []string

	ipv6Prefix int
	named      bool // the values come from a field that the user chose
	secret     bool
}

func newClients(opts Options) *Clients {
	return &Clients{
		byAddr:     map[[16]byte]uint32{},
		byName:     map[string]uint32{},
		ipv6Prefix: opts.IPv6Prefix,
		named:      opts.ClientField != "",
		secret:     credentialField.MatchString(opts.ClientField),
	}
}

// Name returns a client's address, IPv6 prefix or name. A name is text from the
// log, and may hold any bytes.
func (c *Clients) Name(number uint32) string { return c.names[number] }

// number does not keep text, which may be a view of a buffer.
func (c *Clients) number(text string) uint32 {
	// In an X-Forwarded-For list, only the last entry is not the client's own word.
	last := strings.TrimSpace(text[strings.LastIndexByte(text, ',')+1:])
	if addr, ok := parseAddr(last); ok {
		return c.addrNumber(httplimit.AddrKey(addr, c.ipv6Prefix))
	}
	if !c.named { // a host name; user names and the like may differ only in case
		text = strings.ToLower(strings.TrimSuffix(text, "."))
	}
	if c.secret || len(text) > maxName {
		sum := sha256.Sum256([]byte(text))
		text = fmt.Sprintf("sha256:%x", sum[:8])
	}
	number, known := c.byName[text]
	if !known {
		name := strings.Clone(text)
		number = c.add(name)
		c.byName[name] = number
	}
	return number
}

func (c *Clients) addrNumber(key netip.Addr) uint32 {
	number, known := c.byAddr[key.As16()]
	if !known {
		name := key.String()
		if key.Is6() {
			name = netip.PrefixFrom(key, c.ipv6Prefix).String()
		}
		number = c.add(name)
		c.byAddr[key.As16()] = number
	}
	return number
}

func (c *Clients) add(name string) uint32 {
	c.names = append(c.names, name)
	return uint32(len(c.names) - 1)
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
