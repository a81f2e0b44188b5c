//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

const (
	maxKeys     = 5000
	floodKeys   = 6 * maxKeys
	watchedKeys = 32
	// spentKey has a limit of its own, used up for longer than any soak.
	spentKey = "spent"
)

// A lane is one limiter and everything that is done to it.
type lane struct {
	algorithm
	limits  [2]atomicbucket.Limit // high and low
	limiter *atomicbucket.Limiter[string]
	epoch   time.Time

	watches [watchedKeys]atomic.Pointer[watch]
	serial  atomic.Int64 // of the last new key

	// An interval counts every lowering that may have taken effect within it.
	loweringsBegun, loweringsDone atomic.Int64

	grants, waits, gaveUp, cancels, snapshots atomic.Int64
}

func newLimiter(limit atomicbucket.Limit) (*atomicbucket.Limiter[string], error) {
	return atomicbucket.New[string](limit, atomicbucket.WithMaxKeys(maxKeys), atomicbucket.WithSnapshots(), atomicbucket.WithDecisionCounts())
}

func newLane(a algorithm) (l *lane, err error) {
	l = &lane{algorithm: a, limits: [2]atomicbucket.Limit{a.limit(highCount, period), a.limit(lowCount, period)}, epoch: time.Now()}
	if l.limiter, err = newLimiter(l.limits[0]); err != nil {
		return nil, err
	}
	for i := range l.watches {
		l.watchNewKey(i)
	}
	if err := l.limiter.SetKeyLimit(spentKey, a.limit(1, 30*24*time.Hour)); err != nil {
		return nil, err
	}
	if !l.limiter.Allow(spentKey) {
		return nil, fmt.Errorf("%v refused a new key", l.limits[0])
	}
	return l, nil
}

// now is aligned to the wall clock once, as the limiter's windows are.
func (l *lane) now() time.Duration { return time.Duration(l.epoch.UnixNano()) + time.Since(l.epoch) }

func (l *lane) start() moment {
	lowerings := l.loweringsDone.Load()
	return moment{l.now(), lowerings}
}

func (l *lane) end() moment {
	at := l.now()
	return moment{at, l.loweringsBegun.Load()}
}

func (l *lane) newKey() string { return strconv.FormatInt(l.serial.Add(1), 10) }

func (l *lane) watchNewKey(i int) { l.watches[i].Store(&watch{key: l.newKey(), born: l.start()}) }

// pick favours the first keys, so that some are always at their limit.
func (l *lane) pick() *watch { return l.watches[rand.N(1+rand.N(watchedKeys))].Load() }

func (l *lane) granted(w *watch, start moment, cost int64) error {
	l.grants.Add(1)
	return w.record(l.algorithm, grant{start, cost}, l.end)
}

// A step is what a worker does over and over.
type step func(context.Context) error

func (l *lane) workers() []step {
	return slices.Concat(
		[]step{l.check, l.check, l.flood, l.changeLimit, l.snapshot},
		slices.Repeat([]step{l.wait}, 16))
}

func (l *lane) check(ctx context.Context) error {
	for range 100 {
		w, cost, start := l.pick(), 1+rand.N[int64](maxCost), l.start()
		if spent := l.request(w.key, cost); spent > 0 {
			if err := l.granted(w, start, spent); err != nil {
				return err
			}
		}
	}
	sleep(ctx, rand.N(4*time.Millisecond))
	return nil
}

// request asks for cost in one way or another, and returns what it got and kept.
func (l *lane) request(key string, cost int64) (spent int64) {
	ok := false
	switch rand.N(5) {
	case 0:
		ok = l.limiter.AllowN(key, cost)
	case 1:
		ok = l.limiter.Take(key, cost).Allowed
	case 2:
		d, _ := atomicbucket.TakeAll(l.limiter.Claim(key, cost))
		ok = d.Allowed
	case 3:
		allowed := make([]bool, cost)
		l.limiter.AllowEach(slices.Repeat([]string{key}, len(allowed)), allowed)
		return int64(len(slices.DeleteFunc(allowed, func(ok bool) bool { return !ok })))
	case 4:
		if r := l.limiter.Reserve(key, cost, 0); r.Allowed {
			r.Cancel()
			l.cancels.Add(1)
		}
	}
	if ok {
		return cost
	}
	return 0
}

