package accesslog

import (
	"errors"
	"fmt"
	"io"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// batchSize makes the cost of passing a batch between goroutines negligible.
const batchSize = 2048

// A source yields the requests of one input, in the order of its lines. A
// goroutine parses ahead of it, since parsing takes as long as all the rest.
type source struct {
	name    string
	batches chan batch
	current batch

	line                 int64 // of the last record taken
	readable, unreadable int64
	previous             int64 // the time of the last readable line
	// reached is the latest time that two lines in a row have attained. Were
	// one enough, a single wrong date would make the rest of the file late.
	reached int64
}

// A batch is a run of records, and the error that follows them, if any.
type batch struct {
	records []record
	err     error
}

// newSource parses in until it ends or stop is closed.
func newSource(in Input, opts Options, stop <-chan struct{}) *source {
	s := &source{name: in.Name, batches: make(chan batch, 2)}
	go func() {
		p := newParser(in.Reader, opts)
		for b := (batch{}); b.err == nil; {
			b.records, b.err = p.parse(batchSize)
			select {
			case s.batches <- b:
			case <-stop:
				return
			}
		}
	}()
	return s
}

// next returns the next request, or io.EOF. It counts in unreadable the lines
// that it passes over, other than empty ones.
func (s *source) next(known *Clients, unreadable *Skipped) (timequeue.Request, error) {
	for {
		if err := s.refill(known); err != nil {
			return timequeue.Request{}, err
		}
		r := &s.current.records[0]
		s.current.records, s.line = s.current.records[1:], r.line
		if !r.readable {
			s.unreadable++
			unreadable.add(s)
			continue
		}
		s.readable++
		s.reached = max(s.reached, min(s.previous, r.time))
		s.previous = r.time
		return timequeue.Request{Time: r.time, Client: r.number}, nil
	}
}

// refill waits until there is a record to take.
func (s *source) refill(known *Clients) error {
	for len(s.current.records) == 0 {
		switch err := s.current.err; {
		case errors.Is(err, io.EOF):
			return err
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("%s: the gzip data is cut short after line %d; to replay that much, pipe it through zcat", s.name, s.line)
		case err != nil:
			return fmt.Errorf("%s: %w", s.name, err)
		}
		s.current = <-s.batches
		// In a loop of their own, the look-ups overlap their cache misses.
		for i := range s.current.records {
			if r := &s.current.records[i]; r.readable {
				r.number = known.number(r.client)
			}
		}
	}
	return nil
}
