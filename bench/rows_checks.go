package main

import (
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// This file has the rows in which the token bucket stands beside its peers.

func (p *plan) checks() {
	t := p.lineUp("checks", "ns a check", append(slices.Clone(field), lossy, floor)...)
	exact, deciding := t.with(field...), t.with(append(slices.Clone(field), lossy)...)
	t.time("one key, granted", p.filled(1, roomy), load{}, faster(5), within(1.5, "floor"), fasterThan("lossy", 1.8))
	deciding.time("one key, refused", p.filled(1, strict), load{refused: true}, faster(5), fasterThan("lossy", 1.8))
	t.time("one key, all cores", p.filled(1, roomy), load{goroutines: allCores}, faster(2))
	for _, size := range []struct {
		keys    int
		targets []target // for uniform keys on one core
	}{
		{10_000, []target{faster(5), within(2, "floor")}},
		{million, []target{faster(5)}},
	} {
		s, name := p.filled(size.keys, roomy), keyCount(size.keys)
		t.time(name+", uniform", s, load{}, size.targets...)
		t.time(name+", uniform, all cores", s, load{goroutines: allCores}, faster(3))
		t.time(name+", Zipf", s, load{pattern: zipf}, faster(3))
		t.time(name+", Zipf, all cores", s, load{pattern: zipf, goroutines: allCores}, faster(3))
	}
	deciding.time("only new keys", p.newKeys(), load{passes: 1}, faster(3))
	// Only the maps round x/time/rate can be presized.
	presized := p.empty("new keys, presized", setup{policy: roomy, keys: million, presize: million})
	t.with(field[:3]...).time("only new keys, peers presized", presized, load{passes: 1})
	exact.add("steady churn, CPU time", p.churn(), churn, 0, faster(2.5))
	// Only throttled has a cap, which it keeps by forgetting the oldest key.
	t.with(plain, contender{}, contender{}, contender{}, throttledGCRA).time("a flood past the cap", p.pastTheCap(), load{passes: 1})
	exact.time("`Take`, one key", p.filled(1, roomy), load{call: "Take"}, faster(2))
	exact.time("`Take`, 10,000 keys", p.filled(10_000, roomy), load{call: "Take"}, faster(2))

	// The others can only loop, as they do in the row for uniform keys.
	s := p.filled(million, roomy)
	cells := []cell{s.timeOf(plain, load{call: "AllowEach"})}
	for _, c := range t.contenders[1:] {
		cells = append(cells, s.timeOf(c, load{}))
	}
	t.addRow("`AllowEach`, 1,000,000 keys", cells, faster(10))
}

func (p *plan) churn() *scene {
	live := churnBatch * int((churnLife+churnSweep)/churnTick)
	return p.empty("churn", setup{policy: policy{1, churnLife, 1}, keys: churnKeys, presize: live, sweep: churnSweep})
}

// pastTheCap is a scene that is about to be given ten times its cap in keys.
func (p *plan) pastTheCap() *scene {
	return p.empty("past the cap", setup{policy: roomy, keys: million, maxKeys: million / 10})
}

func (p *plan) bucket() {
	t := p.lineUp("bucket", "ns a call", ourBucket(tokenBucket, ""), oneRateLimiter)
	one := p.filled(1, roomy)
	t.time("`Allow`, granted", one, load{}, faster(5))
	t.time("`Allow`, refused", p.filled(1, strict), load{refused: true}, faster(5))
	t.time("`Allow`, all cores", one, load{goroutines: allCores})
	t.time("`Wait`", one, load{call: "Wait"}, faster(3))
	t.time("`Reserve`", one, load{call: "Reserve"}, faster(3))
	t.time("`SetLimit`", p.forCall("SetLimit", 1, roomy), load{call: "SetLimit", requests: 1 << 15})
}

func (p *plan) stripes() {
	striped := ourBucket(tokenBucket, ", WithStripes", atomicbucket.WithStripes())
	t := p.lineUp("stripes", "ns a call", striped, ourBucket(tokenBucket, ""), oneRateLimiter)
	t.columns[1] = column{heading: "plain Bucket"}
	// A global limit is a high one. The calls are so quick that it takes more to time them.
	s, work := p.filled(1, generous), load{requests: 4 * usualRequests}
	t.time("one core", s, work)
	oneCore := t.rows[0]
	work.goroutines = allCores
	t.time("all cores", s, work, faster(20), fasterThan("plain Bucket", 3), fasterThanRow(oneCore, 1.7))
	spent := p.forCall("Allow", 1, policy{1, time.Hour, 1 << 16})
	t.time("all cores, refused", spent, load{goroutines: allCores, drain: true})
}

func (p *plan) memory() {
	t := p.lineUp("memory", "memory", field...)
	// A small table may spend 2 MB more, to be quick.
	t.add("bytes a key, 10,000 keys", p.filled(10_000, roomy), bytesPerKey, 0, atMost(32+2e6/10_000))
	for _, keys := range []int{100_000, million} {
		t.add("bytes a key, "+keyCount(keys), p.filled(keys, roomy), bytesPerKey, 0, atMost(32))
	}
	growing := p.empty("growing, weighed", setup{policy: roomy, keys: 4 * million})
	t.with(plain).add("bytes a key, the most from 100,000 to 4,000,000", growing, worstBytesPerKey, 0, atMost(32))
	t.with(plain).add("bytes, no keys", p.empty("no keys", setup{policy: roomy}), emptyBytes, 0, atMost(4000))
	t.add("allocations, a known key", p.filled(10_000, roomy), load{}.probe(), allocations, atMost(0))
	t.add("allocations, a new key", p.newKeys(), load{passes: 1}.probe(), allocations)
	t.add("collector's CPU ms a cycle, 1,000,000 keys", p.filled(million, roomy), collection, 0)
}

func (p *plan) latency() {
	// The other two peers led no row here, and take the longest.
	t := p.lineUp("latency", "µs", plain, field[1], field[2], throttledGCRA, emptyCall)
	growing := p.empty("growing", setup{policy: roomy, keys: million})
	for figure, name := range []string{p50: "p50", p99: "p99", p9999: "p99.99", slowest: "maximum"} {
		var targets []target
		if figure == p9999 {
			targets = append(targets, atMost(100))
		}
		t.add("growing to 1,000,000 keys, "+name, growing, onceEach("Allow"), figure, targets...)
	}
	for figure, name := range []string{p50: "p50", p99: "p99", p9999: "p99.99"} {
		t.add("500,000 a second over 1,000,000 keys, "+name, p.filled(million, roomy), offered, figure)
	}
}

func (p *plan) control() {
	t := p.lineUp("waiting", "ns, with budget in hand", field[:3]...)
	for _, keys := range []int{1, 10_000} {
		for _, call := range []string{"Wait", "Reserve"} {
			t.time("`"+call+"`, "+keyCount(keys), p.filled(keys, roomy), load{call: call}, faster(3))
		}
	}
	t.add("`Wait`, allocations", p.filled(10_000, roomy), load{call: "Wait"}.probe(), allocations, atMost(0))
	t.add("`Reserve`, allocations", p.filled(10_000, roomy), load{call: "Reserve"}.probe(), allocations)

	t = p.lineUp("pacing", "% off 50,000 a second", ourBucket(tokenBucket, ""), inexact(oneRateLimiter))
	line := func(limit policy) *scene {
		return p.scene(scene{name: "a line at " + limit.String(), policy: limit, keys: 1, rounds: 3})
	}
	t.add("token bucket, burst 1", line(policy{50_000, time.Second, 1}), pacing, 0, atMost(1))
	t.with(ourBucket(leakyBucket, "")).add("leaky bucket, capacity 1,000", line(policy{50_000, time.Second, 1000}), pacing, 0, atMost(1))

	t = p.lineUp("snapshots", "ms for 1,000,000 keys", ours(stringKeys, tokenBucket, ", WithSnapshots", atomicbucket.WithSnapshots()))
	for figure, name := range []string{save: "`Save`", restore: "`Restore`", saveFile: "`SaveFile`", restoreFile: "`RestoreFile`"} {
		t.add(name, p.filled(million, roomy), snapshots, figure, atMost(1000))
	}
}

func (p *plan) scale() {
	t := p.lineUp("scale", "ns a check", field...)
	for _, keys := range []int{100, 100_000} {
		t.time(keyCount(keys), p.filled(keys, roomy), load{})
	}
	// Filling the peers would take a fifth of the whole run.
	t.with(plain).time(keyCount(4*million), p.filled(4*million, roomy), load{})
	for _, keys := range []int{1, 10_000} {
		t.time(keyCount(keys)+", 1,024 goroutines", p.filled(keys, roomy), load{goroutines: 1024})
	}
	t.time("10,000 keys, refused", p.filled(10_000, strict), load{refused: true})
	t.time("10,000 keys, idle between requests", p.filled(10_000, generous), load{})
	t.time("10,000 keys, 7 every 2 minutes", p.filled(10_000, uneven), load{})
}

func (p *plan) keyTypes() {
	t := p.lineUp("key-types", "ns a check", field[:3]...)
	p.addKeyType(t, "`uint64`", integerKeys, 1, 10_000)
	p.addKeyType(t, "`netip.Addr`", addressKeys, 1, 10_000, million)
	p.addKeyType(t, "struct", structKeys, 1, 10_000)
	t.with(oursWithBytes, field[1], field[2]).time("`BytesKey`, 10,000 keys", p.filled(10_000, roomy), load{})
}

func (p *plan) addKeyType[K comparable](t lineUp, name string, keys keyType[K], counts ...int) {
	t = t.with(ours(keys, tokenBucket, ""), rateInMutexMap(keys), rateInXsyncMap(keys))
	for _, n := range counts {
		s := p.scene(scene{name: name + ", " + keyCount(n), policy: roomy, keys: n, passes: 1, live: true})
		t.time(s.name, s, load{})
	}
}

func (p *plan) portable() {
	purego := ours(stringKeys, tokenBucket, ", purego")
	purego.portable = true
	t := p.lineUp("portable", "ns a check", slices.Concat([]contender{purego}, exactPeers)...)
	for _, keys := range []int{1, 10_000, million} {
		t.time(keyCount(keys), p.filled(keys, roomy), load{})
	}
}
