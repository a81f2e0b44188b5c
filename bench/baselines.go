package main

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket/internal/clock"
)

// floor does only what no keyed limiter can leave out: a hash, a reading of the
// cheapest clock, and a CAS on a word that stays in cache. It decides nothing.
var floor = inexact(newContender("floor", stringKeys, func(setup) (adapter[string], error) {
	const size = 1 << 15
	words, seed := new([size]atomic.Uint64), maphash.MakeSeed()
	if system := clock.New(nil); !system.Counting() {
		return detailed(func(key string) bool {
			word := &words[maphash.Comparable(seed, key)%size]
			word.CompareAndSwap(word.Load(), uint64(system.Now()))
			return true
		}), nil
	}
	return detailed(func(key string) bool {
		word := &words[maphash.Comparable(seed, key)%size]
		word.CompareAndSwap(word.Load(), clock.Cycles())
		return true
	}), nil
}))

// lossy is a token bucket in each of a fixed array of words. Keys that hash to
// one word share its budget, so it is a yardstick and not a peer.
var lossy = inexact(newContender("lossy", stringKeys, func(s setup) (adapter[string], error) {
	const size = 1 << 20
	fullAt := new([size]atomic.Int64)
	seed, epoch, interval := maphash.MakeSeed(), time.Now(), int64(s.interval())
	fillTime := interval * int64(s.burst)
	return detailed(func(key string) bool {
		word, now := &fullAt[maphash.Comparable(seed, key)%size], int64(time.Since(epoch))
		for {
			old := word.Load()
			next := max(old, now) + interval
			if next-now > fillTime {
				return false
			}
			if word.CompareAndSwap(old, next) {
				return true
			}
		}
	}), nil
}))

// emptyCall shows what the harness and the machine add to every figure.
var emptyCall = inexact(newContender("empty call", stringKeys, func(setup) (adapter[string], error) {
	return detailed(func(string) bool { return true }), nil
}))

func inexact(c contender) contender {
	c.exact = false
	return c
}

// sliceLog is the plain sliding log: a mutex, a map and a slice of times.
var sliceLog = newContender("mutex, map, slice", stringKeys, func(s setup) (adapter[string], error) {
	var mu sync.Mutex
	logs := make(map[string]*[]time.Duration, s.presize)
	epoch, window := time.Now(), s.window()
	a := detailed(func(key string) bool {
		mu.Lock()
		defer mu.Unlock()
		log := logs[key]
		if log == nil {
			log = new([]time.Duration)
			logs[key] = log
		}
		now, expired := time.Since(epoch), 0
		for expired < len(*log) && now-(*log)[expired] >= window {
			expired++
		}
		if expired == len(*log) {
			*log = (*log)[:0] // keeps the array
		} else {
			*log = (*log)[expired:]
		}
		if len(*log) >= s.burst {
			return false
		}
		*log = append(*log, now)
		return true
	})
	a.held = func() int { return len(logs) }
	return a, nil
})
