package main

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/dustin/go-humanize"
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
	p.stripes()
	p.memory()
	p.latency()
	p.floods()
	p.algorithms()
	p.slidingLog(longestLog)
	p.inFlight()
	p.cost()
	p.control()
	p.scale()
	p.keyTypes()
	p.features()
	p.everyKey()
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
		s.rounds = 5
	default:
		s.rounds = 15
	}
	p.scenes = append(p.scenes, &s)
	return &s
}

// filled is a scene in which each key has made one request.
func (p *plan) filled(keys int, limit policy) *scene {
	return p.scene(scene{
		name:   fmt.Sprintf("%s at %v", keyCount(keys), limit),
		policy: limit, keys: keys, passes: 1, live: limit != generous,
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
	l.addRow(name, cells, targets...)
}

func (l lineUp) time(name string, s *scene, work load, targets ...target) {
	l.add(name, s, work.probe(), nanoseconds, targets...)
}

// newKeys is a scene that is about to be given a million keys.
func (p *plan) newKeys() *scene {
	return p.empty("new keys", setup{policy: roomy, keys: million})
}

// timeOf is a cell for a table of our own figures.
func (s *scene) timeOf(c contender, work load) cell {
	return cell{s.result(c, work.probe()), nanoseconds}
}

func (t *table) addRow(name string, cells []cell, targets ...target) {
	t.rows = append(t.rows, &row{name: name, cells: cells, targets: targets})
}
