package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/replay"
	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

const (
	compareCount = 10 // a second; also the burst and the capacity
	compareTitle = "The same traffic through five algorithms, each set to 10 requests a second"
	// A step is one token's time, so the leaky bucket lets one request out in each.
	step  = time.Second / compareCount
	steps = 30
)

var compareLimits = []atomicbucket.Limit{
	atomicbucket.TokenBucket(compareCount, time.Second, compareCount),
	atomicbucket.LeakyBucket(compareCount, time.Second, compareCount),
	atomicbucket.FixedWindow(compareCount, time.Second),
	atomicbucket.SlidingLog(compareCount, time.Second),
	atomicbucket.SlidingCounter(compareCount, time.Second),
}

// A scenario is one client's traffic. Step 0 opens a window.
type scenario struct {
	name, detail string
	arrivals     []int // at each step
}

var scenarios = []scenario{
	{"Burst across a window's edge", "10 at 0.9 s and 10 at 1.0 s", []int{9: 10, 10: 10}},
	{"Burst after idling", "15 at 0.5 s, then 10 a second", slices.Concat([]int{5: 15}, slices.Repeat([]int{1}, 15))},
	{"Steady overload", "30 a second for 2 s", slices.Repeat([]int{3}, 20)},
}

type compareCommand struct {
	Output outputFlags `embed:""`
}

func (*compareCommand) Help() string {
	return `The traffic is a burst across a window's edge, a burst after idling, and steady overload.

Examples:

	atomicbucket compare
	atomicbucket compare --svg algorithms.svg`
}

func (c *compareCommand) Run(std streams) error {
	if err := c.Output.check(); err != nil {
		return err
	}
	var r compareReport
	for _, s := range scenarios {
		result, err := s.run()
		if err != nil {
			return err
		}
		r.Scenarios = append(r.Scenarios, result)
	}
	return c.Output.write(std.out, r)
}

func (s scenario) run() (scenarioReport, error) {
	replayer := replay.New(compareLimits, step)
	for i, n := range s.arrivals {
		for range n {
			replayer.Offer(timequeue.Request{Time: int64(i) * int64(step)})
		}
	}
	result, err := replayer.Finish()
	r := scenarioReport{Name: s.name, Traffic: s.detail, Requests: result.Requests}
	for _, o := range result.Outcomes {
		o.Timeline.Cover(0, int64(steps*step))
		r.Limits = append(r.Limits, newTally(o))
	}
	return r, err
}

type compareReport struct {
	Scenarios []scenarioReport `json:"scenarios"`
}

type scenarioReport struct {
	Name     string  `json:"name"`
	Traffic  string  `json:"traffic"`
	Requests int64   `json:"requests"`
	Limits   []tally `json:"limits"`
}

func (r compareReport) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s.\nEach digit counts the requests in %v; # is ten or more.\n", compareTitle, step)
	for _, s := range r.Scenarios {
		fmt.Fprintf(w, "\n%s: %s\n", s.Name, s.Traffic)
		fmt.Fprintf(w, "\t%-*s%-[1]*[3]s%s\ttotal\tmost in 1s\n", compareCount, "0s", "1s", "2s")
		offered := strip(s.Limits[0].timeline, offeredIn)
		fmt.Fprintf(w, "  offered\t%s\t%d\n", offered, s.Requests)
		for _, l := range s.Limits {
			fmt.Fprintf(w, "  %v\t%s\t%-5d  %d\n", l.Limit.Algorithm(), strip(l.timeline, grantedIn), l.Granted, l.MostInPeriod)
		}
	}
}

// strip draws a timeline with one character for each bin.
func strip(t *replay.Timeline, count func(replay.Bin) int64) string {
	const marks = ".123456789#"
	text := make([]byte, len(t.Bins))
	for i, b := range t.Bins {
		text[i] = marks[min(int(count(b)), len(marks)-1)]
	}
	return string(text)
}

func (r compareReport) chart() chart {
	c := chart{title: compareTitle, panelWidth: 244, panelHeight: 118, timeTicks: secondTicks{}}
	c.rows = make([][]panel, len(compareLimits))
	for _, s := range r.Scenarios {
		c.columns = append(c.columns, s.Name+"\n"+s.Traffic)
		for i, l := range s.Limits {
			title := fmt.Sprintf("%v: %d of %d, at most %d in 1 s", l.Limit.Algorithm(), l.Granted, s.Requests, l.MostInPeriod)
			c.rows[i] = append(c.rows[i], panel{title, l.Limit, l.timeline})
		}
	}
	return c
}
