package replay

import (
	"encoding/binary"
	"time"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// A window counts each client's requests in a sliding period, exactly. As in a
// sliding log, a request leaves once it is a whole period old.
type window struct {
	period int64
	counts []struct{ now, peak uint32 }
	// chunks hold the requests in the period, oldest first, as two varints each:
	// the time since the request before, and the client. That is about 5 bytes,
	// which matters when the period is a day.
	chunks          [][]byte
	newest, expired int64 // the times of the last request added and the last to leave
}

const (
	chunkSize = 16 << 10
	maxEntry  = binary.MaxVarintLen64 + binary.MaxVarintLen32
)

func newWindow(period time.Duration) *window {
	return &window{period: int64(period), chunks: [][]byte{nil}}
}

// count returns how many requests r's client has in the period that ends at r.
// Times must not decrease from call to call.
func (w *window) count(r timequeue.Request) int64 {
	for len(w.chunks[0]) > 0 || len(w.chunks) > 1 {
		oldest := w.chunks[0]
		if len(oldest) == 0 {
			w.chunks[0], w.chunks = nil, w.chunks[1:]
			continue
		}
		gap, n := binary.Uvarint(oldest)
		if r.Time-w.expired-int64(gap) < w.period {
			break
		}
		client, m := binary.Uvarint(oldest[n:])
		w.counts[client].now--
		w.chunks[0], w.expired = oldest[n+m:], w.expired+int64(gap)
	}
	return int64(at(&w.counts, r.Client).now)
}

func (w *window) add(r timequeue.Request) {
	now := uint32(w.count(r)) + 1
	c := &w.counts[r.Client]
	c.now, c.peak = now, max(c.peak, now)
	if last := w.chunks[len(w.chunks)-1]; cap(last)-len(last) < maxEntry {
		w.chunks = append(w.chunks, make([]byte, 0, chunkSize))
	}
	last := &w.chunks[len(w.chunks)-1]
	*last = binary.AppendUvarint(binary.AppendUvarint(*last, uint64(r.Time-w.newest)), uint64(r.Client))
	w.newest = r.Time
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
