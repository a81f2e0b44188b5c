// Package promlimit exports a limiter's statistics to Prometheus.
//
// There is never a label per key: keys may be secrets, and clients choose how
// many there are.
package promlimit

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/atomicbucket/atomicbucket"
)

// Source is what a collector reads, such as an [atomicbucket.Limiter] of any key type.
type Source interface {
	Stats() atomicbucket.Stats
}

// NewCollector returns a collector that reads limiter at each scrape. Its
// metrics carry name as the label "limiter", so one registry can hold several:
//
//	atomicbucket_keys
//	atomicbucket_memory_bytes
//	atomicbucket_evictions_total
//	atomicbucket_overflowed_checks_total
//	atomicbucket_decisions_total{result="granted" or "refused"}
//
// The last is left out unless the limiter has [atomicbucket.WithDecisionCounts].
func NewCollector(name string, limiter Source) prometheus.Collector {
	describe := func(metric, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("atomicbucket_"+metric, help, labels, prometheus.Labels{"limiter": name})
	}
	return &collector{
		limiter:    limiter,
		keys:       describe("keys", "Keys that the limiter holds."),
		bytes:      describe("memory_bytes", "Memory that the keys' state takes."),
		evictions:  describe("evictions_total", "Idle keys dropped."),
		overflowed: describe("overflowed_checks_total", "Checks of keys that arrived past the key cap, and so shared a budget."),
		decisions:  describe("decisions_total", "Checks, by result.", "result"),
	}
}

type collector struct {
	limiter Source

	keys, bytes, evictions, overflowed, decisions *prometheus.Desc
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.keys, c.bytes, c.evictions, c.overflowed, c.decisions} {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	stats := c.limiter.Stats()
	metrics <- prometheus.MustNewConstMetric(c.keys, prometheus.GaugeValue, float64(stats.Keys))
	metrics <- prometheus.MustNewConstMetric(c.bytes, prometheus.GaugeValue, float64(stats.Bytes))
	metrics <- prometheus.MustNewConstMetric(c.evictions, prometheus.CounterValue, float64(stats.Evictions))
	metrics <- prometheus.MustNewConstMetric(c.overflowed, prometheus.CounterValue, float64(stats.Overflowed))
	if stats.CountsDecisions { // a zero would read as "nothing was refused"
		metrics <- prometheus.MustNewConstMetric(c.decisions, prometheus.CounterValue, float64(stats.Granted), "granted")
		metrics <- prometheus.MustNewConstMetric(c.decisions, prometheus.CounterValue, float64(stats.Refused), "refused")
	}
}
