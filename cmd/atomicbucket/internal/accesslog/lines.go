package accesslog

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxLine is how much of one line is kept. A longer line is read as if it
	// had been cut there.
	maxLine = 16 << 20
	// searchSpan bounds one search for a line's end, so that the terminator
	// that a file does not use is not sought through the whole buffer.
	searchSpan = 1 << 10
	bufferSize = 64 << 10
)

// lineReader splits text at LF, CRLF or CR. Unlike bufio.Scanner, it carries
// on after a line that is too long.
type lineReader struct {
	in      *bufio.Reader
	pieces  []byte // a line that spans several searches
	afterCR bool
	err     error
}

// newLineReader undoes gzip, whatever the file is called, and the encoding
// that a byte-order mark announces.
func newLineReader(r io.Reader) (*lineReader, error) {
	raw := bufio.NewReaderSize(r, bufferSize)
	magic, err := raw.Peek(2)
	r = raw
	switch {
	case errors.Is(err, io.EOF):
		r = bytes.NewReader(magic)
	case err != nil:
		return nil, err
	case string(magic) == "\x1f\x8b":
		if r, err = gzip.NewReader(raw); err != nil {
			return nil, err
		}
	}
	text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return &lineReader{in: bufio.NewReaderSize(text, bufferSize)}, nil
}

// next returns a line without its terminator, valid until the next call.
func (r *lineReader) next() ([]byte, error) {
	r.pieces = r.pieces[:0]
	for r.err == nil {
		if _, r.err = r.in.Peek(1); r.err != nil {
			break
		}
		// Peek and Discard cannot fail within what is buffered.
		span, _ := r.in.Peek(min(r.in.Buffered(), searchSpan))
		// NULs fill the start of a log that was truncated under its writer.
		if span[0] == 0 || r.afterCR && span[0] == '\n' {
			_, _ = r.in.Discard(max(1, len(span)-len(bytes.TrimLeft(span, "\x00"))))
			r.afterCR = false
			continue
		}
		piece, _, ended := bytes.Cut(span, []byte{'\n'})
		piece, _, r.afterCR = bytes.Cut(piece, []byte{'\r'})
		ended = ended || r.afterCR
		_, _ = r.in.Discard(min(len(piece)+1, len(span)))
		if ended && len(r.pieces) == 0 {
			return piece, nil
		}
		r.pieces = append(r.pieces, piece[:min(len(piece), maxLine-len(r.pieces))]...)
		if ended {
			return r.pieces, nil
		}
	}
	if errors.Is(r.err, io.EOF) && len(r.pieces) > 0 {
		return r.pieces, nil
	}
	return nil, r.err
}
