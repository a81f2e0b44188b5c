package history

import (
	"maps"
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/model"
)

// A Spec says what one key's calls may answer, taken one at a time.
//
// A call takes effect at one moment, and is judged by the exact model at some
// reading of the clock between its start and that moment. A call that changes
// the key is never judged at an earlier time than the change before it.
type Spec struct {
	// Shared is for a key that may be past the cap, which can be refused at any time.
	Shared bool
	// Loose checks only Allowed of a call during which the clock moved. If a
	// word is spent from and refunded while a caller stalls, that caller's
	// decision still holds, but its details are as of before the stall.
	Loose bool

	times   []time.Time
	initial model.Limit
	returns []Op // the calls that give budget back
}

// Spec returns the specification for one key's history.
func (r *Recorder) Spec(ops []Op) *Spec {
	returns := slices.DeleteFunc(slices.Clone(ops), func(op Op) bool {
		return op.Verb != Reset && op.Verb != Refund && op.Verb != Cancel
	})
	return &Spec{times: r.Times(), initial: model.LimitOf(r.initial), returns: returns}
}

// A State is a key after some calls. It is immutable.
type State struct {
	key model.Key
	// If doubtful, a cancel has returned an unknown part of a grant, and what
	// the key has spent lies between key and strictest.
	doubtful  bool
	strictest model.Key

	common  model.Limit // the limit of the keys that have none of their own
	pinned  bool
	reached int             // the latest tick at which a call has been judged
	held    map[int]holding // by client
}

// A holding is a reservation that has been granted and not cancelled.
type holding struct {
	model.Reservation
	cost  int64
	after model.Key // as the grant left it
	// uncertain says that it may return anything from nothing to its cost: the
	// limit has changed, or budget was being given back while it was made.
	uncertain bool
}

// Start returns the state of a key that has had no calls.
func (s *Spec) Start() State { return State{key: model.New(s.initial), common: s.initial} }

// Equal reports whether the same calls may follow both states.
func (st State) Equal(other State) bool {
	return st.reached == other.reached && st.common == other.common && st.pinned == other.pinned && st.key.Equal(other.key) &&
		st.doubtful == other.doubtful && (!st.doubtful || st.strictest.Equal(other.strictest)) &&
		maps.EqualFunc(st.held, other.held, func(a, b holding) bool {
			return a.cost == b.cost && a.uncertain == b.uncertain && a.after.Equal(b.after)
		})
}

// Step returns every state that op can lead to: none, if it cannot come next.
func (s *Spec) Step(st State, op Op) []State {
	if op.Last < st.reached {
		return nil
	}
	var states []State
	for tick := op.First; tick <= op.Last; tick++ {
		at := st
		at.reached = max(st.reached, tick)
		for _, next := range s.stepAt(at, op, tick) {
			if !slices.ContainsFunc(states, next.Equal) {
				states = append(states, next)
			}
		}
	}
	return states
}

func (s *Spec) stepAt(st State, op Op, tick int) []State {
	now := s.times[tick]
	switch op.Verb {
	case Charge:
		return st.adjusted(now, func(k model.Key) model.Key { return k.Charge(now, op.Cost) })
	case Refund:
		return st.refunded(now, op.Cost)
	case Reset:
		states := st.adjusted(now, func(k model.Key) model.Key { return k.Reset(now) })
		states[0].held, states[0].doubtful = nil, false
		return states
	case Cancel:
		return st.cancel(now, op.Client)
	case SetLimit:
		if st.common = model.LimitOf(op.Limit); st.pinned {
			return []State{st}
		}
		return st.under(now, st.common)
	case SetKeyLimit:
		st.pinned = true
		return st.under(now, model.LimitOf(op.Limit))
	case ClearKeyLimit:
		st.pinned = false
		return st.under(now, st.common)
	}
	return s.decide(st, op, tick)
}

