package replay

import "time"

// maxBins is about as many bars as a chart can show.
const maxBins = 400

// roundWidths are the first widths of a bin, after which it doubles. Each
// divides the next, so bins merge without error.
var roundWidths = []time.Duration{
	time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

// A Timeline counts offered and granted requests over time. Its bins widen as
// it grows, so its size is bounded.
type Timeline struct {
	Start int64 // Unix nanoseconds, a multiple of Width
	Width time.Duration
	Bins  []Bin
}

// A Bin holds the requests that arrived in one stretch of time, and those that
// were let through in it.
type Bin struct {
	Offered int64
	Granted int64
}

func newTimeline(start int64, width time.Duration) *Timeline {
	return &Timeline{Start: start - start%int64(width), Width: width}
}

// bin returns the bin of a time that is not before Start.
func (t *Timeline) bin(nanos int64) *Bin {
	for {
		if i := (nanos - t.Start) / int64(t.Width); i < maxBins {
			return at(&t.Bins, uint32(i))
		}
		t.widen()
	}
}

func (t *Timeline) widen() {
	width := 2 * t.Width
	for _, round := range roundWidths {
		if round > t.Width {
			width = round
			break
		}
	}
	wider := newTimeline(t.Start, width)
	for i, b := range t.Bins {
		merged := wider.bin(t.Start + int64(i)*int64(t.Width))
		merged.Offered += b.Offered
		merged.Granted += b.Granted
	}
	*t = *wider
}

// End returns the time at which the last bin ends.
func (t *Timeline) End() int64 { return t.Start + int64(len(t.Bins))*int64(t.Width) }

// Cover adds empty bins so that t runs at least from start, which must be a
// multiple of Width, to end.
func (t *Timeline) Cover(start, end int64) {
	if start < t.Start {
		t.Bins = append(make([]Bin, (t.Start-start)/int64(t.Width)), t.Bins...)
		t.Start = start
	}
	t.bin(end - 1)
}

// align gives the same bins to timelines that began alike. They differ when a
// leaky bucket is still draining after the last request.
func align(timelines []*Timeline) {
	var end int64
	for _, t := range timelines {
		end = max(end, t.End())
	}
	for _, t := range timelines {
		t.Cover(t.Start, end)
	}
}
