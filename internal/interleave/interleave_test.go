//go:build interleave

package interleave_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket/internal/atomics"
	"github.com/atomicbucket/atomicbucket/internal/interleave"
)

func explore(preemptions int, newTrial func() interleave.Trial) error {
	_, err := interleave.Explore(interleave.Bounds{Preemptions: preemptions, Reach: 100}, newTrial)
	return err
}

func passes() error { return nil }

func TestInterleaveReachesEveryOrder(t *testing.T) {
	// Two callers of three steps each have 6!/(3!3!) orders, with 0 to 4 preemptions.
	for preemptions, want := range []int{2, 6, 14, 18, 20} {
		orders := map[string]bool{}
		require.NoError(t, explore(preemptions, func() interleave.Trial {
			var word atomics.Word
			var order string
			caller := func(name string) func() {
				return func() {
					for range 3 {
						word.Load()
						order += name
					}
				}
			}
			return interleave.Trial{Callers: []func(){caller("a"), caller("b")}, Check: func() error {
				orders[order] = true
				return nil
			}}
		}))
		require.Len(t, orders, want, "with %d preemptions", preemptions)
	}
}

func TestInterleaveFindsALostUpdate(t *testing.T) {
	errLost := errors.New("lost")
	newTrial := func() interleave.Trial {
		var word atomics.Word
		add := func() { word.Store(word.Load() + 1) }
		return interleave.Trial{Callers: []func(){add, add}, Check: func() error {
			if word.Load() != 2 {
				return errLost
			}
			return nil
		}}
	}
	require.NoError(t, explore(0, newTrial))
	require.ErrorIs(t, explore(1, newTrial), errLost)
}

func TestInterleaveFindsASpinLock(t *testing.T) {
	require.ErrorIs(t, explore(1, func() interleave.Trial {
		var held atomics.Word
		caller := func() {
			for locked := false; !locked; {
				locked = held.CompareAndSwap(0, 1)
			}
			held.Store(0)
		}
		return interleave.Trial{Callers: []func(){caller, caller}, Check: passes}
	}), interleave.ErrSpins)
}

func TestInterleaveFindsWaitsAndDeadlocks(t *testing.T) {
	locking := func(mayWait, crossed bool) func() interleave.Trial {
		return func() interleave.Trial {
			var a, b atomics.Mutex
			both := func(outer, inner *atomics.Mutex) func() {
				return func() {
					outer.Lock()
					defer outer.Unlock()
					inner.Lock()
					defer inner.Unlock()
				}
			}
			second := both(&a, &b)
			if crossed {
				second = both(&b, &a)
			}
			return interleave.Trial{Callers: []func(){both(&a, &b), second}, MayWait: mayWait, Check: passes}
		}
	}
	require.NoError(t, explore(2, locking(true, false)))
	require.ErrorIs(t, explore(1, locking(false, false)), interleave.ErrWaits)
	require.ErrorIs(t, explore(1, locking(true, true)), interleave.ErrDeadlock)
}
