package atomicbucket

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Two grants of the whole count, a period apart, add up to more than a total
// holds. A reading from a core that is a moment behind must not see them both.
func TestARingIsNeverJudgedBeforeItsNewestGrant(t *testing.T) {
	const count, first, second = 1_000_000, 1, int64(time.Second) + 1001
	var c core
	require.NoError(t, c.init(SlidingLog(count, time.Second), nil))
	r := newRing(c.rule.Load(), nil, 0)
	for _, call := range []struct {
		now, cost int64
		allowed   bool
	}{{first, count, true}, {second, count, true}, {second - 500, 1, false}} {
		var v view
		v.look(r)
		allowed, result := v.admit(call.now, call.cost)
		assert.Equal(t, done, result)
		assert.Equal(t, call.allowed, allowed)
		assert.EqualValues(t, count, v.used())
	}
}
