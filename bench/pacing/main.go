// Command pacing measures httplimit's Transport and iolimit on the real clock,
// and prints Markdown tables or writes them into the docs.
package main

import (
	"flag"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
)

func main() {
	seconds := flag.Int("seconds", 15, "how long the transport is driven against each limit")
	docs := flag.String("docs", "", "the docs `folder` whose tables to rewrite, instead of printing them")
	only := flag.String("only", "", "measure one `page`: client or io")
	flag.Parse()
	if *seconds < 1 || *only != "" && *only != "client" && *only != "io" {
		log.Fatal("-seconds must be at least 1, and -only client or io")
	}
	for _, page := range []struct {
		name   string
		report func() (string, error)
	}{
		{"client", func() (string, error) { return transportReport(time.Duration(*seconds) * time.Second) }},
		{"io", ioReport},
	} {
		if *only != "" && *only != page.name {
			continue
		}
		text, err := page.report()
		if err != nil {
			log.Fatal(err)
		}
		text += fmt.Sprintf("\nMeasured on %s.\n", measure.Hardware())
		if *docs == "" {
			fmt.Println(text)
		} else if err := measure.Rewrite(filepath.Join(*docs, page.name+".md"), "pacing", text); err != nil {
			log.Fatal(err)
		}
	}
}

// nanosPerCall returns the median time of each call, over interleaved rounds.
func nanosPerCall(calls ...func() error) ([]float64, error) {
	const rounds, repeats = 7, 50_000
	var trials []measure.Trial
	for _, call := range calls {
		trials = append(trials, func() ([]float64, error) {
			began := time.Now()
			for range repeats {
				if err := call(); err != nil {
					return nil, err
				}
			}
			return []float64{float64(time.Since(began)) / repeats}, nil
		})
	}
	medians, err := measure.Interleave(rounds, trials...)
	var nanos []float64
	for _, figures := range medians {
		nanos = append(nanos, figures[0])
	}
	return nanos, err
}
