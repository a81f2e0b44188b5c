// Command middleware prints what httplimit's middleware costs per request,
// beside its peers, as a Markdown table.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
)

const page = "docs/http.md"

func main() {
	rounds := flag.Int("rounds", 21, "measurements of each contender, of which the median is shown")
	requests := flag.Int("requests", 20_000, "requests in each measurement")
	write := flag.Bool("write", false, "put the table in "+page+"; run it from the repository's root")
	flag.Parse()
	if *rounds < 1 || *requests < 1 {
		log.Fatal("-rounds and -requests must be at least 1")
	}
	table, err := compare(*rounds, *requests)
	if err != nil {
		log.Fatal(err)
	}
	report := fmt.Sprintf("%s\nns (allocations) per request: medians of %d rounds of %d requests, on %s.\n", table, *rounds, *requests, measure.Hardware())
	fmt.Print(report)
	if *write {
		if err := measure.Rewrite(page, "middleware", report); err != nil {
			log.Fatal(err)
		}
	}
}

func compare(rounds, requests int) (string, error) {
	contenders := slices.Concat(ours, []contender{headersAlone}, peers)
	header := []string{"workload"}
	for _, c := range contenders {
		header = append(header, c.name)
	}
	header = append(header, "lead: one family, both")

	var rows [][]string
	for _, w := range workloads() {
		trials := make([]measure.Trial, len(contenders))
		for i, c := range contenders {
			var err error
			if trials[i], err = w.trial(c, requests); err != nil {
				return "", err
			}
		}
		medians, err := measure.Interleave(rounds, trials...)
		if err != nil {
			return "", err
		}
		row, fastestPeer := []string{w.name}, math.Inf(1)
		for i, figures := range medians {
			row = append(row, fmt.Sprintf("%.0f (%.2f)", figures[0], figures[1]))
			if i > len(ours) {
				fastestPeer = min(fastestPeer, figures[0])
			}
		}
		rows = append(rows, append(row, fmt.Sprintf("%.1fx, %.1fx", fastestPeer/medians[0][0], fastestPeer/medians[1][0])))
	}
	return measure.Table(header, rows), nil
}
