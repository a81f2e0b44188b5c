//go:build interleave

package atomics

import (
	"runtime"
	"sync"
)

// Yield is called, if set, before every shared access. Blocked says that the
// caller is waiting for a Mutex, and cannot go on until another caller has.
var Yield func(blocked bool)

func step() {
	if Yield != nil {
		Yield(false)
	}
}

// A Mutex is a sync.Mutex that waits by yielding.
type Mutex struct{ sync.Mutex }

// Lock takes the mutex.
func (m *Mutex) Lock() {
	step()
	for !m.TryLock() {
		if Yield != nil {
			Yield(true)
		} else {
			runtime.Gosched()
		}
	}
}
