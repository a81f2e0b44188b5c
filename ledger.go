package atomicbucket

import (
	"sync/atomic"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
)

// A ledger notes the rare events that a key's word cannot show, but that an
// outstanding ticket or a waiter must know of. Checks never read it.
type ledger struct {
	// A key's lock is held to change its note, together with the change to its
	// word that the note records or depends on.
	locks   [ledgerLocks]atomics.Mutex
	notes   lazyMap[note]
	size    atomic.Int64
	sweepAt atomic.Int64 // the size at which a writer sweeps
	serials atomic.Uint64
	// ticketsOut is set once any ticket has been issued, before which a Reset needs no note.
	ticketsOut atomic.Bool
}

const ledgerLocks = 64

// A note is what the ledger knows of one key. The zero note is none.
type note struct {
	serial uint64
	// reset says that the note began with a Reset, which voids older tickets.
	reset bool
	// shifted is how far, in all, cancels have moved the grants behind them
	// forward. Those grants refill that much sooner than their tickets say.
	shifted     uint64
	pausedUntil int64
	unpinned    handover // the key's last return from a limit of its own
	expires     int64    // when every ticket that it bears on has run out
}

// A mark is the part of a note that a ticket keeps, to see later what changed.
type mark struct{ serial, shifted, unpinned uint64 }

func (l *ledger) noteOn(fp fingerprint) note {
	if l.size.Load() == 0 {
		return note{}
	}
	return l.notes.get(fp)
}

// mark fills in a zero mark for a key. It must come before the grant that its
// ticket is for, so that no event after the grant is missed.
func (l *ledger) mark(fp fingerprint, m *mark) (pausedUntil int64) {
	if !l.ticketsOut.Load() {
		l.ticketsOut.Store(true)
	}
	if l.size.Load() == 0 {
		return 0
	}
	n := l.notes.get(fp)
	*m = mark{n.serial, n.shifted, n.unpinned.from}
	return n.pausedUntil
}

// voids reports whether the key was reset after the mark was made.
func (n note) voids(m mark) bool { return n.reset && n.serial != m.serial }

func (n note) unpinnedSince(m mark) handover {
	if n.unpinned.from == m.unpinned {
		return handover{}
	}
	return n.unpinned
}

// bearsOnTickets reports whether an event could matter to a ticket, given when
// the key would otherwise have been idle. It must come after the event, so that
// no ticket issued before it is missed.
func (l *ledger) bearsOnTickets(n note, wasIdleAt, now int64) bool {
	return max(wasIdleAt, n.expires) > now && l.ticketsOut.Load()
}

// amend calls edit with a key's note, under a lock on that key. Edit returns
// the note to keep; if full is true, it should not start one.
func (c *core) amend(fp fingerprint, edit func(n note, full bool) note) {
	l := &c.ledger
	// Notes may outlive their keys, so they have a cap of their own.
	added := l.rewrite(fp, func(n note) note { return edit(n, n == note{} && l.size.Load()/2 >= c.maxKeys) })
	if added {
		c.armSweeper()
		if size, at := l.size.Load(), l.sweepAt.Load(); size > at && l.sweepAt.CompareAndSwap(at, 2*size) {
			l.sweep(c.clock.Now())
		}
	}
}

func (l *ledger) rewrite(fp fingerprint, edit func(note) note) (added bool) {
	lock := &l.locks[fp%ledgerLocks]
	lock.Lock()
	defer lock.Unlock()
	old := l.noteOn(fp)
	n := edit(old)
	switch {
	case n == old:
		return false
	case n == note{}:
		l.notes.Load().Delete(fp)
		l.size.Add(-1)
		return false
	case n.serial == 0:
		n.serial = l.serials.Add(1)
	}
	if added = old == (note{}); added {
		l.size.Add(1)
	}
	l.notes.writable().Store(fp, n)
	return added
}

// sweep drops the notes that have expired, and reports whether any are left.
func (l *ledger) sweep(now int64) bool {
	for fp := range l.notes.each {
		l.rewrite(fp, func(n note) note {
			if n.expires <= now {
				return note{}
			}
			return n
		})
	}
	size := l.size.Load()
	l.sweepAt.Store(2 * size)
	return size > 0
}
