//go:build interleave

package atomicbucket_test

import (
	"slices"
	"time"

	ab "github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/internal/interleave/history"
)

// against returns a race between each change and each rival. Either is a race of
// one caller. The rival's runs second, and its events must show in every race.
func against(changes, rivals []race) (races []race) {
	for _, change := range changes {
		for _, rival := range rivals {
			r := change
			r.name += " against " + rival.name
			r.callers, r.shows = slices.Concat(change.callers, rival.callers), slices.Concat(change.shows, rival.shows)
			r.then, r.mayWait = rival.then, change.mayWait && rival.mayWait
			races = append(races, r)
		}
	}
	return races
}

// rivals are what can befall keyA while a caller is changing it.
func rivals(limit limitMaker) []race {
	var do acts
	return []race{
		{name: "a grant", callers: []plot{{do.take(keyA), do.peek(keyA)}}},
		{name: "a yes or a no", callers: []plot{{do.allow(keyA), do.allow(keyA)}}},
		{name: "a pause", callers: []plot{{do.pause(keyA, time.Second), do.usage(keyA)}}, shows: []raceEvent{newCell}},
		{name: "a reset", callers: []plot{{do.reset(keyA), do.take(keyA)}}},
		{name: "a rebuild", callers: []plot{{do.rebuild, do.take(keyA)}}, shows: []raceEvent{lostRebuild}},
		{name: "an eviction", callers: []plot{{do.tick(raceIdle), do.sweep, do.take(keyA)}}},
		{name: "a new limit", callers: []plot{{do.setLimit(limit(2, 4*racePeriod)), do.usage(keyA)}}, then: plot{do.tick(raceHalf)}, mayWait: true},
	}
}

// restoredWordRaces change a bucket's terms while its word is spent from and then, at a
// later time, put back as it was. A CAS alone cannot tell.
func restoredWordRaces(limit limitMaker) (races []race) {
	do, other := acts{}, acts{plan: 1}
	usual, slower := limit(2, racePeriod), limit(2, 4*racePeriod)
	restore := plot{do.tick(raceHalf), do.take(keyA), do.reset(keyA)}
	for _, r := range []race{
		{name: "pause", callers: []plot{{do.pause(keyA, raceHalf)}}},
		{name: "own limit", callers: []plot{{do.ownLimit(keyA, slower)}}},
		{name: "own limit of a cell", setUp: plot{do.ownLimit(keyA, usual)}, callers: []plot{{do.ownLimit(keyA, slower)}}},
		{name: "plan", plans: []ab.Limit{slower}, callers: []plot{{other.take(keyA)}}},
	} {
		r.name += " over a restored word"
		r.setUp, r.callers = append(r.setUp, do.take(keyA)), append(r.callers, restore)
		r.then, r.shows = plot{do.usage(keyA), do.peek(keyA)}, []raceEvent{newCell}
		races = append(races, r)
	}
	return races
}

