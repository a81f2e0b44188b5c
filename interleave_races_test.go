//go:build interleave

//nolint:unparam // every act names its key, so that a plot reads alone
package atomicbucket_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	ab "github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/internal/interleave/history"
)

// acts is the vocabulary of plots, for calls under one plan.
type acts struct{ plan int }

func (do acts) call(verb history.Verb, key raceKey, cost int64, limit ab.Limit) func(*actor) {
	return func(a *actor) {
		a.Do(history.Call{Verb: verb, Plan: do.plan, Key: key.value(), Cost: cost, Limit: limit})
	}
}

func (do acts) on(verb history.Verb, key raceKey) func(*actor) {
	return do.call(verb, key, 1, ab.Limit{})
}

// deciding also notes a second reading of the clock, which where nothing is
// rebuilt is a second attempt.
func (do acts) deciding(verb history.Verb, key raceKey) func(*actor) {
	return func(a *actor) {
		do.on(verb, key)(a)
		a.note(retried, a.clockReads > 1)
	}
}

func (do acts) allow(key raceKey) func(*actor)      { return do.deciding(history.Allow, key) }
func (do acts) take(key raceKey) func(*actor)       { return do.deciding(history.Take, key) }
func (do acts) peek(key raceKey) func(*actor)       { return do.deciding(history.Peek, key) }
func (do acts) reserve(key raceKey) func(*actor)    { return do.on(history.Reserve, key) }
func (do acts) cancel(key raceKey) func(*actor)     { return do.on(history.Cancel, key) }
func (do acts) charge(key raceKey) func(*actor)     { return do.on(history.Charge, key) }
func (do acts) refund(key raceKey) func(*actor)     { return do.on(history.Refund, key) }
func (do acts) reset(key raceKey) func(*actor)      { return do.on(history.Reset, key) }
func (do acts) clearLimit(key raceKey) func(*actor) { return do.on(history.ClearKeyLimit, key) }

func (do acts) usage(key raceKey) func(*actor) { return do.on(history.Usage, key) }

func (do acts) pause(key raceKey, d time.Duration) func(*actor) {
	return do.call(history.Pause, key, int64(d), ab.Limit{})
}

func (do acts) drain(key raceKey) func(*actor) {
	return do.call(history.Take, key, 2, ab.Limit{})
}

func (do acts) ownLimit(key raceKey, limit ab.Limit) func(*actor) {
	return do.call(history.SetKeyLimit, key, 0, limit)
}

func (do acts) setLimit(limit ab.Limit) func(*actor) {
	return do.call(history.SetLimit, keyA, 0, limit)
}

func (acts) allowEach(keys ...raceKey) func(*actor) {
	var values []uint64
	for _, key := range keys {
		values = append(values, key.value())
	}
	return func(a *actor) { a.AllowEach(values...) }
}

func (acts) tick(d time.Duration) func(*actor) { return func(a *actor) { a.Advance(d) } }

func (acts) sweep(a *actor) { a.Limiter.Sweep() }

func (acts) rebuild(a *actor) { a.table.Rebuild(keyA.value()) }

func (acts) newPlan(limit ab.Limit) func(*actor) { return func(a *actor) { a.addPlan(limit) } }

// others adds n keys that are not recorded.
func (acts) others(n int) func(*actor) {
	return func(a *actor) {
		for _, key := range raceKeys().colliding[:n] {
			a.Limiter.Reserve(key, 1, 0)
		}
	}
}

// fill adds keys until the next would rebuild the shard, and it holds at least some.
func (acts) fill(keys []uint64, atLeast int) func(*actor) {
	return func(a *actor) {
		for i := 0; i < atLeast || a.table.Room(keyA.value()) > 0; i++ {
			a.Limiter.Allow(keys[i])
		}
	}
}

// fillBut adds keys until the shard has room for n more.
func (acts) fillBut(n int) func(*actor) {
	return func(a *actor) {
		for i := 0; a.table.Room(keyA.value()) > n; i++ {
			a.Limiter.Allow(raceKeys().colliding[i])
		}
	}
}

