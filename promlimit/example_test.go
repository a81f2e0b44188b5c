package promlimit_test

import (
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/promlimit"
)

func ExampleNewCollector() {
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(1, time.Hour, 2), atomicbucket.WithDecisionCounts())
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector("api", limiter))

	for range 3 {
		limiter.Allow("alice")
	}

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, metric := range families[0].GetMetric() {
		fmt.Println(families[0].GetName(), metric.GetLabel()[1].GetValue(), metric.GetCounter().GetValue())
	}
	// Output:
	// atomicbucket_decisions_total granted 2
	// atomicbucket_decisions_total refused 1
}
