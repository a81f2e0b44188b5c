package replay

import (
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// spared is the share of clients, per thousand, that a suggestion leaves untouched.
const spared = 990

// roundRates are the rates that can be suggested, in requests a minute. A log
// is read once, so the burst that each would need is followed for all of them.
var roundRates = [...]int64{1, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3000, 6000, 12_000, 60_000}

// A Survey describes traffic on which no limit was tried.
type Survey struct {
	Peaks []Peak
	// Suggestion has the first round rate that covers the busiest minute of 99%
	// of clients, and the least burst that then refuses 99% of clients nothing.
	Suggestion atomicbucket.Limit
	Untouched  int // the clients that Suggestion refuses nothing
	Timeline   *Timeline
}

// A Peak gives the most requests that a percentile of clients sent in any
// sliding second and minute.
type Peak struct {
	Percentile float64 `json:"percentile"`
	PerSecond  int64   `json:"per_second"`
	PerMinute  int64   `json:"per_minute"`
}

type surveyor struct {
	second, minute *window
	clients        []demand
	timeline       *Timeline
}

// demand is what one client would have drawn from bottomless token buckets.
type demand struct {
	last int64 // the time of its last request, or 0 before the first
	// draws is nil while every request has found every bucket full, as those of
	// most clients do.
	draws *[len(roundRates)]draw
}

// A draw is measured in the nanoseconds that it takes to refill.
type draw struct{ now, peak int64 }

// refillTime is how long one token takes at each round rate, which is exact.
var refillTime = func() (times [len(roundRates)]int64) {
	for rate, count := range roundRates {
		times[rate] = int64(time.Minute) / count
	}
	return times
}()

func (s *surveyor) offer(batch []timequeue.Request) {
	for _, r := range batch {
		s.timeline.bin(r.Time).Offered++
		s.second.add(r)
		s.minute.add(r)
	}
	for _, r := range batch {
		at(&s.clients, r.Client).add(r.Time)
	}
}

func (d *demand) add(now int64) {
	idle := now - d.last
	d.last = now
	if d.draws == nil {
		if idle >= refillTime[0] {
			return
		}
		d.draws = new([len(roundRates)]draw)
		for rate := range d.draws {
			d.draws[rate].now = refillTime[rate]
		}
	}
	for rate := range d.draws {
		// Only a rate far too low to be suggested for this client saturates.
		const saturated = 1 << 62
		draw := &d.draws[rate]
		draw.now = min(max(draw.now-idle, 0)+refillTime[rate], saturated)
		draw.peak = max(draw.peak, draw.now)
	}
}

// burst returns the least burst that would have refused the client nothing.
func (d *demand) burst(rate int) int64 {
	if d.draws == nil {
		return 1
	}
	return (d.draws[rate].peak-1)/refillTime[rate] + 1
}

func (s *surveyor) finish() *Survey {
	survey := &Survey{Timeline: s.timeline}
	perSecond, perMinute := s.sorted(s.second.peak), s.sorted(s.minute.peak)
	for _, perMille := range []int64{500, 900, 990, 999, 1000} {
		survey.Peaks = append(survey.Peaks,
			Peak{float64(perMille) / 10, percentile(perSecond, perMille), percentile(perMinute, perMille)})
	}

	rate, _ := slices.BinarySearch(roundRates[:len(roundRates)-1], percentile(perMinute, spared))
	bursts := s.sorted(func(client uint32) int64 { return s.clients[client].burst(rate) })
	burst := percentile(bursts, spared)
	survey.Suggestion = atomicbucket.TokenBucket(roundRates[rate], time.Minute, burst)
	survey.Untouched, _ = slices.BinarySearch(bursts, burst+1)
	return survey
}

// sorted returns a measure of every client that has made a request, ascending.
func (s *surveyor) sorted(measure func(client uint32) int64) []int64 {
	values := make([]int64, 0, len(s.clients))
	for client, d := range s.clients {
		if d.last != 0 {
			values = append(values, measure(uint32(client)))
		}
	}
	slices.Sort(values)
	return values
}

func percentile(sorted []int64, perMille int64) int64 {
	return sorted[rank(int64(len(sorted)), perMille)-1]
}