func (acts) untilJustBeforeRebase(a *actor) { a.Advance(a.table.Lifetime(keyA.value()) - time.Second) }

func (acts) untilJustBeforeOpening(a *actor) {
	a.Advance(a.table.ClosedFor(keyA.value()) - time.Second)
}

func (acts) widenDirectory(a *actor) { a.table.WidenDirectory() }

// allRaces returns every race. The table knows no algorithm, so its races are run
// only with one that is always a word and one that has rings.
func allRaces() []race {
	var all []race
	add := func(algorithm string, usual ab.Limit, races ...[]race) {
		for _, r := range slices.Concat(races...) {
			r.name, r.limit, r.preemptions = algorithm+"/"+r.name, cmp.Or(r.limit, usual), cmp.Or(r.preemptions, 2)
			if r.costly && usual.Algorithm() != ab.AlgorithmTokenBucket {
				r.preemptions--
			}
			all = append(all, r)
		}
	}
	for _, f := range allFamilies {
		races := wordRaces()
		if f == tokenBuckets || f == slidingLogs {
			races = slices.Concat(races, limitRaces(f.limit), shardRaces(f.limit), cellRaces(f.limit), against(cellChanges(f.limit), rivals(f.limit)))
		}
		if f == slidingLogs {
			races = slices.Concat(races, ringRaces(f.limit), longRingRaces(f.limit), skimRaces(f.limit), against(ringChanges(f.limit), rivals(f.limit)))
		}
		if f == tokenBuckets {
			races = slices.Concat(races, capRaces(f.limit), restoredWordRaces(f.limit))
		}
		add(fmt.Sprint(f), f.limit(2, racePeriod), races)
	}
	add(fmt.Sprint(inFlight), ab.InFlight(2), placeRaces())
	add(fmt.Sprint(calendars), ab.Calendar(2, ab.Day, time.UTC), calendarRaces())
	return all
}

const (
	raceHalf = racePeriod / 2
	raceIdle = 3 * racePeriod // leaves any key as good as new
)

// wordRaces are over one key's state.
func wordRaces() []race {
	var do acts
	return []race{{
		name:    "last token",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.allow(keyA)}, {do.take(keyA)}, {do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{retried},
	}, {
		name:        "stalled over a refill",
		setUp:       plot{do.drain(keyA)},
		callers:     []plot{{do.allow(keyA), do.take(keyA)}, {do.tick(raceIdle), do.take(keyA), do.tick(raceHalf)}},
		preemptions: 3,
		costly:      true,
		shows:       []raceEvent{retried},
	}, {
		name:        "peek",
		setUp:       plot{do.drain(keyA)},
		callers:     []plot{{do.peek(keyA), do.take(keyA)}, {do.charge(keyA), do.tick(raceHalf), do.take(keyA), do.tick(racePeriod), do.take(keyA)}},
		preemptions: 3,
		costly:      true,
		shows:       []raceEvent{retried},
	}, {
		name:    "answer on the general path",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.call(history.Peek, keyA, 0, ab.Limit{})}, {do.charge(keyA), do.tick(racePeriod)}},
	}, {
		name:    "new keys",
		costly:  true,
		callers: []plot{{do.take(keyA)}, {do.take(keyB), do.tick(raceHalf), do.take(keyA)}, {do.peek(keyA)}},
	}, {
		name:    "reset",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.take(keyA), do.take(keyA)}, {do.tick(time.Second), do.reset(keyA), do.take(keyA)}},
		shows:   []raceEvent{retried},
	}, {
		name:    "reset of a new key",
		callers: []plot{{do.take(keyA)}, {do.tick(racePeriod), do.take(keyA), do.reset(keyA)}},
	}, {
		name:    "refund",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.refund(keyA), do.allow(keyA)}, {do.allow(keyA), do.tick(raceHalf), do.charge(keyA)}},
		shows:   []raceEvent{retried},
	}, {
		name:    "cancel",
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}, {do.take(keyA), do.tick(time.Second), do.allow(keyA)}},
		shows:   []raceEvent{retried},
	}, {
		name:    "cancel and reset",
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}, {do.reset(keyA), do.drain(keyA)}},
	}, {
		name:    "reset and the first reservation",
		setUp:   plot{do.take(keyA), do.tick(raceIdle)},
		callers: []plot{{do.reserve(keyA)}, {do.reset(keyA)}},
		then:    plot{do.drain(keyA), do.cancel(keyA)},
	}, {
		name:    "batch",
		setUp:   plot{do.take(keyA), do.drain(keyB)},
		callers: []plot{{do.allowEach(keyA, keyB, keyA)}, {do.reset(keyB), do.tick(racePeriod), do.take(keyA)}},
	}, {
		name:    "batch stalled over a reset",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.allowEach(keyA)}, {do.tick(racePeriod), do.reset(keyA)}},
	}, {
		name:    "batch stalled over a refund",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.allowEach(keyA)}, {do.tick(raceIdle), do.take(keyA), do.refund(keyA), do.peek(keyA)}},
	}, {
		name:    "sweep",
		setUp:   plot{do.take(keyA), do.tick(raceIdle)},
		callers: []plot{{do.sweep}, {do.drain(keyA), do.take(keyB)}},
		shows:   []raceEvent{evicted, lostRebuild},
	}, {
		name:    "sweep of a key that is going idle",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.take(keyA)}, {do.tick(raceIdle), do.sweep, do.take(keyA)}},
		shows:   []raceEvent{evicted},
	}, {
		name:    "rebase",
		setUp:   plot{do.take(keyA), do.untilJustBeforeRebase, do.take(keyA)},
		callers: []plot{{do.take(keyA)}, {do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{rebased, lostRebuild},
	}}
}

