//go:build purego

package keybytes

// ComparableReflects says whether maphash.Comparable works by reflection, which
// is slow, allocates and makes keys escape.
const ComparableReflects = true
