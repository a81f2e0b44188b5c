package replay

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

var noon = time.Date(2025, time.March, 9, 12, 0, 0, 0, time.UTC).UnixNano()

func burst(client uint32, sinceNoon time.Duration, n int) []timequeue.Request {
	return slices.Repeat([]timequeue.Request{{Time: noon + int64(sinceNoon), Client: client}}, n)
}

// randomTraffic has a few heavy clients and many light ones.
func randomTraffic(seed uint64) []timequeue.Request {
	random := rand.New(rand.NewPCG(seed, 0))
	zipf := rand.NewZipf(random, 1.2, 2, 400)
	var all []timequeue.Request
	var now time.Duration
	for range 2000 {
		now += time.Duration(random.IntN(8)) * 125 * time.Millisecond
		all = append(all, burst(uint32(zipf.Uint64()), now, 1+random.IntN(3))...)
	}
	return all
}

func finish(p *Replay, traffic []timequeue.Request) (Result, error) {
	for _, r := range traffic {
		p.Offer(r)
	}
	return p.Finish()
}

func replayed(t *testing.T, traffic []timequeue.Request, limits ...atomicbucket.Limit) Result {
	t.Helper()
	result, err := finish(New(limits, time.Second), traffic)
	require.NoError(t, err)
	return result
}

func TestBurstAcrossAWindowsEdge(t *testing.T) {
	result := replayed(t, slices.Concat(burst(0, 59*time.Second, 100), burst(1, 59*time.Second, 1), burst(0, time.Minute, 100)),
		atomicbucket.FixedWindow(100, time.Minute),
		atomicbucket.SlidingLog(100, time.Minute),
		atomicbucket.TokenBucket(100, time.Minute, 20),
		atomicbucket.Unlimited(),
		atomicbucket.LeakyBucket(0, time.Minute, 1))
	assert.Equal(t, 2, result.Clients)
	for i, want := range []struct{ granted, most int64 }{{201, 200}, {101, 100}, {22, 21}, {201, 100}, {0, 0}} {
		o := result.Outcomes[i]
		assert.Equal(t, []int64{want.granted, 201 - want.granted, want.most}, []int64{o.Granted, o.Refused, o.MostInPeriod}, o.Limit)
	}
	assert.Equal(t, []Client{{Number: 0, Requests: 200, Refused: 100}}, result.Outcomes[1].Touched)
}

func TestLeakyBucketQueuesAndDrips(t *testing.T) {
	o := replayed(t, burst(0, 0, 150), atomicbucket.LeakyBucket(1, time.Second, 100)).Outcomes[0]
	assert.EqualValues(t, 100, o.Granted)
	assert.EqualValues(t, 1, o.MostInPeriod)
	assert.Equal(t, &Delays{P50: 49 * time.Second, P99: 98 * time.Second, Max: 99 * time.Second}, o.Delays)
	assert.Equal(t, append([]Bin{{150, 1}}, slices.Repeat([]Bin{{0, 1}}, 99)...), o.Timeline.Bins)
}

func TestLeakyBucketNeverPassesMoreThanItsCount(t *testing.T) {
	for _, count := range []int64{3, 7, 11, 13} { // none divides the period
		o := replayed(t, randomTraffic(1), atomicbucket.LeakyBucket(count, 100*time.Second, 50)).Outcomes[0]
		assert.Equal(t, count, o.MostInPeriod)
	}
}

func TestDisagreementIsWithTheLibrarysSlidingLog(t *testing.T) {
	limit := atomicbucket.SlidingCounter(10, time.Minute)
	now := noon
	clock := atomicbucket.WithClock(func() time.Time { return time.Unix(0, now) })
	counter, err := atomicbucket.New[uint32](limit, clock)
	require.NoError(t, err)
	log, err := atomicbucket.New[uint32](atomicbucket.SlidingLog(10, time.Minute), clock)
	require.NoError(t, err)
	answers := map[[2]bool]int64{}
	for _, r := range randomTraffic(2) {
		now = r.Time
		answers[[2]bool{counter.Allow(r.Client), log.Allow(r.Client)}]++
	}
	require.Len(t, answers, 4)
	assert.Equal(t, &Disagreement{answers[[2]bool{true, false}], answers[[2]bool{false, true}]},
		replayed(t, randomTraffic(2), limit).Outcomes[0].Disagreement)
}