func (s *Spec) decide(st State, op Op, tick int) []State {
	now := s.times[tick]
	if !op.Got.Allowed && (s.Shared || st.doubtful && !st.strictest.Peek(now, op.Cost).Allowed) {
		return []State{st}
	}
	doubtful := st.doubtful && !st.strictest.Idle(now)
	after, err := st.key.FollowAllow(now, op.Cost, op.Got.Allowed)
	detailed := !s.Shared && !doubtful && (!s.Loose || op.First == op.Last)
	switch {
	case detailed && op.Verb == Peek:
		err = st.key.CheckPeek(now, op.Cost, op.Got)
	case detailed && op.Verb == Take:
		after, err = st.key.FollowTake(now, op.Cost, op.Got)
	case detailed && op.Verb == Reserve && op.Got.Allowed:
		_, _, err = st.key.FollowReserve(now, op.Cost, 0, op.Got, 0)
	}
	switch {
	case err != nil:
		return nil
	case !op.Got.Allowed || op.Verb == Peek:
		return []State{st}
	case op.Verb == Reserve:
		h := holding{cost: op.Cost, after: after}
		_, h.Reservation, _ = st.key.FollowReserve(now, op.Cost, 0, op.Got, 0)
		h.uncertain = doubtful || slices.ContainsFunc(s.returns, func(other Op) bool { return Overlap(other, op) })
		st.held = st.cloneHeld()
		st.held[op.Client] = h
	}
	if st.key, st.doubtful = after, doubtful; doubtful {
		st.strictest = chargedInFull(st.strictest, now, op.Cost)
	}
	return []State{st}
}

// chargedInFull returns a key at least as strict as any after a charge. A log
// stops at full, so there it is one that has just spent everything.
func chargedInFull(k model.Key, now time.Time, cost int64) model.Key {
	if limit := k.Limit(); limit.Algorithm == model.SlidingLog && !k.Peek(now, cost).Allowed {
		return k.Reset(now).Charge(now, limit.Count)
	}
	return k.Charge(now, cost)
}

func (st State) cloneHeld() map[int]holding {
	held := map[int]holding{}
	maps.Copy(held, st.held)
	return held
}

func (st State) changed(change func(model.Key) model.Key) State {
	if st.key = change(st.key); st.doubtful {
		st.strictest = change(st.strictest)
	}
	return st
}

// adjusted returns the state after a change. If that makes no difference, the
// call may have written nothing, and then it holds no later call to its time.
func (st State) adjusted(now time.Time, change func(model.Key) model.Key) []State {
	next := st.changed(change)
	if next.key.Limit().Count > 0 && next.key.Peek(now, 1) == st.key.Peek(now, 1) {
		return []State{next, st}
	}
	return []State{next}
}

func (st State) refunded(now time.Time, n int64) []State {
	return st.adjusted(now, func(k model.Key) model.Key { return k.Refund(now, n) })
}

func (st State) cancel(now time.Time, client int) []State {
	h, ok := st.held[client]
	if !ok {
		return []State{st}
	}
	st.held = st.cloneHeld()
	delete(st.held, client)
	if !h.uncertain && !st.doubtful {
		return st.adjusted(now, func(k model.Key) model.Key { return k.Cancel(now, h.Reservation) })
	}

	states := []State{st}
	if algorithm := st.key.Limit().Algorithm; algorithm != model.FixedWindow && algorithm != model.SlidingCounter {
		if !st.doubtful {
			st.doubtful, st.strictest = true, st.key
		}
		st.key = st.key.Refund(now, h.cost)
		return append(states, st)
	}
	for n := range h.cost {
		states = append(states, st.refunded(now, n+1)...)
	}
	return states
}

func (st State) under(now time.Time, limit model.Limit) []State {
	if limit != st.key.Limit() {
		st = st.changed(func(k model.Key) model.Key { return k.SetLimit(now, limit) })
		st.held = st.cloneHeld()
		for client, h := range st.held {
			h.uncertain = true
			st.held[client] = h
		}
	}
	return []State{st}
}

// Overlap reports whether each of two calls began before the other ended.
func Overlap(a, b Op) bool { return a.Began < b.Ended && b.Began < a.Ended }

// Admits reports whether a short history is linearizable, by trying every order.
func (s *Spec) Admits(ops []Op) bool { return s.admitsFrom(s.Start(), ops) }

func (s *Spec) admitsFrom(st State, ops []Op) bool {
	for i, op := range ops {
		if slices.ContainsFunc(ops, func(other Op) bool { return other.Ended < op.Began }) {
			continue
		}
		for _, next := range s.Step(st, op) {
			if s.admitsFrom(next, slices.Delete(slices.Clone(ops), i, i+1)) {
				return true
			}
		}
	}
	return len(ops) == 0
}
