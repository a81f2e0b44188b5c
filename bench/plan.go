package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/atomicbucket/atomicbucket"
)

// A plan is every table, and the scenes that their rows are measured in.
type plan struct {
	tables []*table
	scenes []*scene
}

const million = 1_000_000

var (
	plain      = ours(stringKeys, tokenBucket, "")
	exactPeers = []contender{rateInMutexMap(stringKeys), rateInXsyncMap(stringKeys), sethvargo, throttledGCRA, ulule}
	field      = slices.Concat([]contender{plain}, exactPeers)

	allCores = runtime.GOMAXPROCS(0)
)

// newPlan fills no sliding log beyond longestLog entries.
func newPlan(longestLog int) *plan {
	p := new(plan)
	p.checks()
	p.bucket()
	p.memory()
	p.latency()
	p.algorithms()
	p.slidingLog(longestLog)
	p.cost()
	p.control()
	p.scale()
	p.keyTypes()
	p.options()
	p.portable()
	p.entryPoints()
	return p
}

// scene returns the plan's scene that is like s, adding s if there is none.
func (p *plan) scene(s scene) *scene {
	for _, known := range p.scenes {
		if known.name == s.name {
			return known
		}
	}
	switch {
	case s.rounds > 0:
	case s.keys > million:
		s.rounds = 1
	case s.keys > sharedAbove:
		s.rounds = 3
	default:
		s.rounds = 5
	}
	p.scenes = append(p.scenes, &s)
	return &s
}

// filled is a scene in which each key has made one request.
func (p *plan) filled(keys int, limit policy) *scene {
	return p.scene(scene{
		name:  fmt.Sprintf("%s at %v", keyCount(keys), limit),
		setup: setup{policy: limit, keys: keys}, passes: 1, live: limit != generous,
	})
}

// empty is a scene in which the keys are yet to come.
func (p *plan) empty(name string, s setup) *scene {
	return p.scene(scene{name: name, setup: s, live: s.sweep == 0})
}

func keyCount(keys int) string {
	if keys == 1 {
		return "one key"
	}
	return humanize.Comma(int64(keys)) + " keys"
}

// A lineUp is a table whose columns are the same contenders in every row.
type lineUp struct {
	*table
	contenders []contender
}

// lineUp adds a table. The first contender is ours, and exact ones that are not ours are peers.
func (p *plan) lineUp(name, corner string, contenders ...contender) lineUp {
	t := &table{name: name, corner: corner, columns: []column{{heading: "ours"}}}
	for _, c := range contenders[1:] {
		if c.name == plain.name {
			t.columns = append(t.columns, column{heading: "token bucket"})
		} else {
			t.columns = append(t.columns, column{c.name, c.exact})
		}
	}
	p.tables = append(p.tables, t)
	return lineUp{t, contenders}
}

// grid adds a table of our own figures.
func (p *plan) grid(name, corner string, headings ...string) *table {
	t := &table{name: name, corner: corner}
	for _, heading := range headings {
		t.columns = append(t.columns, column{heading: heading})
	}
	p.tables = append(p.tables, t)
	return t
}

// with returns the table with other contenders in its first columns. The rest are
// blank, as is that of a zero contender.
func (l lineUp) with(contenders ...contender) lineUp { return lineUp{l.table, contenders} }

func (l lineUp) add(name string, s *scene, p probe, figure int, targets ...target) {
	cells := make([]cell, len(l.columns))
	for i, c := range l.contenders {
		if c.build != nil {
			cells[i] = cell{s.result(c, p), figure}
		}
	}
	l.rows = append(l.rows, &row{name: name, cells: cells, targets: targets})
}

func (l lineUp) time(name string, s *scene, work load, targets ...target) {
	l.add(name, s, work.probe(), nanoseconds, targets...)
}

func (p *plan) newKeys() *scene {
	return p.empty("new keys", setup{policy: roomy, keys: million})
}

func (p *plan) churn() *scene {
	live := churnBatch * int((churnLife+churnSweep)/churnTick)
	return p.empty("churn", setup{policy{1, churnLife, 1}, churnKeys, live, churnSweep})
}

