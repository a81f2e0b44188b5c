package accesslog

import "net/netip"

// Clients numbers the clients of a log in order of appearance.
type Clients struct {
	// Most clients are IPv4, and the smaller a map, the fewer its cache misses.
	byIPv4 map[[4]byte]uint32
	byIPv6 map[[16]byte]uint32
	byName map[string]uint32
	names  []string

	ipv6Prefix int
}

func newClients(ipv6Prefix int) *Clients {
	return &Clients{
		byIPv4:     map[[4]byte]uint32{},
		byIPv6:     map[[16]byte]uint32{},
		byName:     map[string]uint32{},
		ipv6Prefix: ipv6Prefix,
	}
}

// Name returns a client's address, IPv6 prefix or name. A name is text from the
// log, and may hold any bytes.
func (c *Clients) Name(number uint32) string { return c.names[number] }

func (c *Clients) number(who client) uint32 {
	switch {
	case who.addr.Is4():
		return c.numberIn(c.byIPv4, who.addr.As4(), who)
	case who.addr.Is6():
		return c.numberIn(c.byIPv6, who.addr.As16(), who)
	}
	return c.numberIn(c.byName, who.name, who)
}

func (c *Clients) numberIn[K comparable](numbers map[K]uint32, key K, who client) uint32 {
	number, known := numbers[key]
	if !known {
		number = uint32(len(c.names))
		numbers[key] = number
		c.names = append(c.names, c.describe(who))
	}
	return number
}

func (c *Clients) describe(who client) string {
	switch {
	case who.addr.Is4():
		return who.addr.String()
	case who.addr.Is6():
		return netip.PrefixFrom(who.addr, c.ipv6Prefix).String()
	}
	return who.name
}
