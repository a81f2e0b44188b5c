//go:build unix

package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// Each limiter alternates between these two counts a period, with a burst to match.
const (
	highCount, lowCount = 20, 16
	period              = 100 * time.Millisecond
	maxCost             = 3 // of a request on a watched key

	// clockSlack covers the difference between the limiter's clock and ours.
	clockSlack = 100 * time.Microsecond
)

// An algorithm is a kind of limit, with its promise worked out independently of it.
type algorithm struct {
	limit func(count int64, per time.Duration) atomicbucket.Limit
	// most bounds what a key is granted at highCount between two times since the Unix epoch.
	most func(from, to time.Duration) int64
}

var algorithms = []algorithm{
	{
		func(n int64, per time.Duration) atomicbucket.Limit { return atomicbucket.TokenBucket(n, per, n) },
		func(from, to time.Duration) int64 { return highCount + refill(to-from) },
	},
	{
		func(n int64, per time.Duration) atomicbucket.Limit { return atomicbucket.LeakyBucket(n, per, n) },
		func(from, to time.Duration) int64 { return maxCost + refill(to-from) },
	},
	{atomicbucket.FixedWindow, perWindow},
	{atomicbucket.SlidingCounter, perWindow},
	{atomicbucket.SlidingLog, func(from, to time.Duration) int64 { return highCount * int64((to-from)/period+1) }},
}

func refill(d time.Duration) int64 { return int64(d / (period / highCount)) }

func perWindow(from, to time.Duration) int64 { return highCount * int64(to/period-from/period+1) }

// A moment is a time since the Unix epoch, with the number of times that the
// limit had been lowered by then.
type moment struct {
	at        time.Duration
	lowerings int64
}

// allowance bounds the grants of the calls that began and ended between two
// moments. Lowering a limit forgets what was spent above the new burst.
func (a algorithm) allowance(from, to moment) int64 {
	return a.most(from.at-clockSlack, to.at+clockSlack) + (highCount-lowCount)*(to.lowerings-from.lowerings)
}

// A grant took effect at some time between the start of its call and its being recorded.
type grant struct {
	start moment
	cost  int64
}

// recentGrants covers over a second of a busy key.
const recentGrants = 256

// A watch holds one key to its bound.
type watch struct {
	key  string
	born moment

	mu     sync.Mutex
	total  int64
	recent []grant // by start
}

// record adds a grant, and checks the key's whole life and every interval from
// the start of a recent grant until now.
func (w *watch) record(a algorithm, g grant, now func() moment) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := now() // under the lock, so that every recorded call has ended by then
	check := func(granted int64, from moment) error {
		if most := a.allowance(from, end); granted > most {
			return fmt.Errorf("key %s was granted %d in %v, in which the limit was lowered %d times; its bound is %d",
				w.key, granted, end.at-from.at, end.lowerings-from.lowerings, most)
		}
		return nil
	}

	if len(w.recent) == recentGrants {
		w.recent = slices.Delete(w.recent, 0, 1)
	}
	at, _ := slices.BinarySearchFunc(w.recent, g, func(a, b grant) int { return cmp.Compare(a.start.at, b.start.at) })
	w.recent = slices.Insert(w.recent, at, g)
	granted, from := int64(0), end
	for _, g := range slices.Backward(w.recent) {
		granted += g.cost
		from = moment{g.start.at, min(from.lowerings, g.start.lowerings)}
		if err := check(granted, from); err != nil {
			return err
		}
	}
	w.total += g.cost
	return check(w.total, w.born)
}