func TestWindowAgreesWithCountingAfresh(t *testing.T) {
	traffic := randomTraffic(3)[:1500]
	w := newWindow(10 * time.Second)
	peaks := map[uint32]int64{}
	for i, r := range traffic {
		w.add(r)
		var n int64
		for _, earlier := range traffic[:i+1] {
			if earlier.Client == r.Client && r.Time-earlier.Time < w.period {
				n++
			}
		}
		peaks[r.Client] = max(peaks[r.Client], n)
		require.Equal(t, []int64{n, peaks[r.Client]}, []int64{w.count(r), w.peak(r.Client)})
	}
}

func TestWindowKeepsOnlyItsPeriod(t *testing.T) {
	const held = 20_000 // at 4 bytes each
	w := newWindow(held * time.Millisecond)
	for i := range 10 * held {
		w.add(timequeue.Request{Time: noon + int64(i)*int64(time.Millisecond), Client: uint32(i % 2)})
	}
	assert.EqualValues(t, held/2, w.peak(0))
	assert.InDelta(t, 4*held/chunkSize+1, len(w.chunks), 1)
	assert.Zero(t, w.count(timequeue.Request{Time: noon + int64(time.Hour)}))
}

func TestSuggestionHasTheLeastBurstThatSpares99Percent(t *testing.T) {
	for seed := range uint64(10) {
		traffic := randomTraffic(seed)
		result := replayed(t, traffic)
		suggested := result.Survey.Suggestion
		count, per := suggested.Rate()
		outcomes := replayed(t, traffic, suggested, atomicbucket.TokenBucket(count, per, suggested.Burst()-1)).Outcomes
		assert.Equal(t, result.Clients-result.Survey.Untouched, len(outcomes[0].Touched))
		assert.LessOrEqual(t, 100*len(outcomes[0].Touched), result.Clients)
		assert.Greater(t, 100*len(outcomes[1].Touched), result.Clients)
	}
}

func TestPeaksByPercentile(t *testing.T) {
	var traffic []timequeue.Request
	for _, when := range []time.Duration{0, 59 * time.Second, 60 * time.Second} {
		for client := range 100 {
			traffic = append(traffic, burst(uint32(client), when, client+1)...)
		}
	}
	assert.Equal(t, []Peak{{50, 50, 100}, {90, 90, 180}, {99, 99, 198}, {99.9, 100, 200}, {100, 100, 200}},
		replayed(t, traffic).Survey.Peaks)
}

func TestTimelinesStaySmallAlikeAndComplete(t *testing.T) {
	traffic := append(randomTraffic(4), burst(0, 399*time.Hour, 100)...)
	result := replayed(t, traffic, atomicbucket.FixedWindow(5, time.Minute), atomicbucket.LeakyBucket(1, time.Hour, 100))
	for _, o := range result.Outcomes {
		var total Bin
		for _, b := range o.Timeline.Bins {
			total = Bin{total.Offered + b.Offered, total.Granted + b.Granted}
		}
		assert.Equal(t, Bin{result.Requests, o.Granted}, total)
		assert.Equal(t, 3*time.Hour, o.Timeline.Width)
		assert.Len(t, o.Timeline.Bins, 167)
	}
}

func TestDelayPercentilesKeepFourDigits(t *testing.T) {
	h := delayHistogram{counts: map[time.Duration]int64{}}
	h.add(1_234_567_890)
	assert.Equal(t, &Delays{1_234_000_000, 1_234_000_000, 1_234_567_890}, h.summary())
}

func TestReachingTheKeyCapIsAnError(t *testing.T) {
	var traffic []timequeue.Request
	for client := range uint32(10_000) {
		traffic = append(traffic, burst(client, 0, 1)...)
	}
	p := New([]atomicbucket.Limit{atomicbucket.TokenBucket(1, time.Hour, 1)}, time.Second)
	p.keyCap = 100
	_, err := finish(p, traffic)
	assert.ErrorContains(t, err, "more clients")
}

func TestALogLongerThanALimitersLifeIsAnError(t *testing.T) {
	_, err := finish(New(nil, time.Second), append(burst(0, 0, 1), burst(0, maxSpan+1, 1)...))
	assert.ErrorContains(t, err, "at most 20 years")
}