func (p *plan) checks() {
	t := p.lineUp("checks", "ns a check", append(slices.Clone(field), lossy)...)
	t.time("one key, granted", p.filled(1, roomy), load{}, faster(3), fasterThan("lossy", 1.8))
	t.time("one key, refused", p.filled(1, strict), load{refused: true}, faster(3), fasterThan("lossy", 1.8))
	t.time("one key, all cores", p.filled(1, roomy), load{goroutines: allCores}, faster(2))
	for _, keys := range []int{10_000, million} {
		for _, pattern := range []pattern{uniform, zipf} {
			name := keyCount(keys) + ", " + pattern.name
			t.time(name, p.filled(keys, roomy), load{pattern: pattern}, faster(3))
			t.time(name+", all cores", p.filled(keys, roomy), load{pattern: pattern, goroutines: allCores}, faster(3))
		}
	}
	t.time("only new keys", p.newKeys(), load{passes: 1}, faster(2))
	exact := t.with(field...)
	presized := p.empty("new keys, presized", setup{policy: roomy, keys: million, presize: million})
	exact.time("only new keys, peers presized", presized, load{passes: 1})
	exact.add("steady churn, CPU time", p.churn(), churn, 0, faster(2))
	exact.time("`Take`, one key", p.filled(1, roomy), load{call: "Take"}, faster(2))
	exact.time("`Take`, 10,000 keys", p.filled(10_000, roomy), load{call: "Take"}, faster(2))
	t.with(plain).time("`AllowEach`, 1,000,000 keys", p.filled(million, roomy), load{call: "AllowEach"}, faster(10))
	// The others can only loop, as they do in the row for uniform keys.
	each := t.rows[len(t.rows)-1]
	for i, c := range t.contenders[1:] {
		each.cells[i+1].result = p.filled(million, roomy).result(c, load{}.probe())
	}
}

func (p *plan) bucket() {
	t := p.lineUp("bucket", "ns a call", ourBucket(tokenBucket), oneRateLimiter)
	one := p.filled(1, roomy)
	t.time("`Allow`, granted", one, load{}, faster(5))
	t.time("`Allow`, refused", p.filled(1, strict), load{refused: true}, faster(5))
	t.time("`Allow`, all cores", one, load{goroutines: allCores})
	t.time("`Wait`", one, load{call: "Wait"}, faster(3))
	t.time("`Reserve`", one, load{call: "Reserve"}, faster(3))
	t.time("`SetLimit`", p.forCall("SetLimit", 1, roomy), load{call: "SetLimit", requests: 1 << 15})
}

func (p *plan) memory() {
	t := p.lineUp("memory", "memory", field...)
	for _, keys := range []int{10_000, 100_000, million, 4 * million} {
		t.add("bytes a key, "+keyCount(keys), p.filled(keys, roomy), bytesPerKey, 0, atMost(32))
	}
	growing := p.empty("growing, weighed", setup{policy: roomy, keys: 4 * million})
	t.with(plain).add("bytes a key, the most from 10,000 to 4,000,000", growing, worstBytesPerKey, 0, atMost(32))
	t.with(plain).add("bytes, no keys", p.empty("no keys", setup{policy: roomy}), emptyBytes, 0, atMost(4000))
	t.add("allocations, a known key", p.filled(10_000, roomy), load{}.probe(), allocations, atMost(0))
	t.add("allocations, a new key", p.newKeys(), load{passes: 1}.probe(), allocations)
	t.add("collector's CPU ms a cycle, 4,000,000 keys", p.filled(4*million, roomy), collection, 0)
}

func (p *plan) latency() {
	t := p.lineUp("latency", "µs", append(slices.Clone(field), emptyCall)...)
	growing := p.empty("growing", setup{policy: roomy, keys: 4 * million})
	for figure, name := range []string{p50: "p50", p99: "p99", p9999: "p99.99", slowest: "maximum"} {
		var targets []target
		if figure == p9999 {
			targets = append(targets, atMost(100))
		}
		t.add("growing to 4,000,000 keys, "+name, growing, growth, figure, targets...)
	}
	for figure, name := range []string{p50: "p50", p99: "p99", p9999: "p99.99"} {
		t.add("500,000 a second over 1,000,000 keys, "+name, p.filled(million, roomy), offered, figure)
	}
}

