package atomicbucket

import (
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v3"
)

// A lazyMap is a concurrent map from fingerprints that takes no memory until
// it is first written.
type lazyMap[V any] struct {
	atomic.Pointer[xsync.MapOf[fingerprint, V]]
}

func (m *lazyMap[V]) get(fp fingerprint) (value V) {
	if entries := m.Load(); entries != nil {
		value, _ = entries.Load(fp)
	}
	return value
}

func (m *lazyMap[V]) writable() *xsync.MapOf[fingerprint, V] {
	if m.Load() == nil {
		// A fingerprint is a seeded hash already.
		m.CompareAndSwap(nil, xsync.NewMapOfWithHasher[fingerprint, V](func(fp fingerprint, _ uint64) uint64 { return fp }))
	}
	return m.Load()
}

func (m *lazyMap[V]) each(yield func(fingerprint, V) bool) {
	if entries := m.Load(); entries != nil {
		entries.Range(yield)
	}
}