// cellChanges give a key a cell, replace its cell, or give back to it.
func cellChanges(limit limitMaker) []race {
	do, other := acts{}, acts{plan: 1}
	smaller, larger := limit(1, racePeriod), limit(4, racePeriod)
	return []race{{
		name:    "pause",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.pause(keyA, raceHalf)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "own limit for a new key",
		callers: []plot{{do.ownLimit(keyA, larger)}},
		shows:   []raceEvent{newCell},
		mayWait: true,
	}, {
		name:    "smaller plan",
		plans:   []ab.Limit{smaller},
		setUp:   plot{do.drain(keyA)},
		callers: []plot{{other.take(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "plan for a key with a cell",
		plans:   []ab.Limit{larger},
		setUp:   plot{other.take(keyA), other.pause(keyA, time.Second)},
		callers: []plot{{do.peek(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "own limit cleared",
		setUp:   plot{do.ownLimit(keyA, larger), do.drain(keyA)},
		callers: []plot{{do.clearLimit(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "cancel",
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}},
	}, {
		name:    "cancel of what is set aside",
		setUp:   plot{do.call(history.Reserve, keyA, 2, ab.Limit{}), do.ownLimit(keyA, smaller)},
		callers: []plot{{do.cancel(keyA)}},
	}}
}

// ringChanges give a sliding log a ring, append to it, replace it or credit it.
func ringChanges(limit limitMaker) []race {
	do, other := acts{}, acts{plan: 1}
	next := do.tick(time.Millisecond)
	grants := func(n int) plot { return slices.Repeat(plot{do.take(keyA), next}, n) }
	return []race{{
		name:    "second grant",
		setUp:   grants(1),
		callers: []plot{{do.take(keyA), do.usage(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "second grant, for a yes or a no",
		setUp:   grants(1),
		callers: []plot{{do.allow(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "second grant under another plan",
		plans:   []ab.Limit{limit(4, 2*racePeriod)},
		setUp:   plot{other.take(keyA), next},
		callers: []plot{{other.take(keyA), do.tick(racePeriod), do.usage(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "append",
		limit:   limit(3, racePeriod),
		setUp:   grants(2),
		callers: []plot{{do.take(keyA)}},
	}, {
		name:    "ring growth",
		limit:   limit(20, racePeriod),
		setUp:   slices.Concat(plot{do.call(history.Take, keyA, 12, ab.Limit{}), next}, grants(6)),
		callers: []plot{{do.take(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "cancel in a ring",
		limit:   limit(4, racePeriod),
		setUp:   slices.Concat(plot{do.reserve(keyA), next}, grants(2)),
		callers: []plot{{do.cancel(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "cancel in a long ring",
		limit:   limit(20, racePeriod),
		setUp:   slices.Concat(plot{do.call(history.Reserve, keyA, 12, ab.Limit{}), next}, grants(7)),
		callers: []plot{{do.cancel(keyA)}},
		shows:   []raceEvent{credited},
	}}
}

// longRingRaces change a long ring under a caller that is reading it.
func longRingRaces(limit limitMaker) []race {
	var do acts
	const count = 20
	next := do.tick(time.Millisecond)
	full := slices.Concat(slices.Repeat(plot{do.allow(keyA), next}, count-1), plot{do.tick(raceHalf), do.reserve(keyA)})
	lap := slices.Concat(plot{do.tick(raceHalf)}, slices.Repeat(plot{do.allow(keyA)}, count-1))
	cancel := plot{do.cancel(keyA), next}
	races := []race{
		{name: "long ring lapped under a cancel", callers: []plot{{do.cancel(keyA)}, lap}, shows: []raceEvent{credited}},
		{name: "long ring lapped under a peek", callers: []plot{{do.peek(keyA)}, lap}, shows: []raceEvent{retried}},
		{name: "long ring credited under a peek", callers: []plot{cancel, {do.peek(keyA)}}, shows: []raceEvent{retried}},
		{name: "long ring credited under the general path", callers: []plot{cancel, {do.call(history.Peek, keyA, 0, ab.Limit{})}}},
	}
	for i := range races {
		races[i].limit, races[i].setUp, races[i].preemptions = limit(count, racePeriod), full, 1
	}
	return races
}

// skimRaces are over the answers that a ring gives without a search.
func skimRaces(limit limitMaker) (races []race) {
	var do acts
	next := do.tick(time.Millisecond)
	allowN := func(n int64) func(*actor) { return do.call(history.Allow, keyA, n, ab.Limit{}) }
	grants := func(n int) plot { return slices.Repeat(plot{do.allow(keyA), next}, n) }
	for _, ring := range []struct {
		name    string
		count   int
		changed raceEvent
	}{{"short", 3, newCell}, {"long", 20, credited}} {
		full := slices.Concat(plot{do.reserve(keyA), next}, grants(ring.count-1))
		twice := plot{do.allow(keyA), do.allow(keyA)}
		for _, r := range []race{
			{name: "a cancel", callers: []plot{{do.cancel(keyA), do.allow(keyA)}, twice}, shows: []raceEvent{ring.changed}},
			{name: "a cancel and a rebuild", callers: []plot{{do.cancel(keyA)}, {do.allow(keyA), do.rebuild, do.allow(keyA)}}, preemptions: 1},
			{name: "a larger limit", callers: []plot{{do.setLimit(limit(int64(ring.count+1), racePeriod))}, twice}, preemptions: 1},
			{name: "an expiry", callers: []plot{{do.tick(racePeriod - time.Duration(ring.count)*time.Millisecond), do.allow(keyA)}, twice}},
		} {
			r.name, r.limit, r.setUp = ring.name+" ring found full under "+r.name, limit(int64(ring.count), racePeriod), full
			races = append(races, r)
		}
	}
	// A light ring of a million, which two more large grants would overflow.
	light := slices.Concat(grants(3), plot{allowN(600_000), do.tick(racePeriod + time.Millisecond)})
	return append(races, race{
		name:    "light ring copied before it overflows",
		limit:   limit(1_000_000, racePeriod),
		setUp:   light,
		callers: []plot{{allowN(600_000), allowN(400_000)}, {do.allow(keyA), allowN(400_000)}},
		shows:   []raceEvent{newCell, lostCell},
	}, race{
		name:    "ring with one grant turned back into a word",
		limit:   limit(3, racePeriod),
		setUp:   slices.Concat(grants(1), plot{do.tick(raceHalf), do.reserve(keyA), do.tick(raceHalf)}),
		callers: []plot{{do.allow(keyA), do.cancel(keyA)}, {do.sweep, do.take(keyA)}},
		then:    plot{do.tick(raceHalf), do.usage(keyA)},
		shows:   []raceEvent{lostRebuild},
	}, race{
		name:    "ring appended to under a peek",
		limit:   limit(3, racePeriod),
		setUp:   slices.Concat(grants(1), plot{do.tick(raceHalf)}, grants(1)),
		callers: []plot{{do.peek(keyA)}, {do.take(keyA), do.tick(raceHalf)}},
		shows:   []raceEvent{retried},
	}, race{
		name:    "clock read before others append",
		limit:   limit(4, racePeriod),
		setUp:   grants(2),
		callers: []plot{{do.allow(keyA)}, {do.tick(raceHalf), do.allow(keyA)}},
		then:    plot{do.tick(raceHalf), do.take(keyA)},
	})
}

// cellRaces are those of cells that no single change and rival make.
func cellRaces(limit limitMaker) []race {
	do, other := acts{}, acts{plan: 1}
	larger := limit(4, racePeriod)
	return []race{{
		name:    "cell half gained",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.pause(keyA, raceHalf)}, {do.take(keyA), do.take(keyB)}},
		shows:   []raceEvent{lostGain},
	}, {
		name:    "cell gained under a blocked request",
		setUp:   plot{do.take(keyA)},
		callers: []plot{{do.ownLimit(keyA, larger), do.rebuild}, {do.charge(keyA)}},
		shows:   []raceEvent{lostGain},
	}, {
		name:    "pause ended in a cell that a rebuild has copied",
		setUp:   plot{do.pause(keyA, raceHalf)},
		callers: []plot{{do.reset(keyA), do.allow(keyA)}, {do.rebuild}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "cell used under a stalled rebuild",
		setUp:   plot{do.take(keyA), do.pause(keyA, time.Second)},
		callers: []plot{{do.setLimit(limit(2, 4*racePeriod))}, {do.tick(raceHalf), do.take(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "two rebuilders of a cell that goes idle",
		setUp:   plot{do.take(keyA), do.pause(keyA, time.Second)},
		callers: []plot{{do.rebuild, do.take(keyA)}, {do.tick(raceIdle), do.rebuild}},
		shows:   []raceEvent{lostRebuild, evicted},
	}, {
		name:    "cell retired by the loser",
		setUp:   plot{do.take(keyA), do.pause(keyA, time.Second)},
		callers: []plot{{do.rebuild}, {do.rebuild, do.tick(time.Second)}},
		shows:   []raceEvent{stranded},
	}, {
		name:    "plans meet at a new key",
		plans:   []ab.Limit{larger},
		setUp:   plot{other.take(keyB)},
		callers: []plot{{do.drain(keyA)}, {other.take(keyA), do.rebuild}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "usage under another plan, of a key with nothing but what is set aside",
		plans:   []ab.Limit{limit(4, 8*racePeriod)},
		setUp:   plot{other.call(history.Take, keyA, 4, ab.Limit{}), do.peek(keyA), do.tick(raceIdle)},
		callers: []plot{{other.usage(keyA)}, {do.rebuild}},
	}, {
		name:    "plans tag one group",
		plans:   []ab.Limit{larger},
		setUp:   plot{other.take(keyC)},
		callers: []plot{{do.drain(keyB)}, {other.drain(keyA), other.take(keyA)}},
	}, {
		name:    "first use of a plan",
		setUp:   plot{do.take(keyA), do.newPlan(larger)},
		callers: []plot{{other.take(keyA)}, {do.take(keyA), do.rebuild}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "two limits at once",
		plans:   []ab.Limit{larger},
		setUp:   plot{do.take(keyA), other.take(keyB)},
		callers: []plot{{do.setLimit(limit(3, racePeriod))}, {other.setLimit(limit(1, racePeriod))}},
		mayWait: true,
	}}
}

// capRaces are over the counts that decide who gets a slot.
func capRaces(limit limitMaker) []race {
	do, other := acts{}, acts{plan: 1}
	keys := []raceKey{keyA, keyB, keyC}
	return []race{{
		name:    "last claim",
		setUp:   plot{do.fillBut(1)},
		callers: []plot{{do.take(keyA)}, {do.take(keyB), do.take(keyC)}},
		shows:   []raceEvent{grown},
	}, {
		name:    "last key under the cap",
		maxKeys: 2,
		setUp:   plot{do.others(1)},
		callers: []plot{{do.drain(keyA)}, {do.take(keyB), do.take(keyC), do.take(keyA)}},
		pastCap: keys,
		shows:   []raceEvent{closed, overflowed},
	}, {
		name:    "room made at the cap",
		maxKeys: 2,
		setUp:   plot{do.others(2), do.tick(raceIdle)},
		callers: []plot{{do.drain(keyA)}, {do.take(keyB)}},
		pastCap: keys, // the count lags an eviction
		shows:   []raceEvent{evicted, lostRebuild},
	}, {
		name:    "pause past the cap",
		maxKeys: 2,
		setUp:   plot{do.others(2), do.take(keyA)},
		callers: []plot{{do.pause(keyA, time.Second/2)}, {do.take(keyA), do.take(keyA)}},
		then:    plot{do.tick(time.Second / 2)},
		pastCap: keys,
		shows:   []raceEvent{overflowed, newCell},
	}, {
		name:    "a plan's first overflow words",
		plans:   []ab.Limit{limit(3, racePeriod)},
		maxKeys: 2,
		setUp:   plot{do.others(2), do.take(keyA)},
		callers: []plot{{other.drain(keyA)}, {do.take(keyA)}},
		pastCap: keys,
		shows:   []raceEvent{overflowed, lostRebuild},
	}, {
		name:    "plans meet past the cap",
		plans:   []ab.Limit{limit(3, racePeriod)},
		maxKeys: 2,
		setUp:   plot{do.others(2), do.take(keyA), other.take(keyA), do.tick(raceHalf - time.Millisecond)},
		callers: []plot{{other.drain(keyA)}, {do.take(keyA)}},
		pastCap: keys,
		shows:   []raceEvent{overflowed},
	}}
}

// placeRaces are for requests in flight, of which two may be.
func placeRaces() []race {
	do, other := acts{}, acts{plan: 1}
	visit := plot{do.reserve(keyA), do.cancel(keyA)}
	return []race{{
		name:    "last place",
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA), do.reserve(keyA)}, visit, {do.reserve(keyA)}},
	}, {
		name:    "sweep",
		setUp:   slices.Concat(visit, plot{do.tick(raceIdle)}),
		callers: []plot{{do.reserve(keyA), do.reserve(keyA), do.cancel(keyA)}, {do.sweep}},
		shows:   []raceEvent{evicted, lostRebuild},
	}, {
		name:    "smaller limit",
		setUp:   plot{do.reserve(keyA), do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}, {do.setLimit(ab.InFlight(1)), do.reserve(keyA)}},
		shows:   []raceEvent{lostRebuild},
	}, {
		name:    "plan",
		plans:   []ab.Limit{ab.InFlight(3)},
		setUp:   plot{do.reserve(keyA), do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}, {other.reserve(keyA), do.rebuild, do.cancel(keyA)}},
		shows:   []raceEvent{newCell},
	}, {
		name:    "cap",
		maxKeys: 1,
		setUp:   plot{do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA), do.reserve(keyA)}, {do.reserve(keyB), do.reserve(keyC)}},
		pastCap: []raceKey{keyA, keyB, keyC},
		shows:   []raceEvent{evicted, overflowed},
	}}
}

// calendarRaces cross midnight.
func calendarRaces() []race {
	var do acts
	const untilLate = 24*time.Hour - 2*time.Second
	return []race{{
		name:    "midnight",
		setUp:   plot{do.tick(untilLate), do.take(keyA)},
		callers: []plot{{do.take(keyA), do.take(keyA)}, {do.tick(time.Second), do.take(keyA), do.sweep}},
		shows:   []raceEvent{retried},
	}, {
		name:    "refund at midnight",
		setUp:   plot{do.tick(untilLate), do.drain(keyA)},
		callers: []plot{{do.refund(keyA)}, {do.tick(time.Second), do.take(keyB)}},
	}, {
		name:    "new limit at midnight",
		setUp:   plot{do.tick(untilLate), do.drain(keyA)},
		callers: []plot{{do.setLimit(ab.Calendar(3, ab.Day, time.UTC))}, {do.tick(time.Second), do.take(keyB)}},
	}, {
		name:    "cancel at midnight",
		setUp:   plot{do.tick(untilLate), do.reserve(keyA)},
		callers: []plot{{do.cancel(keyA)}, {do.tick(time.Second), do.take(keyA), do.rebuild}},
		shows:   []raceEvent{lostRebuild},
	}}
}
