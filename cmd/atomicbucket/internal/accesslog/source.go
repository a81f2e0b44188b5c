package accesslog

import (
	"bytes"
	"fmt"
	"io"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// A source reads the requests of one input, in the order of its lines.
type source struct {
	name                   string
	lines                  *lineReader
	clientField, timeField jsonField
	times                  timeParser

	line                 int64
	readable, unreadable int64
	previous             int64 // the time of the last readable line
	// reached is the latest time that two lines in a row have attained. Were
	// one enough, a single wrong date would make the rest of the file late.
	reached int64
}

func newSource(in Input, opts Options) (*source, error) {
	lines, err := newLineReader(in.Reader)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", in.Name, err)
	}
	return &source{
		name:        in.Name,
		lines:       lines,
		clientField: newJSONField(opts.ClientField, usualClientFields),
		timeField:   newJSONField(opts.TimeField, usualTimeFields),
	}, nil
}

// next returns the next request, or io.EOF. It counts in unreadable the lines
// that it passes over, other than empty ones.
func (s *source) next(known *Clients, unreadable *Skipped) (timequeue.Request, error) {
	for {
		line, err := s.lines.next()
		if err == io.EOF {
			return timequeue.Request{}, err
		}
		if err != nil {
			return timequeue.Request{}, fmt.Errorf("%s: after line %d: %w", s.name, s.line, err)
		}
		s.line++
		// Joining files leaves their byte-order marks in the middle.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		client, stamp := s.fields(line, known.named)
		nanos, ok := s.times.parse(stamp)
		if !ok || len(client) == 0 || string(client) == "-" {
			s.unreadable++
			unreadable.add(s)
			continue
		}
		s.readable++
		s.reached = max(s.reached, min(s.previous, nanos))
		s.previous = nanos
		return timequeue.Request{Time: nanos, Client: known.number(atomicbucket.BytesKey(client))}, nil
	}
}

// fields returns empty values for what line does not have.
func (s *source) fields(line []byte, namedClient bool) (client, stamp []byte) {
	switch {
	case line[0] != '{' && !namedClient:
		return commonFields(line)
	case line[0] != '{' || isCaddyError(line):
		return nil, nil
	}
	return s.clientField.find(line), s.timeField.find(line)
}
