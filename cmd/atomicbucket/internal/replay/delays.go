package replay

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Delays describes how long a leaky bucket's granted requests queued. The
// percentiles are rounded down to four significant digits.
type Delays struct {
	P50, P99, Max time.Duration
}

// MarshalJSON writes the delays in seconds.
func (d Delays) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"p50":%g,"p99":%g,"max":%g}`, d.P50.Seconds(), d.P99.Seconds(), d.Max.Seconds()), nil
}

// delayHistogram has at most 9,000 entries for each power of ten.
type delayHistogram struct {
	counts map[time.Duration]int64
	total  int64
	max    time.Duration
}

func (h *delayHistogram) add(delay time.Duration) {
	h.total++
	h.max = max(h.max, delay)
	step := time.Duration(1)
	for delay/10_000 >= step {
		step *= 10
	}
	h.counts[delay.Truncate(step)]++
}

func (h *delayHistogram) summary() *Delays {
	return &Delays{P50: h.percentile(500), P99: h.percentile(990), Max: h.max}
}

func (h *delayHistogram) percentile(perMille int64) time.Duration {
	left := rank(h.total, perMille)
	for _, delay := range slices.Sorted(maps.Keys(h.counts)) {
		if left -= h.counts[delay]; left <= 0 {
			return delay
		}
	}
	return 0
}

// rank returns how many of n sorted values a percentile covers, rounding up.
func rank(n, perMille int64) int64 { return (n*perMille + 999) / 1000 }