func (p *plan) algorithms() {
	near := within(1.3, "token bucket")
	leaky := p.lineUp("leaky-bucket", "ns a check", ours(stringKeys, leakyBucket, ""), plain)
	for _, keys := range []int{1, 10_000} {
		leaky.time(keyCount(keys)+", granted", p.filled(keys, generous), load{mostly: true}, near)
	}
	for _, keys := range []int{1, 10_000, million} {
		leaky.time(keyCount(keys)+", refused", p.filled(keys, strict), load{refused: true}, near)
	}
	leaky.time("only new keys", p.newKeys(), load{passes: 1}, near)
	leaky.add("bytes a key, 1,000,000 keys", p.filled(million, roomy), bytesPerKey, 0, atMost(32))

	for _, t := range []lineUp{
		p.lineUp("fixed-window", "ns a check", ours(stringKeys, fixedWindow, ""), plain, sethvargo, ulule),
		p.lineUp("sliding-counter", "ns a check", ours(stringKeys, slidingCounter, ""), plain, httprateCounter),
	} {
		t.time("one key, granted", p.filled(1, roomy), load{}, faster(3), near)
		t.time("one key, refused", p.filled(1, strict), load{refused: true}, faster(3), near)
		t.time("one key, all cores", p.filled(1, roomy), load{goroutines: allCores}, faster(3), near)
		t.time("10,000 keys", p.filled(10_000, roomy), load{}, faster(3), near)
		t.time("1,000,000 keys, uniform", p.filled(million, roomy), load{}, faster(3), near)
		t.time("1,000,000 keys, Zipf", p.filled(million, roomy), load{pattern: zipf}, faster(3), near)
		t.time("1,000,000 keys, all cores", p.filled(million, roomy), load{goroutines: allCores}, faster(3), near)
		t.time("only new keys", p.newKeys(), load{passes: 1}, faster(3), near)
		t.time("`Take`, 10,000 keys", p.filled(10_000, roomy), load{call: "Take"}, faster(3), near)
		t.add("bytes a key, 1,000,000 keys", p.filled(million, roomy), bytesPerKey, 0, atMost(32))
	}
}

func (p *plan) slidingLog(longest int) {
	t := p.lineUp("sliding-log", "ns a check", ours(stringKeys, slidingLog, ""), sliceLog)
	for _, log := range []struct {
		count, keys int
		// Over slidingKeys, a log with so short a window never fills.
		slidingKeys int
		window      time.Duration
	}{
		{10, 10_000, 100_000, time.Millisecond},
		{1000, 1000, 1000, time.Millisecond},
		{million, 1, 1, 4 * time.Millisecond},
	} {
		name := func(state string, keys int) string {
			return fmt.Sprintf("count %s, %s, %s", humanize.Comma(int64(log.count)), keyCount(keys), state)
		}
		count := min(log.count, longest)
		long := setup{policy: policy{count, time.Hour, count}, keys: log.keys}
		filling := p.scene(scene{name: name("filling", log.keys), setup: long, passes: 1, live: true, rounds: 3})
		t.time(filling.name, filling, load{passes: count - 1}, faster(2))
		full := p.scene(scene{name: name("full", log.keys), setup: long, passes: count, live: true, rounds: 3})
		t.time(full.name, full, load{refused: true}, faster(2))
		short := setup{policy: policy{log.count, log.window, log.count}, keys: log.slidingKeys}
		sliding := p.scene(scene{name: name("sliding", log.slidingKeys), setup: short, passes: 1})
		t.time(sliding.name, sliding, load{}, faster(2))
		t.time(sliding.name+", all cores", sliding, load{goroutines: allCores}, faster(2))
	}
	t.time("count 1,000,000, 1,000,000 keys", p.filled(million, roomy), load{}, faster(2))
	t.add("bytes a key after one request", p.filled(million, roomy), bytesPerKey, 0, atMost(200))
}

// granting returns a policy under which an algorithm grants a key's requests back to back.
func granting(a algorithm) policy {
	if a.name == leakyBucket.name {
		return generous
	}
	return roomy
}

