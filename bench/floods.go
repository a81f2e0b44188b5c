package main

import (
	"fmt"
	"math"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// In a flood every key is new and makes one request, so every refusal is of a
// key within its limit. A load of 1 is as many keys as the cap in the time for
// which the limit remembers a request.
const (
	floodCap  = 1 << 14
	afterLoad = 0.8

	// In seconds. A flood lasts three refills, and is measured over the last.
	refill    = 10
	floodTime = 3 * refill
	afterTime = 6 * refill

	// calm is the share of refusals under which a limiter has recovered.
	calm = 0.001
)

// floodLimit is 10 in 10 s, or 1 a second with a burst of 10.
var floodLimit = policy{1, time.Second, refill}

// The figures of a flood.
const (
	refusedShare = iota
	recovery
	bytesPerCapKey
)

func (p *plan) floods() {
	t := p.grid("floods", "new keys, as a multiple of the cap", "% refused", "seconds to recover", "bytes a key of the cap")
	s := p.scene(scene{name: "floods", policy: floodLimit, rounds: 1})
	for _, a := range []algorithm{tokenBucket, fixedWindow, slidingLog} {
		for _, level := range []struct {
			load    float64
			targets []target
		}{
			{0.9, []target{atMost(0.1)}},
			{1.5, []target{atMost(1)}},
			{3, nil},
			{10, nil},
		} {
			r := s.result(ours(integerKeys, a, ""), flood(a, level.load))
			cells := []cell{{r, refusedShare}, {r, recovery}, {r, bytesPerCapKey}}
			t.addRow(fmt.Sprintf("%s, %gx", a.name, level.load), cells, level.targets...)
		}
	}
}

// flood offers a load for floodTime, and then afterLoad. It makes a limiter of
// its own, for the sake of a clock that it can set.
func flood(a algorithm, load float64) probe {
	units := []string{refusedShare: "%", recovery: "s", bytesPerCapKey: "B"}
	return probe{fmt.Sprintf("flood of %gx", load), units, func(st *stage) ([]float64, error) {
		maxKeys := floodCap
		if st.effort.smoke() {
			maxKeys = 64
		}
		before := liveHeap()
		offer, err := newFlood(a, maxKeys)
		if err != nil {
			return nil, err
		}
		figures := make([]float64, len(units))
		for second := 1; second <= floodTime; second++ {
			if refused := offer(load); second > floodTime-refill {
				figures[refusedShare] += 100 * refused / refill
			}
			if second%(refill/2) == 0 && !st.effort.smoke() {
				figures[bytesPerCapKey] = max(figures[bytesPerCapKey], (liveHeap()-before)/float64(maxKeys))
			}
		}
		for second := 1; second <= afterTime; second++ {
			if offer(afterLoad) >= calm {
				figures[recovery] = float64(second)
			}
		}
		if figures[recovery] > afterTime-refill { // A window may refuse only in its last moments.
			figures[recovery] = math.Inf(1)
		}
		return figures, nil
	}}
}

// newFlood returns a function that offers one second of a load, evenly spaced,
// and returns the share that was refused.
func newFlood(a algorithm, maxKeys int) (offer func(load float64) float64, err error) {
	now, key := time.Unix(0, 0), uint64(0)
	l, err := atomicbucket.New[uint64](a.limit(floodLimit),
		atomicbucket.WithMaxKeys(maxKeys), atomicbucket.WithClock(func() time.Time { return now }))
	remembered := floodLimit.window()
	if a.name == tokenBucket.name {
		remembered = floodLimit.interval()
	}
	return func(load float64) float64 {
		start, keys, refused := now, int(math.Ceil(load*float64(maxKeys)/remembered.Seconds())), 0
		for i := range keys {
			now = start.Add(time.Second * time.Duration(i) / time.Duration(keys))
			if key++; !l.Allow(key) {
				refused++
			}
		}
		now = start.Add(time.Second)
		return float64(refused) / float64(keys)
	}, err
}