// wait joins a line or books ahead, and gives up if that takes too long.
func (l *lane) wait(ctx context.Context) error {
	patience := rand.N(2 * period)
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	if rand.N(2) == 0 {
		defer time.AfterFunc(patience, cancel).Stop()
	} else {
		var stop func()
		waiting, stop = context.WithTimeout(waiting, patience)
		defer stop()
	}

	w, cost, start := l.pick(), 1+rand.N[int64](maxCost), l.start()
	var err error
	if rand.N(4) == 0 {
		err = l.limiter.Reserve(w.key, cost, period).Wait(waiting)
	} else {
		err = l.limiter.WaitN(waiting, w.key, cost)
	}
	switch {
	case err == nil:
		l.waits.Add(1)
		return l.granted(w, start, cost)
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, atomicbucket.ErrQueueFull):
		l.gaveUp.Add(1)
		sleep(ctx, time.Millisecond)
		return nil
	}
	return fmt.Errorf("waiting: %w", err)
}

// flood takes the limiter past its cap, watches a key that arrives there, and
// leaves time for the flood to be evicted.
func (l *lane) flood(ctx context.Context) error {
	for i := range floodKeys {
		l.limiter.AllowN(l.newKey(), lowCount)
		if i == floodKeys/2 {
			// The even places keep their keys for the whole run.
			l.watchNewKey(rand.N(watchedKeys) | 1)
		}
	}
	if held := l.limiter.Len(); held > 2*maxKeys {
		return fmt.Errorf("%d keys are held under a cap of %d", held, maxKeys)
	}
	sleep(ctx, rand.N(2*time.Second))
	return nil
}

// changeLimit has long quiet spells, in which the bounds have no slack.
func (l *lane) changeLimit(ctx context.Context) error {
	for range 5 {
		l.loweringsBegun.Add(1)
		err := l.limiter.SetLimit(l.limits[1])
		l.loweringsDone.Add(1)
		sleep(ctx, rand.N(period))
		if err := errors.Join(err, l.limiter.SetLimit(l.limits[0])); err != nil {
			return err
		}
		sleep(ctx, rand.N(period))
	}
	sleep(ctx, rand.N(2*time.Second))
	return nil
}

// snapshot saves beside the traffic, and restores into a new limiter.
func (l *lane) snapshot(ctx context.Context) error {
	var saved bytes.Buffer
	if err := l.limiter.Save(&saved); err != nil {
		return err
	}
	restored, err := newLimiter(l.limits[rand.N(2)])
	if err != nil {
		return err
	}
	if err := restored.Restore(&saved); err != nil {
		return err
	}
	// The live limiter is asked too, in case the key's window has just ended.
	if restored.Allow(spentKey) && !l.limiter.Peek(spentKey, 1).Allowed {
		return errors.New("a snapshot forgave a key")
	}
	l.snapshots.Add(1)
	sleep(ctx, rand.N(time.Second))
	return nil
}

// report prints what happened, and fails if anything that should have did not.
func (l *lane) report() (err error) {
	stats := l.limiter.Stats()
	fmt.Printf("%v\n ", l.limits[0])
	for _, count := range []struct {
		what string
		n    int64
	}{
		{"watched grants", l.grants.Load()},
		{"refusals", int64(stats.Refused)},
		{"waits", l.waits.Load()},
		{"waits given up", l.gaveUp.Load()},
		{"cancels", l.cancels.Load()},
		{"lowerings", l.loweringsDone.Load()},
		{"snapshots", l.snapshots.Load()},
		{"evictions", int64(stats.Evictions)},
		{"past the cap", int64(stats.Overflowed)},
	} {
		fmt.Printf(" %s %d;", count.what, count.n)
		if count.n == 0 {
			err = errors.Join(err, fmt.Errorf("%v: %s: none", l.limits[0], count.what))
		}
	}
	fmt.Println()
	return err
}
