package main

import (
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// This file has the rows of what a gateway adds to a plain limit.

func (p *plan) inFlight() {
	t := p.lineUp("in-flight", "ns to take a place and free it", ours(stringKeys, inFlight, ""), semaphoresInXsyncMap)
	const call = "Reserve, Cancel"
	for _, keys := range []int{1, 10_000} {
		idle := p.scene(scene{name: keyCount(keys) + " with no place held", policy: roomy, keys: keys})
		t.time(keyCount(keys), idle, load{call: call}, faster(3))
		t.time(keyCount(keys)+", all cores", idle, load{call: call, goroutines: allCores}, faster(3))
	}
	t.time("1,000,000 keys that each hold one", p.filled(million, roomy), load{call: call}, faster(3))
	t.time("10,000 keys, refused", p.filled(10_000, strict), load{refused: true}, faster(3))
}

func (p *plan) calendar(t pairs) {
	with, without := ours(stringKeys, calendarMonth, ""), ours(stringKeys, fixedWindow, "")
	const name = "`Calendar` against `FixedWindow`, "
	near := within(1.3, plainer)
	for _, keys := range []int{1, 10_000, million} {
		t.swap(name+keyCount(keys), p.filled(keys, roomy), with, without, load{}, near)
	}
	t.swap(name+"refused", p.filled(10_000, strict), with, without, load{refused: true}, near)
	t.swap(name+"`Take`", p.filled(10_000, roomy), with, without, load{call: "Take"}, near)
}

func (p *plan) plans(t pairs) {
	for _, keys := range []int{10_000, million} {
		t.swap("three plans, "+keyCount(keys), p.filled(keys, roomy), oursOnThreePlans, plain, load{}, within(1.5, plainer))
	}
	t.addRow("three plans, only new keys", []cell{
		p.newKeys().timeOf(oursOnThreePlans, load{passes: 1}), p.newKeys().timeOf(plain, load{passes: 1}),
	})
	for _, a := range []algorithm{tokenBucket, slidingLog} {
		t.calls("`Usage` against `Peek`, "+a.name, p.filled(10_000, roomy), ours(stringKeys, a, ""), "Usage", "Peek")
	}
	t.calls("`ReserveAll` against three of `Reserve`, settled", p.forCall("ReserveAll", 10_000, roomy), oursOnThreeBudgets, "ReserveAll", "Reserve")
}

func (p *plan) refusals(t pairs) {
	top := ours(stringKeys, tokenBucket, ", WithTopRefused", atomicbucket.WithTopRefused(10))
	// A grant should cost nothing. The 5% is for the noise of measuring.
	t.swap("`WithTopRefused`, granted, 10,000 keys", p.filled(10_000, roomy), top, plain, load{}, within(1.05, plainer))
	for _, keys := range []int{1, 10_000, million} {
		t.swap("`WithTopRefused`, refused, "+keyCount(keys), p.filled(keys, strict), top, plain, load{refused: true}, within(1.3, plainer))
	}
	t.swap("`WithTopRefused`, refused, 10,000 keys, all cores", p.filled(10_000, strict), top, plain,
		load{refused: true, goroutines: allCores}, within(1.3, plainer))

	lockout := ours(stringKeys, tokenBucket, ", WithLockout", atomicbucket.WithLockout(time.Hour))
	t.swap("`WithLockout`, granted", p.filled(10_000, roomy), lockout, plain, load{})
	t.swap("`WithLockout`, refused while locked out", p.filled(10_000, strict), lockout, plain, load{refused: true})
	t.swap("`WithLockout`, the refusal that locks out", p.forCall("a first refusal", 100_000, strict), lockout, plain, load{refused: true, passes: 1})
}

// everyKey makes one call on each of a million keys, every one of which then needs more than a word.
func (p *plan) everyKey() {
	t := p.grid("every-key", "on each of 1,000,000 keys", "p50, µs", "p99.99, µs", "maximum, µs")
	for _, c := range []struct {
		call    string
		targets []target
	}{
		{"SetKeyLimit", []target{atMost(1)}},
		{"Pause", nil},
	} {
		r := p.forCall(c.call, million, roomy).result(plain, onceEach(c.call))
		t.addRow("`"+c.call+"`", []cell{{r, p50}, {r, p9999}, {r, slowest}}, c.targets...)
	}
}
