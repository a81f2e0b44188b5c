package redislimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
)

func TestALeasedCheckDoesNotAllocate(t *testing.T) {
	l := open(t, startServer(t).URL(), atomicbucket.TokenBucket(1e9, time.Second, 1e12), longLeases)
	require.Equal(t, 200_000, grants(l, "alice", 200_000))
	ctx := t.Context()
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		l.Allow("alice")
		_, _ = l.TakeContext(ctx, "alice", 2)
	}))
}
