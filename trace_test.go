package atomicbucket_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

// The trace is 17 hours of a production website, from Rootly AI Labs'
// logs-dataset (github.com/Rootly-AI-Labs/logs-dataset, Apache License 2.0).
func TestWebsiteTrace(t *testing.T) {
	path := os.Getenv("ATOMICBUCKET_TRACE")
	if path == "" {
		t.Skip("ATOMICBUCKET_TRACE does not name the website trace, which is not part of the project")
	}
	visits := readVisits(t, path)
	require.Len(t, visits, 4775)

	for limit, want := range map[ab.Limit]int{
		ab.TokenBucket(30, time.Minute, 10): 4110,
		ab.FixedWindow(30, time.Minute):     4295,
		ab.SlidingLog(30, time.Minute):      4093,
		ab.SlidingCounter(30, time.Minute):  4181,
	} {
		for _, sweeping := range []bool{false, true} {
			clock := newManualClock()
			l := limiterOf[string](t, limit, clock.option())
			require.Equal(t, want, countTrue(len(visits), func(i int) bool {
				if clock.set(visits[i].at); sweeping {
					l.Sweep()
				}
				return l.Allow(visits[i].client)
			}), "%v, sweeping: %v", limit, sweeping)
		}
	}
}

type visit struct {
	client string
	at     time.Time
}

// readVisits returns the requests of an Apache log in time order.
func readVisits(t *testing.T, path string) (visits []visit) {
	log, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(log)) {
		fields := strings.Fields(line)
		at, err := time.Parse("[02/Jan/2006:15:04:05-0700]", fields[3]+fields[4])
		require.NoError(t, err)
		visits = append(visits, visit{fields[0], at})
	}
	slices.SortStableFunc(visits, func(a, b visit) int { return a.at.Compare(b.at) })
	return visits
}
