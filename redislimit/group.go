package redislimit

import "sync"

// A group runs goroutines until it is closed. Unlike a bare WaitGroup, it may
// be asked to start one while it is closing.
type group struct {
	mu      sync.RWMutex
	closed  bool
	running sync.WaitGroup
}

// start runs f in a goroutine, unless the group is closed.
func (g *group) start(f func()) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.closed {
		g.running.Go(f)
	}
	return !g.closed
}

// close stops new goroutines and waits for those that are running.
func (g *group) close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}
