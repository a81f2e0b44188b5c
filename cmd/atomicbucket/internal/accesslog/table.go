package accesslog

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxTitles is how many lines may come before a CSV header.
	maxTitles = 100
	// A row may span this many lines and bytes. Past them, it is damage, such as a
	// quote left open.
	maxRowLines, maxRowBytes = 100, 1 << 20
)

var errLongRow = errors.New("row too long")

// A table is rows of cells whose columns a header has named.
type table struct {
	clients, times []string

	columns []int // of each field, or -1; nil until there is a header
	date    int   // the column that completes a time of day, or -1
	width   int
	secret  bool // some column is named like a credential

	reader *csv.Reader
	feed   feed
	row    []string
	cell   []byte
}

// A feed gives a csv.Reader one row's text, and notes whether it asked for more.
type feed struct {
	text    []byte
	read    int
	drained bool
}

func (f *feed) Read(p []byte) (int, error) {
	if f.drained = f.read == len(f.text); f.drained {
		return 0, io.EOF
	}
	n := copy(p, f.text[f.read:])
	f.read += n
	return n, nil
}

// parse adds line to the first kept bytes of the last row, and splits that into
// cells. Unless strict, it takes a stray quote for text.
func (t *table) parse(kept int, line []byte, separator rune, strict bool) (err error) {
	if kept+len(line) > maxRowBytes {
		t.feed.drained = false
		return errLongRow
	}
	if t.reader == nil {
		t.reader = csv.NewReader(&t.feed)
		t.reader.ReuseRecord, t.reader.FieldsPerRecord = true, -1
	}
	t.feed = feed{text: append(append(t.feed.text[:kept], line...), '\n')}
	t.reader.Comma, t.reader.LazyQuotes, t.reader.TrimLeadingSpace = separator, !strict, separator > ' '
	t.row, err = t.reader.Read()
	return err
}

// useHeader reports whether names has a client and a time, each once, and if so
// takes it for the header.
func (t *table) useHeader(names []string) bool {
	var columns []int
	for _, name := range slices.Concat(t.clients, t.times) {
		columns = append(columns, column(names, name))
	}
	if slices.Max(columns[:len(t.clients)]) < 0 || slices.Max(columns[len(t.clients):]) < 0 {
		return false
	}
	t.columns, t.date, t.width = columns, column(names, "date"), len(names)
	t.secret = t.secret || slices.ContainsFunc(names, credentialField.MatchString)
	return true
}

var wordGaps = strings.NewReplacer(" ", "", "_", "", "-", "")

// column returns the place of the only heading that is name, or else of the only
// one that differs as "Client IP" does from "client_ip". It returns -1 for none.
func column(headings []string, name string) int {
	loosely := func(text string) string { return strings.ToLower(wordGaps.Replace(strings.TrimSpace(text))) }
	for _, spell := range []func(string) string{strings.TrimSpace, loosely} {
		want := spell(name)
		is := func(heading string) bool { return spell(heading) == want }
		if i := slices.IndexFunc(headings, is); i >= 0 && !slices.ContainsFunc(headings[i+1:], is) {
			return i
		}
	}
	return -1
}

func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" }

// fit judges the row just parsed.
func (t *table) fit() shape {
	switch {
	case !slices.ContainsFunc(t.row, isFilled):
		return heading
	case len(t.row) < t.width:
		t.row = t.row[:len(t.row)-1] // the last cell may be incomplete
		return cutShort
	case slices.ContainsFunc(t.row[t.width:], isFilled):
		return foreign // a separator within a cell has moved the rest
	}
	return whole
}

func (t *table) text(i int) string {
	if i < 0 || i >= len(t.row) {
		return ""
	}
	return strings.TrimSpace(t.row[i])
}

func (t *table) value(field int) []byte {
	text := t.text(t.columns[field])
	t.cell = t.cell[:0]
	if field >= len(t.clients) {
		switch colon := strings.IndexByte(text, ':'); {
		case colon == 1 || colon == 2: // a time of day
			t.cell = append(append(t.cell, t.text(t.date)...), ' ')
		case strings.Contains(text, "E+"): // a spreadsheet has rounded it, as to 1.77E+09
			return nil
		}
	}
	t.cell = append(t.cell, text...)
	return t.cell
}

func (t *table) holdsSecrets() bool { return t.secret }

// w3cLayout is the extended log file format, whose #Fields lines name the
// columns. IIS separates cells with spaces, and CloudFront with tabs.
type w3cLayout struct{ table }

var w3cDirective = regexp.MustCompile(`^#[\w-]+:`)

func openW3C(clients, times []string) layout {
	return &w3cLayout{table{clients: clients, times: times}}
}

func (w *w3cLayout) split(line []byte) shape {
	if line[0] == '#' && w3cDirective.Match(line) {
		if name, fields, _ := strings.Cut(string(line), ":"); strings.EqualFold(name, "#Fields") && !w.useHeader(strings.Fields(fields)) {
			w.columns = nil
			return foreign
		}
		return heading
	}
	if w.columns == nil {
		return foreign
	}
	separator := ' '
	if bytes.IndexByte(line, '\t') >= 0 {
		separator = '\t'
	}
	if w.parse(0, line, separator, false) != nil {
		return foreign
	}
	return w.fit()
}

// w3cSpaces are what IIS and CloudFront write for the space in a list of addresses.
var w3cSpaces = strings.NewReplacer(",+", ",", ",%20", ",")

func (w *w3cLayout) value(field int) []byte {
	value := w.table.value(field)
	if bytes.IndexByte(value, ',') >= 0 {
		return []byte(w3cSpaces.Replace(string(value)))
	}
	return value
}

// csvLayout is a header and rows, split by whichever separator makes sense of
// the header.
type csvLayout struct {
	table
	separator rune
	titles    int
	openLines int // of a row that has ended within quotes so far
}

func openCSV(clients, times []string) layout {
	return &csvLayout{clients: clients, times: times}
}

func (c *csvLayout) split(line []byte) shape {
	if c.columns == nil {
		return c.findHeader(line)
	}
	kept := 0
	if c.openLines > 0 {
		kept = len(c.feed.text)
	}
	// Most writers of TSV quote nothing, so there a quote opens nothing.
	err := c.parse(kept, line, c.separator, c.separator != '\t')
	if err != nil && c.feed.drained && c.openLines < maxRowLines {
		c.openLines++
		return fragment
	}
	if c.openLines = 0; kept == 0 && errors.Is(err, csv.ErrBareQuote) {
		err = c.parse(0, line, c.separator, false)
	}
	switch {
	case err != nil:
		return foreign
	case c.lacksTime() && c.useHeader(c.row): // files were joined
		return heading
	}
	return c.fit()
}

// lacksTime is a quick test that a header passes, and few rows do.
func (c *csvLayout) lacksTime() bool {
	for n, i := range c.columns[len(c.clients):] {
		if strings.ContainsAny(c.text(i), "0123456789") && !strings.EqualFold(c.text(i), c.times[n]) {
			return false
		}
	}
	return true
}

func (c *csvLayout) findHeader(line []byte) shape {
	if c.titles++; c.titles > maxTitles {
		return foreign
	}
	for _, c.separator = range ",\t;|" {
		if c.parse(0, line, c.separator, false) == nil && c.useHeader(c.row) {
			return heading
		}
	}
	return foreign
}
