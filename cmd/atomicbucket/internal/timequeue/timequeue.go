// Package timequeue sorts requests that arrive nearly in time order.
package timequeue

import (
	"cmp"
	"container/heap"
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
	seconds map[int64]*second // by start; none empty
	starts  minHeap
	spare   *second // the last one released, for its storage
}

type second []entry

type entry struct{ offset, client uint32 }

// Push adds r, which must not belong to a second that has been released.
func (q *Queue) Push(r Request) {
	offset := r.Time % int64(time.Second)
	s := q.seconds[r.Time-offset]
	if s == nil {
		s = q.open(r.Time - offset)
	}
	*s = append(*s, entry{uint32(offset), r.Client})
}

func (q *Queue) open(start int64) *second {
	if q.seconds == nil {
		q.seconds = map[int64]*second{}
	}
	s := q.spare
	if q.spare = nil; s == nil {
		s = new(second)
	}
	q.seconds[start] = s
	heap.Push(&q.starts, start)
	return s
}

// Release passes to visit, in time order, the requests of every second that
// has ended by now.
func (q *Queue) Release(now int64, visit func(Request)) {
	for len(q.starts) > 0 && q.starts[0]+int64(time.Second) <= now {
		start := q.starts[0]
		heap.Pop(&q.starts)
		s := q.seconds[start]
		delete(q.seconds, start)
		slices.SortFunc(*s, func(a, b entry) int { return cmp.Compare(a.offset, b.offset) })
		for _, e := range *s {
			visit(Request{start + int64(e.offset), e.client})
		}
		*s, q.spare = (*s)[:0], s
	}
}

// minHeap implements heap.Interface. Pop returns nothing: read the top first.
type minHeap []int64

func (h minHeap) Len() int           { return len(h) }
func (h minHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h minHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *minHeap) Push(start any)    { *h = append(*h, start.(int64)) }

func (h *minHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
