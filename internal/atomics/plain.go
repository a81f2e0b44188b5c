//go:build !interleave

package atomics

import "sync"

// Mutex is sync.Mutex.
type Mutex = sync.Mutex

func step() {}
