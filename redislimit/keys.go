package redislimit

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/atomicbucket/atomicbucket"
)

const (
	// keyPrefix carries the version of the key layout and of the scripts' state.
	keyPrefix = "atomicbucket:v1:"

	maxNameLength = 128
	digestLength  = 16
)

// checkName keeps out braces, which would steer every key to one cluster slot,
// and whatever would need quoting in a SCAN pattern or an ACL.
func checkName(name string) error {
	unusual := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-/:", r)
	}
	if name == "" || len(name) > maxNameLength || strings.ContainsFunc(name, unusual) {
		return fmt.Errorf("redislimit: the name %.*q must be 1 to %d ASCII letters, digits or any of \"._-/:\"", maxNameLength, name, maxNameLength)
	}
	return nil
}

// redisKey returns the name under which Redis holds key. The limiter's name is
// hashed too, so that one user's keys in two limiters cannot be matched up.
func (l *Limiter[K]) redisKey(algorithm atomicbucket.Algorithm, key K) string {
	text := append(make([]byte, 0, 256), keyPrefix...)
	text = append(append(text, l.name...), ':')
	text = append(append(text, algorithm.String()...), ':')
	digest := sha256.Sum256(l.layout.Append(text, key))
	return string(hex.AppendEncode(text, digest[:digestLength]))
}

// probeKey returns a key that no limiter uses, in the cluster slot of redisKey.
func probeKey(redisKey string) string {
	return redisKey[:len(redisKey)-2*digestLength] + "probe:{" + redisKey + "}"
}
