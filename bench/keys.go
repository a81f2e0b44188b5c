package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
)

// Keys are known by number. A keyType turns numbers into keys, always the same
// key for a number and never the same key for two.
type keyType[K comparable] struct {
	// one makes a key in memory of its own, as a parsed request has it.
	one func(number uint32) K
	// layOut stores a copy of each key in the order of the requests, so that
	// the processor has fetched a key by the time it is checked.
	layOut func(numbers []uint32) fetcher[K]
}

// A fetcher fills keys with those of the requests that start at from.
type fetcher[K comparable] func(from int, keys []K)

// A route is a key of two parts.
type route struct {
	tenant   uint64
	endpoint uint32
	method   uint8
}

var (
	stringKeys = keyType[string]{
		one: func(number uint32) string {
			var buf [maxKeyLength]byte
			return string(appendKey(buf[:0], number))
		},
		layOut: layOutStrings,
	}
	integerKeys = valueKeys(func(number uint32) uint64 { return uint64(scramble(number)) * 1_000_003 })
	addressKeys = valueKeys(func(number uint32) netip.Addr {
		raw := [16]byte{0x20, 0x01, 0x0d, 0xb8}
		binary.BigEndian.PutUint32(raw[4:], scramble(number))
		if number%4 == 3 {
			return netip.AddrFrom16(raw)
		}
		return netip.AddrFrom4([4]byte(raw[4:]))
	})
	structKeys = valueKeys(func(number uint32) route { return route{uint64(scramble(number / 8)), number % 8, 1} })
	noKeys     = valueKeys(func(uint32) struct{} { return struct{}{} })
)

func valueKeys[K comparable](one func(uint32) K) keyType[K] {
	return keyType[K]{one, func(numbers []uint32) fetcher[K] {
		all := make([]K, len(numbers))
		for i, number := range numbers {
			all[i] = one(number)
		}
		return func(from int, keys []K) { copy(keys, all[from:]) }
	}}
}

// layOutStrings keeps offsets, not strings, to leave the collector nothing to scan.
func layOutStrings(numbers []uint32) fetcher[string] {
	offsets := make([]uint32, len(numbers)+1)
	for i, number := range numbers {
		offsets[i+1] = offsets[i] + keyLength(number)
	}
	var all strings.Builder
	all.Grow(int(offsets[len(numbers)]))
	var buf [maxKeyLength]byte
	for _, number := range numbers {
		all.Write(appendKey(buf[:0], number))
	}
	text := all.String()
	return func(from int, keys []string) {
		offsets := offsets[from : from+len(keys)+1]
		for i := range keys {
			keys[i] = text[offsets[i]:offsets[i+1]]
		}
	}
}

const minKeyLength, maxKeyLength = 8, 64

// keyLength is uniform over its range. Key 0, which the workloads of one key
// use, has the mean length: 36 bytes, that of a UUID.
func keyLength(number uint32) uint32 {
	const lengths = maxKeyLength - minKeyLength + 1
	return minKeyLength + (scramble(number)%lengths+lengths/2)%lengths
}

// appendKey appends eight digits that no other key has, and then filler.
func appendKey(buf []byte, number uint32) []byte {
	const letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	unique := scramble(number)
	for digit := range minKeyLength {
		buf = append(buf, letters[unique>>(4*digit)&15])
	}
	return append(buf, letters[number%8:][:keyLength(number)-minKeyLength]...)
}

// scramble permutes the 32-bit numbers.
func scramble(x uint32) uint32 {
	for range 2 {
		x = (x ^ x>>16) * 0x9e3779b1
	}
	return x ^ x>>16
}

// A pattern chooses which of a scene's keys each request is for.
type pattern struct {
	name string
	// draw returns n key numbers below keys, and how many distinct ones must be among them.
	draw func(random *rand.Rand, keys, n int) (numbers []uint32, distinct int)
}

var (
	uniform = uniformOver("uniform", 0, 1)

	zipf = pattern{"Zipf", func(random *rand.Rand, keys, n int) ([]uint32, int) {
		// Rank is unrelated to age, or the hot keys would be neighbours in a peer's heap.
		byRank := random.Perm(keys)
		ranks := rand.NewZipf(random, 1.01, 1, uint64(keys-1))
		return generate(n, func(int) int { return byRank[ranks.Uint64()] }), min(keys, n) / 8
	}}

	inTurn = pattern{"in turn", func(_ *rand.Rand, keys, n int) ([]uint32, int) {
		return generate(n, func(i int) int { return i % keys }), min(keys, n)
	}}
)

// uniformOver draws from a part of the keys, given as fractions of their number.
func uniformOver(name string, from, to float64) pattern {
	return pattern{name, func(random *rand.Rand, keys, n int) ([]uint32, int) {
		first, span := int(from*float64(keys)), (to-from)*float64(keys)
		expected := span * -math.Expm1(-float64(n)/span)
		return generate(n, func(int) int { return first + random.IntN(int(span)) }), int(0.9 * expected)
	}}
}

func generate(n int, number func(i int) int) []uint32 {
	numbers := make([]uint32, n)
	for i := range numbers {
		numbers[i] = uint32(number(i))
	}
	return numbers
}

// numbers returns the same requests for every contender, having checked that
// they name as many keys as the pattern should.
func (p pattern) numbers(keys, n int) ([]uint32, error) {
	numbers, want := p.draw(rand.New(rand.NewPCG(1, 2)), keys, n)
	seen, distinct := make([]bool, keys), 0
	for _, number := range numbers {
		if !seen[number] {
			seen[number] = true
			distinct++
		}
	}
	if distinct < want {
		return nil, fmt.Errorf("%d %s requests name %d keys, want at least %d", n, p.name, distinct, want)
	}
	return numbers, nil
}