type limitMaker func(count int64, per time.Duration) ab.Limit

// limitRaces change a limit under a caller. Only one caller in each does so,
// since changes run one at a time.
func limitRaces(limit limitMaker) []race {
	var do acts
	usual, larger, slower := limit(2, racePeriod), limit(4, racePeriod), limit(1, 2*racePeriod)
	return []race{{
		name:    "larger limit",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.setLimit(larger)}, {do.take(keyA), do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "slower limit",
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{do.setLimit(slower)}, {do.tick(racePeriod), do.take(keyA), do.take(keyB)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "limit and a sweep",
		setUp:   plot{do.take(keyA), do.take(keyB), do.tick(raceIdle), do.take(keyA)},
		callers: []plot{{do.setLimit(larger)}, {do.sweep, do.take(keyA)}},
		shows:   []raceEvent{lostRebuild, evicted},
	}, {
		name:    "limit and a cancel",
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA), do.take(keyA)}, {do.setLimit(larger)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "through a gate",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.setLimit(limit(0, racePeriod)), do.setLimit(usual)}, {do.take(keyA), do.refund(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "first limit",
		limit:   ab.Unlimited(),
		callers: []plot{{do.setLimit(usual)}, {do.take(keyA), do.drain(keyA)}},
	}, {
		name:    "own limit",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.ownLimit(keyA, larger)}, {do.take(keyA), do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "own limit cleared",
		setUp:   plot{do.ownLimit(keyA, limit(2, time.Second)), do.take(keyA)},
		callers: []plot{{do.clearLimit(keyA)}, {do.take(keyA), do.tick(time.Second), do.take(keyA)}},
		shows:   []raceEvent{lostCell},
	}, {
		name:    "own limit while another changes",
		setUp:   plot{do.ownLimit(keyA, larger), do.take(keyA)},
		callers: []plot{{do.setLimit(slower)}, {do.take(keyA), do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}}
}

// shardRaces grow, split, close and open a shard.
func shardRaces(limit limitMaker) []race {
	var do acts
	keys, larger := raceKeys(), limit(4, racePeriod)
	return []race{{
		name:    "growth",
		setUp:   plot{do.take(keyA), do.fill(keys.colliding, 0)},
		callers: []plot{{do.take(keyB)}, {do.take(keyA), do.tick(raceHalf), do.take(keyB)}},
		shows:   []raceEvent{grown, lostRebuild},
	}, {
		name:        "growth by three",
		preemptions: 1,
		setUp:       plot{do.fill(keys.colliding, 0)},
		callers:     []plot{{do.take(keyA)}, {do.take(keyB)}, {do.take(keyA)}},
		shows:       []raceEvent{grown, lostRebuild},
	}, {
		name:        "home group filled under a probe",
		preemptions: 1,
		callers:     []plot{{do.take(keyA)}, {do.drain(keyA), do.others(3)}},
		shows:       []raceEvent{retried},
	}, {
		name:    "growth under a batch",
		setUp:   plot{do.take(keyA), do.fill(keys.colliding, 0)},
		callers: []plot{{do.allowEach(keyA, keyB, keyA)}, {do.take(keyC)}},
		shows:   []raceEvent{grown, lostRebuild},
	}, {
		name:        "split",
		setUp:       plot{do.take(keyA), do.fill(keys.scattered, ab.SplitKeys)},
		callers:     []plot{{do.take(keyC)}, {do.take(keyA), do.take(keyB)}},
		preemptions: 1,
		shows:       []raceEvent{split, lostRebuild},
	}, {
		name:        "split and a new limit",
		setUp:       plot{do.take(keyA), do.fill(keys.scattered, ab.SplitKeys)},
		callers:     []plot{{do.take(keyC)}, {do.setLimit(larger)}},
		preemptions: 1,
		shows:       []raceEvent{split, lostRebuild},
	}, {
		name:    "directory",
		setUp:   plot{do.take(keyB), do.tick(raceIdle), do.take(keyA), do.widenDirectory},
		callers: []plot{{do.sweep}, {do.setLimit(larger)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "cap closing",
		maxKeys: 2,
		setUp:   plot{do.take(keyA), do.others(1)},
		callers: []plot{{do.drain(keyB)}, {do.take(keyA), do.take(keyB)}},
		pastCap: []raceKey{keyB, keyC},
		shows:   []raceEvent{closed, overflowed, lostRebuild},
	}, {
		name:    "cap opening",
		maxKeys: 2,
		setUp:   plot{do.others(2), do.take(keyA), do.untilJustBeforeOpening},
		callers: []plot{{do.take(keyA)}, {do.tick(time.Second), do.take(keyA)}},
		pastCap: []raceKey{keyA, keyB, keyC},
		shows:   []raceEvent{opened, overflowed, lostRebuild},
	}}
}

// ringRaces are for the sliding log.
func ringRaces(limit limitMaker) []race {
	var do acts
	next := do.tick(time.Millisecond)
	return []race{{
		name:    "ring growth",
		limit:   limit(20, racePeriod),
		setUp:   slices.Repeat(plot{do.take(keyA), next}, 6),
		callers: []plot{{do.take(keyA), do.take(keyA)}, {do.take(keyA), next, do.take(keyA)}},
		shows:   []raceEvent{grown, lostCell},
	}, {
		name:    "ring lapped",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.allow(keyA), do.peek(keyA)}, slices.Repeat(plot{do.tick(racePeriod), do.take(keyA), do.take(keyA)}, 5)},
		shows:   []raceEvent{retried},
	}, {
		name:    "ring cap opening",
		maxKeys: 1,
		setUp:   plot{do.others(1), do.tick(raceHalf), do.take(keyA)},
		callers: []plot{{do.take(keyA)}, {do.tick(raceHalf), do.take(keyA)}},
		pastCap: []raceKey{keyA, keyB, keyC},
		shows:   []raceEvent{evicted, overflowed},
	}, {
		name:    "shared ring and an own limit",
		maxKeys: 1,
		setUp:   plot{do.others(1), do.drain(keyA)},
		callers: []plot{{do.take(keyB)}, {do.ownLimit(keyB, limit(1, racePeriod))}},
		pastCap: []raceKey{keyA, keyB, keyC},
		shows:   []raceEvent{overflowed},
	}}
}