func (p *plan) cost() {
	t := p.grid("cost", "algorithm", "ns a grant, 10,000 keys", "ns a refusal, 10,000 keys", "ns a refusal, 1,000,000 keys", "bytes a key")
	for _, a := range algorithms {
		c, limit, refusals := ours(stringKeys, a, ""), granting(a), load{refused: true}.probe()
		t.rows = append(t.rows, &row{name: a.name, cells: []cell{
			{result: p.filled(10_000, limit).result(c, load{mostly: limit == generous}.probe())},
			{result: p.filled(10_000, strict).result(c, refusals)},
			{result: p.filled(million, strict).result(c, refusals)},
			{result: p.filled(million, roomy).result(c, bytesPerKey)},
		}})
	}
}

func (p *plan) control() {
	t := p.lineUp("waiting", "with budget in hand", field[:3]...)
	for _, keys := range []int{1, 10_000} {
		for _, call := range []string{"Wait", "Reserve"} {
			t.time(fmt.Sprintf("`%s`, %s, ns", call, keyCount(keys)), p.filled(keys, roomy), load{call: call}, faster(3))
		}
	}
	t.add("`Wait`, allocations", p.filled(10_000, roomy), load{call: "Wait"}.probe(), allocations, atMost(0))
	t.add("`Reserve`, allocations", p.filled(10_000, roomy), load{call: "Reserve"}.probe(), allocations)

	t = p.lineUp("pacing", "% off 50,000 a second", ourBucket(tokenBucket), inexact(oneRateLimiter))
	line := func(burst int) *scene {
		return p.scene(scene{name: fmt.Sprint("line of ", burst), setup: setup{policy: policy{50_000, time.Second, burst}, keys: 1}, rounds: 3})
	}
	t.add("token bucket, burst 1", line(1), pacing, 0, atMost(1))
	t.with(ourBucket(leakyBucket)).add("leaky bucket, capacity 1,000", line(1000), pacing, 0, atMost(1))

	t = p.lineUp("snapshots", "ms for 1,000,000 keys", ours(stringKeys, tokenBucket, ", snapshots", atomicbucket.WithSnapshots()))
	for figure, name := range []string{save: "`Save`", restore: "`Restore`", saveFile: "`SaveFile`", restoreFile: "`RestoreFile`"} {
		t.add(name, p.filled(million, roomy), snapshots, figure, atMost(1000))
	}
}

func (p *plan) scale() {
	t := p.lineUp("scale", "ns a check", field...)
	for _, keys := range []int{100, 100_000, 4 * million} {
		t.time(keyCount(keys), p.filled(keys, roomy), load{})
	}
	// Each peer takes some 20 s here, so only the two that lead at 4,000,000 run.
	t.with(plain, contender{}, contender{}, sethvargo, throttledGCRA).time(keyCount(10*million), p.filled(10*million, roomy), load{})
	for _, keys := range []int{1, 10_000} {
		t.time(keyCount(keys)+", 1,024 goroutines", p.filled(keys, roomy), load{goroutines: 1024})
	}
	t.time("10,000 keys, refused", p.filled(10_000, strict), load{refused: true})
	t.time("10,000 keys, idle between requests", p.filled(10_000, generous), load{})
	t.time("10,000 keys, 7 every 2 minutes", p.filled(10_000, uneven), load{})
}

func (p *plan) keyTypes() {
	t := p.lineUp("key-types", "ns a check", field[:3]...)
	addKeyType(p, t, "`uint64`", integerKeys)
	addKeyType(p, t, "`netip.Addr`", addressKeys)
	addKeyType(p, t, "struct", structKeys)
	t.with(oursWithBytes, field[1], field[2]).time("`BytesKey`, 10,000 keys", p.filled(10_000, roomy), load{})
}

func addKeyType[K comparable](p *plan, t lineUp, name string, keys keyType[K]) {
	t = t.with(ours(keys, tokenBucket, ""), rateInMutexMap(keys), rateInXsyncMap(keys))
	for _, n := range []int{1, 10_000, million} {
		s := p.scene(scene{name: name + ", " + keyCount(n), setup: setup{policy: roomy, keys: n}, passes: 1, live: true})
		t.time(s.name, s, load{})
	}
}

