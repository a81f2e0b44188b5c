package accesslog

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// A time outside these years is damage, or a clock that was never set.
const firstYear, lastYear = 1990, 2099

// layouts are tried in turn. Each accepts a fraction after the seconds, and
// those without a zone mean UTC.
var layouts = []string{
	"02/Jan/2006:15:04:05 -0700",
	time.RFC3339,
	"2006-01-02T15:04:05Z0700",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05 -0700",
	"2006-01-02T15:04:05",
	time.DateTime,
	"2006/01/02 15:04:05",
}

// A timeParser remembers its last answer and layout, since a log repeats both.
type timeParser struct {
	text   []byte
	nanos  int64
	ok     bool
	layout int
}

// parse returns text as Unix nanoseconds.
func (p *timeParser) parse(text []byte) (nanos int64, ok bool) {
	if string(text) != string(p.text) {
		p.text = append(p.text[:0], text...)
		t := p.parseTime(atomicbucket.BytesKey(text))
		year := t.Year()
		p.nanos, p.ok = t.UnixNano(), firstYear <= year && year <= lastYear
	}
	return p.nanos, p.ok
}

// parseTime returns the zero Time if text is not a time.
func (p *timeParser) parseTime(text string) time.Time {
	if strings.IndexByte(text, ':') < 0 {
		return parseUnix(text)
	}
	for range layouts {
		if t, err := time.ParseInLocation(layouts[p.layout], text, time.UTC); err == nil {
			return t
		}
		p.layout = (p.layout + 1) % len(layouts)
	}
	return time.Time{}
}

// parseUnix reads seconds, milliseconds, microseconds or nanoseconds since
// 1970; only one of them can fall in the accepted years. It keeps to integers,
// since a float would move a request across the edge of a window.
func parseUnix(text string) time.Time {
	if strings.IndexByte(text, 'e') >= 0 || strings.IndexByte(text, 'E') >= 0 {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return time.Time{}
		}
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil || n < 0 {
		return time.Time{}
	}
	unit := int64(time.Second)
	for n >= math.MaxInt64/unit { // past the year 2262
		if unit /= 1000; unit == 0 {
			return time.Time{}
		}
	}
	nanos := n * unit
	for _, digit := range []byte(fraction) {
		if digit < '0' || digit > '9' {
			return time.Time{}
		}
		unit /= 10
		nanos += int64(digit-'0') * unit
	}
	return time.Unix(0, nanos).UTC()
}
