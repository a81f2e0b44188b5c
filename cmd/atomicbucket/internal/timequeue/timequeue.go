// Package timequeue sorts requests that arrive nearly in time order.
package timequeue

import (
	"cmp"
	"slices"
	"time"
)

// A Request is all that a rate limiter needs to know of one.
type Request struct {
	Time   int64  // Unix nanoseconds, not negative
	Client uint32 // clients are numbered from 0, without gaps
}

// A Queue holds requests until their second is over, at 8 bytes each. The zero
// Queue is empty and ready to use.
type Queue struct {
	seconds []second // ascending, none empty
	spare   []entry  // the last released second's storage
}

type second struct {
	start   int64
	entries []entry
}

type entry struct{ offset, client uint32 }

// Push adds r, which must not belong to a second that has been released.
func (q *Queue) Push(r Request) {
	offset := r.Time % int64(time.Second)
	start := r.Time - offset
	i := len(q.seconds) - 1
	if i < 0 || q.seconds[i].start != start {
		var found bool
		i, found = slices.BinarySearchFunc(q.seconds, start, func(s second, start int64) int {
			return cmp.Compare(s.start, start)
		})
		if !found {
			q.seconds = slices.Insert(q.seconds, i, second{start, q.spare})
			q.spare = nil
		}
	}
	q.seconds[i].entries = append(q.seconds[i].entries, entry{uint32(offset), r.Client})
}

// Release passes to visit, in time order, the requests of every second that
// has ended by now.
func (q *Queue) Release(now int64, visit func(Request)) {
	for len(q.seconds) > 0 && q.seconds[0].start+int64(time.Second) <= now {
		s := q.seconds[0]
		q.seconds[0] = second{}
		q.seconds = q.seconds[1:]
		slices.SortFunc(s.entries, func(a, b entry) int { return cmp.Compare(a.offset, b.offset) })
		for _, e := range s.entries {
			visit(Request{s.start + int64(e.offset), e.client})
		}
		q.spare = s.entries[:0]
	}
}
