package main

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// This file has the rows of the algorithms other than the token bucket.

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
		rounds      int // more where a round is so short that one stall doubles it
	}{
		{10, 10_000, 100_000, time.Millisecond, 15},
		{1000, 1000, 1000, time.Millisecond, 7},
		{million, 1, 1, 4 * time.Millisecond, 7},
	} {
		name := func(state string, keys int) string {
			return fmt.Sprintf("count %s, %s, %s", humanize.Comma(int64(log.count)), keyCount(keys), state)
		}
		count := min(log.count, longest)
		long := setup{policy: policy{count, time.Hour, count}, keys: log.keys}
		filling := p.scene(scene{name: name("filling", log.keys), setup: long, passes: 1, live: true, rounds: log.rounds})
		t.time(filling.name, filling, load{passes: count - 1}, faster(1.5))
		full := p.scene(scene{name: name("full", log.keys), setup: long, passes: count, live: true, rounds: log.rounds})
		t.time(full.name, full, load{refused: true}, faster(1.5))
		short := setup{policy: policy{log.count, log.window, log.count}, keys: log.slidingKeys}
		sliding := p.scene(scene{name: name("sliding", log.slidingKeys), setup: short, passes: 1})
		t.time(sliding.name, sliding, load{}, faster(2))
		t.time(sliding.name+", all cores", sliding, load{goroutines: allCores}, faster(2))
	}
	t.time("count 1,000,000, 1,000,000 keys", p.filled(million, roomy), load{}, faster(1.5))
	t.time("only new keys", p.newKeys(), load{passes: 1}, faster(2))
	t.with(t.contenders[0]).time("a flood past the cap", p.pastTheCap(), load{passes: 1})
	t.add("bytes a key after one request", p.filled(million, roomy), bytesPerKey, 0, atMost(48))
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
		c, limit := ours(stringKeys, a, ""), granting(a)
		t.addRow(a.name, []cell{
			p.filled(10_000, limit).timeOf(c, load{mostly: limit == generous}),
			p.filled(10_000, strict).timeOf(c, load{refused: true}),
			p.filled(million, strict).timeOf(c, load{refused: true}),
			{result: p.filled(million, roomy).result(c, bytesPerKey)},
		})
	}
}
