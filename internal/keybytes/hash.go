package keybytes

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/cespare/xxhash/v2"
)

// StableSum returns XXH64 of a key's bytes, which is the same in every process.
func (l Layout[K]) StableSum(seed uint64, key *K) uint64 {
	var digest xxhash.Digest
	var scratch [maxHead]byte
	digest.ResetWithSeed(seed)
	for i := range l.parts {
		head, tail := l.spell(scratch[:0], key, i)
		if len(head) > 0 {
			_, _ = digest.Write(head) // a Digest never fails
		}
		if len(tail) > 0 {
			_, _ = digest.WriteString(tail)
		}
	}
	return digest.Sum64()
}

// Sum hashes a key's bytes with maphash, in which collisions cannot be crafted.
func (l Layout[K]) Sum(seed maphash.Seed, key *K) (sum uint64) {
	var scratch [maxHead + 8 + 8]byte
	for i := range l.parts {
		head, tail := l.spell(scratch[:0], key, i)
		if len(l.parts) == 1 && len(head) == 0 {
			return maphash.String(seed, tail)
		}
		head = binary.LittleEndian.AppendUint64(head, maphash.String(seed, tail))
		sum = maphash.Bytes(seed, binary.LittleEndian.AppendUint64(head, sum))
	}
	return sum
}
