package httplimit

import (
	"context"
	"hash/maphash"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

const (
	maxHosts = 4096

	// evictionSample is how many hosts are searched for one that holds nothing back.
	evictionSample = 64
)

// hostName returns u's host in lower case, with its port unless that is the scheme's own.
func hostName(u *url.URL) string {
	name := strings.ToLower(u.Host)
	if u.Scheme == "https" {
		return strings.TrimSuffix(name, ":443")
	}
	return strings.TrimSuffix(name, ":80")
}

// hostTable keeps up to maxHosts hosts, by fingerprint, as a name can be of any length.
type hostTable struct {
	mu    sync.Mutex
	seed  maphash.Seed
	hosts map[uint64]*host
}

// enter returns the host called name, which is in use until its leave is called.
func (t *hostTable) enter(name string) *host {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hosts == nil {
		t.seed, t.hosts = maphash.MakeSeed(), make(map[uint64]*host)
	}
	key := maphash.String(t.seed, name)
	h := t.hosts[key]
	if h == nil {
		if len(t.hosts) == maxHosts {
			t.evict()
		}
		h = &host{head: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
		t.hosts[key] = h
	}
	h.users.Add(1)
	return h
}

// evict forgets a random host, an idle one if it finds any.
func (t *hostTable) evict() {
	now, tries := time.Now(), 0
	for key, h := range t.hosts {
		if tries++; tries == evictionSample || h.idle(now) {
			delete(t.hosts, key)
			return
		}
	}
}

// host is a quota and the line of requests that wait for it.
type host struct {
	users   atomic.Int64  // calls of RoundTrip
	waiting atomic.Int64  // those of them in line
	head    chan struct{} // held by the first in line; a channel serves its senders in order
	changed chan struct{} // wakes the first in line

	mu    sync.Mutex
	quota quota
}

func (h *host) leave() {
	h.users.Add(-1)
}

func (h *host) idle(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.users.Load() == 0 && now.After(h.quota.earliest())
}

// wait holds a request until the quota covers it or patience runs out, and
// then counts it as sent. Unless it fails, the caller must settle the request.
func (h *host) wait(ctx context.Context, patience time.Duration) error {
	h.waiting.Add(1)
	defer h.waiting.Add(-1)
	now := time.Now()
	giveUp := now.Add(patience)

	join, changed := h.head, chan struct{}(nil)
	select { // with nobody in line, this saves a timer
	case join <- struct{}{}:
		join, changed = nil, h.changed
	default:
	}
	for ; ; now = time.Now() {
		first := join == nil
		at, err := h.try(ctx, now, giveUp, first)
		if err != nil || !at.After(now) {
			if first {
				<-h.head
			}
			return err
		}
		select {
		case join <- struct{}{}:
			join, changed = nil, h.changed
		case <-changed:
		case <-time.After(at.Sub(now)):
		case <-ctx.Done():
		}
	}
}

// try returns when a request may go, and counts it as sent if that is no later than now.
func (h *host) try(ctx context.Context, now, giveUp time.Time, first bool) (time.Time, error) {
	if err := ctx.Err(); err != nil {
		return now, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	q := &h.quota
	at, best := q.earliest(), q.best(h.waiting.Load())
	if deadline, ok := ctx.Deadline(); ok {
		certain := q.stoppedUntil
		if q.inFlight() == 0 {
			certain = at
		}
		if deadline.Before(certain) && deadline.Before(giveUp) {
			return now, atomicbucket.ErrDeadline
		}
		if best.Sub(now) > deadline.Sub(now)/2 {
			best = now // a better probe is not worth the request
		}
	}
	if at = laterOf(at, best); !first || at.After(giveUp) {
		at = giveUp
	}
	if !at.After(now) {
		q.send(now)
	}
	return at, nil
}

// depart returns the ticket of a request that leaves now, and whether the host has called a stop.
func (h *host) depart() (t ticket, stopped bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return ticket{h.quota.answered}, time.Until(h.quota.stoppedUntil) > 0
}

// settle tells the quota how a request ended.
func (h *host) settle(report func(*quota)) {
	h.mu.Lock()
	report(&h.quota)
	h.mu.Unlock()
	select {
	case h.changed <- struct{}{}:
	default:
	}
}
