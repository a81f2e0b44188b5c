package main

import (
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
)

// countTicks marks whole numbers, 1, 2 or 5 times a power of ten apart.
type countTicks struct{}

func (countTicks) Ticks(low, high float64) []plot.Tick {
	every := 1.0
	for i := 0; high/every > 4; i++ {
		every *= []float64{2, 2.5, 2}[i%3]
	}
	return ticks(low, high, every, func(n float64) string { return humanize.Comma(int64(n)) })
}

// secondTicks marks each second from the start.
type secondTicks struct{}

func (secondTicks) Ticks(low, high float64) []plot.Tick {
	return ticks(low, high, 1, func(s float64) string { return humanize.Ftoa(s) + " s" })
}

// clockTicks marks round times of day, or dates, on an axis of Unix seconds.
type clockTicks struct{}

func (clockTicks) Ticks(low, high float64) []plot.Tick {
	const (
		most   = 9
		minute = 60
		hour   = 60 * minute
		day    = 24 * hour
	)
	every := day * math.Ceil((high-low)/most/day)
	for _, round := range []float64{12 * hour, 6 * hour, 2 * hour, hour, 30 * minute, 10 * minute, 5 * minute, minute, 30, 10, 5, 1} {
		if (high-low)/round <= most {
			every = round
		}
	}
	layout := time.DateOnly
	switch {
	case every < minute:
		layout = time.TimeOnly
	case high-low <= day:
		layout = "15:04"
	case every < day:
		layout = "Jan 2 15:04"
	}
	return ticks(low, high, every, func(s float64) string { return time.Unix(int64(s), 0).UTC().Format(layout) })
}

func ticks(low, high, every float64, label func(float64) string) []plot.Tick {
	var all []plot.Tick
	for value := math.Ceil(low/every) * every; value <= high; value += every {
		all = append(all, plot.Tick{Value: value, Label: label(value)})
	}
	return all
}
