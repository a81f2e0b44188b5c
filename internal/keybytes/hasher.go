package keybytes

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"unsafe"
)

// A Hasher hashes keys under random seeds, so that they are told apart exactly
// as == tells them apart. maphash.Comparable alone falls short of that:
//
//   - It ignores the type in an interface, and where in a struct a nil one lies.
//   - Without AES instructions, two empty strings in a row cancel out.
//   - It hashes a unique.Handle, such as an address's zone, by its pointer,
//     which changes whenever the collector has freed it.
type Hasher[K comparable] struct {
	Seed   maphash.Seed
	method method
	parts  []seededPart // for byParts
	salt   uint64       // for byReflection
}

// A method is the quickest right way to hash a type of key.
type method uint8

const (
	plain method = iota
	byParts
	byReflection
)

// A seededPart has a random factor for each of the words, up to three, that it reduces to.
type seededPart struct {
	part
	factors [3]uint128
}

type uint128 struct{ high, low uint64 }

// plus returns sum + factor × word, modulo 2^128.
func (sum uint128) plus(factor uint128, word uint64) uint128 {
	high, low := bits.Mul64(factor.low, word)
	low, carry := bits.Add64(sum.low, low, 0)
	high, _ = bits.Add64(sum.high, high+factor.high*word, carry)
	return uint128{high, low}
}

// NewHasher returns a hasher with fresh seeds.
func NewHasher[K comparable]() Hasher[K] {
	h := Hasher[K]{Seed: maphash.MakeSeed(), salt: rand.Uint64()}
	switch layout, err := LayoutOf[K](); {
	case doubt(reflect.TypeFor[K]()) < tooMuchDoubt:
		h.method = plain
	case err != nil:
		h.method = byReflection
	default:
		h.method = byParts
		for _, p := range layout.parts {
			seeded := seededPart{part: p}
			for i := range seeded.factors {
				seeded.factors[i] = uint128{rand.Uint64(), rand.Uint64()}
			}
			h.parts = append(h.parts, seeded)
		}
	}
	return h
}

// tooMuchDoubt is any interface or handle, or three strings: two to cancel out,
// and one to lie on either side of them.
const tooMuchDoubt = 3

// doubt weighs the things in a type that maphash.Comparable may get wrong.
func doubt(t reflect.Type) (sum int) {
	switch t.Kind() {
	case reflect.String:
		return 1
	case reflect.Interface:
		return tooMuchDoubt
	case reflect.Array:
		return min(t.Len(), tooMuchDoubt) * doubt(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if isHandleField(field) {
				return tooMuchDoubt
			}
			sum += doubt(field.Type)
		}
	}
	return sum
}

// isHandleField reports whether a field is the pointer in a unique.Handle.
func isHandleField(field reflect.StructField) bool {
	return field.PkgPath == "unique" && field.Type.Kind() == reflect.Pointer
}

// Plain reports whether Sum is maphash.Comparable under Seed for every key.
func (h *Hasher[K]) Plain() bool { return h.method == plain }

// Sum hashes a key. Like ==, it panics on an interface that holds a slice, a
// map or a function.
func (h *Hasher[K]) Sum(key K) uint64 {
	switch h.method {
	case byParts:
		return h.SumParts(&key)
	case byReflection:
		return avalanche(h.salt + reduce(h.Seed, reflect.ValueOf((*K)(hide(unsafe.Pointer(&key)))).Elem()))
	}
	// This call also moves what key points to, other than strings, to the heap,
	// where its address cannot change.
	return maphash.Comparable(h.Seed, key)
}

// ByParts reports whether Sum is SumParts, as it is for an address.
func (h *Hasher[K]) ByParts() bool { return h.method == byParts }

// SumParts is Dietzfelbinger's multiply-shift: the top half of a sum of words
// times secret factors, in which two given keys collide about once in 2^63.
// The last step is one to one, and hides that the sum is linear.
func (h *Hasher[K]) SumParts(key *K) uint64 { return sumParts(h.parts, h.Seed, unsafe.Pointer(key)) }

func sumParts(parts []seededPart, seed maphash.Seed, key unsafe.Pointer) uint64 {
	var sum uint128
	for i := range parts {
		var word uint64
		p := &parts[i]
		switch at := unsafe.Add(key, p.offset); p.kind {
		case text:
			word = maphash.String(seed, *(*string)(at))
		case raw:
			word = maphash.Bytes(seed, unsafe.Slice((*byte)(at), p.size))
		case address:
			addr := (*netip.Addr)(at)
			high, low := halves(addr)
			sum = sum.plus(p.factors[1], high).plus(p.factors[2], low)
			if word = uint64(addr.BitLen()); addr.Zone() != "" {
				word = maphash.String(seed, addr.Zone())
			}
		default:
			word = p.integer(at)
		}
		sum = sum.plus(p.factors[0], word)
	}
	return avalanche(sum.high)
}

// reduce returns a number that tells v from the other values of its type.
func reduce(seed maphash.Seed, v reflect.Value) (sum uint64) {
	switch k := v.Kind(); {
	case k == reflect.String:
		return maphash.String(seed, v.String())
	case k == reflect.Interface:
		if v = v.Elem(); v.IsValid() {
			sum = pair(seed, uint64(reflect.ValueOf(v.Type()).Pointer()), reduce(seed, v))
		}
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case k == reflect.Bool:
		if v.Bool() {
			return 1
		}
	case v.CanFloat():
		return reduceFloat(v.Float())
	case v.CanComplex():
		return pair(seed, reduceFloat(real(v.Complex())), reduceFloat(imag(v.Complex())))
	case k == reflect.Pointer, k == reflect.UnsafePointer, k == reflect.Chan:
		return uint64(v.Pointer())
	case k == reflect.Array:
		for i := range v.Len() {
			sum = pair(seed, sum, reduce(seed, v.Index(i)))
		}
	case k == reflect.Struct:
		for i := range v.NumField() {
			if field, value := v.Type().Field(i), v.Field(i); isHandleField(field) && !value.IsNil() {
				sum = pair(seed, 1, reduce(seed, value.Elem()))
			} else if field.Name != "_" {
				sum = pair(seed, sum, reduce(seed, value))
			}
		}
	default:
		panic(fmt.Sprintf("atomicbucket: a key holds a %v, which cannot be compared", v.Type()))
	}
	return sum
}

func reduceFloat(f float64) uint64 {
	switch {
	case f == 0: // of either sign
		return 0
	case math.IsNaN(f): // equal to nothing
		return rand.Uint64()
	}
	return math.Float64bits(f)
}

func pair(seed maphash.Seed, a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return maphash.Bytes(seed, both[:])
}
