//go:build !linux || !amd64 || purego

package clock

func counterUsable() bool { return false }

func readCounter() uint64 { return 0 }
