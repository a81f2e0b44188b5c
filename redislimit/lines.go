package redislimit

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// lines keeps this process's waiters in order, a line for each Redis key.
type lines struct {
	waiting atomic.Int64 // in all lines

	mu    sync.Mutex
	byKey map[string]*line
}

type line struct {
	waiters list.List
	cost    int64 // of them all
}

type waiter struct {
	cost int64
	// behind says whether anyone was in line when this waiter joined, and
	// unbooked is the cost of those of them who had yet to reach its head.
	behind   bool
	unbooked int64
	first    chan struct{} // closed when it reaches the head
	place    *list.Element
}

func (ls *lines) empty() bool { return ls.waiting.Load() == 0 }

func (ls *lines) has(redisKey string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byKey[redisKey] != nil
}

func (ls *lines) join(redisKey string, cost int64) *waiter {
	ls.waiting.Add(1)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	w := &waiter{cost: cost, first: make(chan struct{})}
	l := ls.byKey[redisKey]
	if w.behind = l != nil; w.behind {
		w.unbooked = l.cost - l.head().cost
	} else {
		l = new(line)
		ls.byKey[redisKey] = l
		close(w.first)
	}
	w.place = l.waiters.PushBack(w)
	l.cost += cost
	return w
}

func (ls *lines) leave(redisKey string, w *waiter) {
	ls.waiting.Add(-1)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[redisKey]
	wasFirst := l.head() == w
	l.waiters.Remove(w.place)
	l.cost -= w.cost
	if l.waiters.Len() == 0 {
		delete(ls.byKey, redisKey)
	} else if wasFirst {
		close(l.head().first)
	}
}

func (l *line) head() *waiter { return l.waiters.Front().Value.(*waiter) }
