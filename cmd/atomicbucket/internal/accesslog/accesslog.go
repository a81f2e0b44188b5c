// Package accesslog turns web servers' access logs into one stream of requests
// in time order.
package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// An Input is one log, plain or gzipped.
type Input struct {
	Name   string
	Reader io.Reader
}

// Options say how to read logs.
type Options struct {
	// ClientField and TimeField name fields of JSON lines, with dots for
	// nesting. If empty, Caddy's and nginx's usual ones are tried.
	ClientField, TimeField string
	// IPv6Prefix is the length, from 1 to 128, of the prefix that is one client.
	IPv6Prefix int
	// Reorder is how far a line may lag behind those before it in its input.
	Reorder time.Duration
}

// A Summary says what was read and what was not.
type Summary struct {
	Clients    *Clients
	Unreadable Skipped
	Late       Skipped  // lines that lagged by more than Options.Reorder
	Empty      []string // inputs without any text
}

// Skipped counts the lines left out for one reason, and locates the first met.
type Skipped struct {
	Lines     int64  `json:"lines"`
	FirstFile string `json:"first_file,omitempty"`
	FirstLine int64  `json:"first_line,omitempty"`
}

func (s *Skipped) add(at *source) {
	if s.Lines++; s.Lines == 1 {
		s.FirstFile, s.FirstLine = at.name, at.line
	}
}

// Read merges the inputs, which may overlap and come in any order, and passes
// their requests to visit in time order. It fails if an input has text but no
// readable line, or if all are empty.
func Read(inputs []Input, opts Options, visit func(timequeue.Request)) (Summary, error) {
	stop := make(chan struct{})
	defer close(stop)
	// The source that has got least far comes first, and is the one to read:
	// so only about one reordering window of requests is ever held.
	sources := make([]*source, len(inputs))
	for i, in := range inputs {
		sources[i] = newSource(in, opts, stop)
	}
	var (
		summary Summary
		held    timequeue.Queue
		known   = newClients(opts.IPv6Prefix)
	)
	for len(sources) > 0 {
		s := sources[0]
		horizon := s.reached - int64(opts.Reorder)
		held.Release(horizon, visit)

		request, err := s.next(known, &summary.Unreadable)
		switch {
		case errors.Is(err, io.EOF):
			if s.readable == 0 && s.unreadable > 0 {
				return Summary{}, noReadableLine(s.name, opts)
			}
			if s.readable == 0 {
				summary.Empty = append(summary.Empty, s.name)
			}
			sources = sources[1:]
		case err != nil:
			return Summary{}, err
		case request.Time < horizon:
			summary.Late.add(s)
		default:
			held.Push(request)
			for i := 1; i < len(sources) && sources[i].reached < s.reached; i++ {
				sources[i-1], sources[i] = sources[i], s
			}
		}
	}
	if len(summary.Empty) == len(inputs) {
		return Summary{}, noReadableLine(strings.Join(summary.Empty, ", ")+" (empty)", opts)
	}
	held.Release(math.MaxInt64, visit)
	summary.Clients = known
	return summary, nil
}

func noReadableLine(name string, opts Options) error {
	return fmt.Errorf(`%s: no readable line. These formats are read, plain or gzipped:
  the common and combined log formats, unless --client-field is given
  JSON lines: not an array, but one object on each line, with
    a client (--client-field) in: %s
    a time (--time-field) in: %s`, name,
		cmp.Or(opts.ClientField, strings.Join(usualClientFields, ", ")),
		cmp.Or(opts.TimeField, strings.Join(usualTimeFields, ", ")))
}
