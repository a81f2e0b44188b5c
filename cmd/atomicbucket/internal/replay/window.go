package replay

import (
	"time"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// A window counts each client's requests in a sliding period, exactly. As in a
// sliding log, a request leaves once it is a whole period old.
type window struct {
	period int64
	// Requests of one instant share a run, so each costs 4 bytes in a busy log.
	runs    []run
	clients []uint32 // of the requests in the period, oldest first
	counts  []struct{ now, peak uint32 }
}

type run struct {
	time     int64
	requests int
}

func newWindow(period time.Duration) *window { return &window{period: int64(period)} }

// count returns how many requests r's client has in the period that ends at r.
// Times must not decrease from call to call.
func (w *window) count(r timequeue.Request) int64 {
	for len(w.runs) > 0 && r.Time-w.runs[0].time >= w.period {
		n := w.runs[0].requests
		for _, client := range w.clients[:n] {
			w.counts[client].now--
		}
		w.runs, w.clients = w.runs[1:], w.clients[n:]
	}
	return int64(at(&w.counts, r.Client).now)
}

func (w *window) add(r timequeue.Request) {
	now := uint32(w.count(r)) + 1
	c := &w.counts[r.Client]
	c.now, c.peak = now, max(c.peak, now)
	if len(w.runs) == 0 || w.runs[len(w.runs)-1].time != r.Time {
		w.runs = append(w.runs, run{time: r.Time})
	}
	w.runs[len(w.runs)-1].requests++
	w.clients = append(w.clients, r.Client)
}

// peak returns the most requests that client had in any one period.
func (w *window) peak(client uint32) int64 { return int64(at(&w.counts, client).peak) }

// at returns a client's element of a slice that grows on demand.
func at[T any](perClient *[]T, client uint32) *T {
	if missing := int(client) + 1 - len(*perClient); missing > 0 {
		*perClient = append(*perClient, make([]T, missing)...)
	}
	return &(*perClient)[client]
}
