package main

import "fmt"

// forCall is a scene for one entry point alone, which may leave the keys in any state.
func (p *plan) forCall(call string, keys int, limit policy) *scene {
	return p.scene(scene{
		name:   fmt.Sprintf("%s on %s at %v", call, keyCount(keys), limit),
		policy: limit, keys: keys, passes: 1, rounds: 3,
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
		{"Usage", quick, 0},
		{"Charge", quick, quick},
		{"Allow, Refund", quick, quick},
		{"Allow, Reset", quick, quick},
		{"Pause", quick, quick},
		{"SetKeyLimit, ClearKeyLimit", quick, 0},
		{"SetLimit", wholeTable, quick / 8},
		{"Sweep", wholeTable, 0},
		{"Stats", slow, quick},
		{"Len", quick, 0},
		{"Limit", quick, 0},
	} {
		add(keyed, c.call, 10_000, c.keyed, func(a algorithm) contender { return ours(stringKeys, a, "") })
		if c.unkeyed > 0 {
			add(unkeyed, c.call, 1, c.unkeyed, func(a algorithm) contender { return ourBucket(a, "") })
		}
	}
}
