package httplimit

import (
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/clock"
)

// wallClock tells Unix time for less than time.Now costs: it adds an
// offset to the limiters' monotonic clock.
type wallClock struct {
	monotonic *clock.Clock
	offset    atomic.Int64
	staleAt   atomic.Int64 // on monotonic; stored after offset
}

// offsetLifetime is how soon a step of the system's clock is followed.
const offsetLifetime = 10 * time.Millisecond

func (w *wallClock) unixNano() int64 {
	now := w.monotonic.Now()
	if now >= w.staleAt.Load() {
		// Both parts of one reading, so that a pause in between cannot skew them.
		reading := time.Now()
		w.offset.Store(reading.UnixNano() - int64(reading.Sub(w.monotonic.Epoch())))
		w.staleAt.Store(now + int64(offsetLifetime))
	}
	return now + w.offset.Load()
}
