package accesslog

import (
	"bytes"
	"io"

	"github.com/atomicbucket/atomicbucket"
)

// A record is what one line that is not empty says.
type record struct {
	line     int64
	time     int64
	client   client
	number   uint32 // the client's, filled in by the source
	readable bool
}

// A parser turns the lines of one input into records.
type parser struct {
	in                     io.Reader
	lines                  *lineReader // nil until the first parse
	line                   int64
	clientField, timeField jsonField
	times                  timeParser
	keyer                  keyer
}

func newParser(in io.Reader, opts Options) *parser {
	return &parser{
		in:          in,
		clientField: newJSONField(opts.ClientField, usualClientFields),
		timeField:   newJSONField(opts.TimeField, usualTimeFields),
		keyer:       newKeyer(opts),
	}
}

// parse returns n records, or fewer and an error, which at the end is io.EOF.
func (p *parser) parse(n int) (records []record, err error) {
	if p.lines == nil {
		if p.lines, err = newLineReader(p.in); err != nil {
			return nil, err
		}
	}
	records = make([]record, 0, n)
	for len(records) < n {
		line, err := p.lines.next()
		if err != nil {
			return records, err
		}
		p.line++
		// Joining files leaves their byte-order marks in the middle.
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(line) > 0 {
			records = append(records, p.record(line))
		}
	}
	return records, nil
}

func (p *parser) record(line []byte) record {
	client, stamp := p.fields(line)
	if len(client) == 0 || string(client) == "-" {
		return record{line: p.line}
	}
	nanos, ok := p.times.parse(stamp)
	return record{line: p.line, time: nanos, client: p.keyer.client(atomicbucket.BytesKey(client)), readable: ok}
}

// fields returns empty values for what line does not have.
func (p *parser) fields(line []byte) (client, stamp []byte) {
	switch {
	case line[0] != '{' && !p.keyer.named:
		return commonFields(line)
	case line[0] != '{' || isCaddyAside(line):
		return nil, nil
	}
	return p.clientField.find(line), p.timeField.find(line)
}
