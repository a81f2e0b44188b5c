package main

import (
	"strings"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// A pairs is a table that times something of ours beside the plainer thing that it stands in for.
type pairs struct{ *table }

const plainer = "without"

// swap adds a row in which two contenders take the same load.
func (t pairs) swap(name string, s *scene, with, without contender, work load, targets ...target) {
	t.addRow(name, []cell{s.timeOf(with, work), s.timeOf(without, work)}, targets...)
}

// calls adds a row in which one contender makes two different calls.
func (t pairs) calls(name string, s *scene, c contender, with, without string, targets ...target) {
	t.addRow(name, []cell{s.timeOf(c, load{call: with}), s.timeOf(c, load{call: without})}, targets...)
}

func (p *plan) features() {
	t := pairs{p.grid("features", "ns a call", "with", plainer)}
	t.paired = true
	p.givingBack(t)
	p.calendar(t)
	p.plans(t)
	p.refusals(t)
	p.options(t)
}

func (p *plan) givingBack(t pairs) {
	const name = "`Reserve` and `Cancel` against `Take`, "
	near := within(2.5, plainer)
	for _, keys := range []int{1, 10_000} {
		t.calls(name+keyCount(keys), p.filled(keys, roomy), plain, "Reserve, Cancel", "Take", near)
	}
	t.calls(name+"`Bucket`", p.filled(1, roomy), ourBucket(tokenBucket, ""), "Reserve, Cancel", "Take", near)
	for _, a := range []algorithm{fixedWindow, slidingCounter, slidingLog} {
		t.calls(name+a.name, p.filled(10_000, roomy), ours(stringKeys, a, ""), "Reserve, Cancel", "Take", near)
	}
}

func (p *plan) options(t pairs) {
	for _, option := range []struct {
		name    string
		option  atomicbucket.Option
		targets []target
	}{
		{"`WithDecisionCounts`", atomicbucket.WithDecisionCounts(), []target{within(1.3, plainer)}},
		{"`WithSnapshots`", atomicbucket.WithSnapshots(), nil},
		{"`WithClock(time.Now)`", atomicbucket.WithClock(time.Now), nil},
	} {
		with := ours(stringKeys, tokenBucket, ", "+strings.Trim(option.name, "`"), option.option)
		for _, keys := range []int{1, 10_000, million} {
			t.swap(option.name+", "+keyCount(keys), p.filled(keys, roomy), with, plain, load{}, option.targets...)
		}
		t.swap(option.name+", 10,000 keys, all cores", p.filled(10_000, roomy), with, plain, load{goroutines: allCores}, option.targets...)
	}
	atCap := p.scene(scene{name: "at the cap", policy: roomy, keys: million, maxKeys: million / 4, passes: 1, live: true})
	for _, part := range []pattern{uniformOver("tracked keys", 0, 0.2), uniformOver("keys past it", 0.5, 1)} {
		work := load{pattern: part}
		t.addRow("at the key cap, "+part.name, []cell{atCap.timeOf(plain, work), p.filled(million, roomy).timeOf(plain, work)})
	}
}