func (p *plan) options() {
	t := p.lineUp("options", "ns a check", plain, plain)
	t.columns = []column{{heading: "with"}, {heading: "plain"}}
	for _, option := range []struct {
		name    string
		option  atomicbucket.Option
		targets []target
	}{
		{"`WithDecisionCounts`", atomicbucket.WithDecisionCounts(), []target{within(1.3, "plain")}},
		{"`WithSnapshots`", atomicbucket.WithSnapshots(), nil},
		{"`WithClock(time.Now)`", atomicbucket.WithClock(time.Now), nil},
	} {
		t := t.with(ours(stringKeys, tokenBucket, ", "+option.name, option.option), plain)
		t.time(option.name+", one key", p.filled(1, roomy), load{}, option.targets...)
		t.time(option.name+", 10,000 keys", p.filled(10_000, roomy), load{}, option.targets...)
		t.time(option.name+", 10,000 keys, all cores", p.filled(10_000, roomy), load{goroutines: allCores}, option.targets...)
		t.time(option.name+", 1,000,000 keys", p.filled(million, roomy), load{}, option.targets...)
	}
	t = t.with(oursAtCap, plain)
	t.time("`WithMaxKeys`, at the cap, tracked keys", p.filled(million, roomy), load{pattern: uniformOver("the first fifth", 0, 0.2)})
	t.time("`WithMaxKeys`, at the cap, keys past it", p.filled(million, roomy), load{pattern: uniformOver("the last half", 0.5, 1)})
}

func (p *plan) portable() {
	purego := ours(stringKeys, tokenBucket, ", purego")
	purego.portable = true
	t := p.lineUp("portable", "ns a check", slices.Concat([]contender{purego}, exactPeers)...)
	for _, keys := range []int{1, 10_000, million} {
		t.time(keyCount(keys), p.filled(keys, roomy), load{})
	}
}

// forCall is a scene for one entry point alone, which may leave the keys in any state.
func (p *plan) forCall(call string, keys int, limit policy) *scene {
	return p.scene(scene{
		name:  fmt.Sprintf("%s on %s at %v", call, keyCount(keys), limit),
		setup: setup{policy: limit, keys: keys}, passes: 1, rounds: 3,
	})
}

func (p *plan) entryPoints() {
	var names []string
	for _, a := range algorithms {
		names = append(names, a.name)
	}
	keyed := p.grid("limiter-calls", "ns, 10,000 keys", names...)
	unkeyed := p.grid("bucket-calls", "ns", names...)
	add := func(t *table, call string, keys, requests int, contender func(algorithm) contender) {
		r := &row{name: "`" + call + "`", cells: make([]cell, len(algorithms))}
		for i, a := range algorithms {
			if call == "Pause" && a.name != tokenBucket.name && a.name != leakyBucket.name {
				continue
			}
			limit := granting(a)
			work := load{call: call, requests: requests, mostly: limit == generous}
			r.cells[i].result = p.forCall(call, keys, limit).result(contender(a), work.probe())
		}
		t.rows = append(t.rows, r)
	}
	const quick, slow, wholeTable = 1 << 15, 1 << 8, 1 << 4
	for _, c := range []struct {
		call           string
		keyed, unkeyed int // requests, or 0 to leave the call out
	}{
		{"Allow", quick, quick},
		{"AllowN", quick, quick},
		{"AllowEach", quick, 0},
		{"Take", quick, quick},
		{"TakeContext", quick, quick},
		{"Peek", quick, quick},
		{"PeekContext", quick, 0},
		{"HoldContext", quick, 0},
		{"Wait", quick, quick},
		{"WaitN", quick, quick},
		{"Reserve", quick, quick},
		{"Reserve, Wait", quick, quick},
		{"Reserve, Cancel", quick, quick},
		{"Reserve, Settle", quick, quick},
		{"Claim, TakeAll", quick, quick},
		{"Charge", quick, quick},
		{"Allow, Refund", quick, quick},
		{"Allow, Reset", quick, quick},
		{"Pause", quick, quick},
		{"SetKeyLimit, ClearKeyLimit", slow, 0},
		{"SetLimit", wholeTable, quick / 8},
		{"Sweep", wholeTable, 0},
		{"Stats", slow, quick},
		{"Len", quick, 0},
		{"Limit", quick, 0},
	} {
		add(keyed, c.call, 10_000, c.keyed, func(a algorithm) contender { return ours(stringKeys, a, "") })
		if c.unkeyed > 0 {
			add(unkeyed, c.call, 1, c.unkeyed, ourBucket)
		}
	}
}
