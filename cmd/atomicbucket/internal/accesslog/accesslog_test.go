package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/atomicbucket/atomicbucket/httplimit"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

var (
	noon     = time.Date(2025, time.March, 9, 12, 0, 0, 0, time.UTC) // 1741521600
	defaults = Options{IPv6Prefix: httplimit.DefaultIPv6Prefix, Reorder: time.Minute}
)

func common(client string, sinceNoon time.Duration) string {
	return fmt.Sprintf("%s - - [%s] \"GET / HTTP/1.1\" 200 5\n", client, noon.Add(sinceNoon).Format(layouts[0]))
}

func inputs(texts ...string) []Input {
	var all []Input
	for i, text := range texts {
		all = append(all, Input{fmt.Sprint("log", i), strings.NewReader(text)})
	}
	return all
}

// read returns each request as "client time-since-noon".
func read(t *testing.T, opts Options, in []Input) ([]string, Summary) {
	t.Helper()
	var requests []timequeue.Request
	summary, err := Read(in, opts, func(r timequeue.Request) { requests = append(requests, r) })
	require.NoError(t, err)
	var got []string
	for _, r := range requests {
		got = append(got, fmt.Sprint(summary.Clients.Name(r.Client), " ", time.Unix(0, r.Time).Sub(noon)))
	}
	return got, summary
}

func gzipped(t testing.TB, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, text)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

const atNoon = ` [09/Mar/2025:12:00:00 +0000] "GET / HTTP/1.1" 200 5`

var readableLines = map[string]struct{ line, want string }{
	"common":           {`192.0.2.1 - -` + atNoon, "192.0.2.1 0s"},
	"combined":         {`192.0.2.1 id ann` + atNoon + ` "-" "a \"b\" [c] \"d"`, "192.0.2.1 0s"},
	"not HTTP":         {`192.0.2.1 - - [09/Mar/2025:12:00:00 +0000] "\x16\x03" 400 0`, "192.0.2.1 0s"},
	"time zone":        {`192.0.2.1 - - [09/Mar/2025:06:30:01 -0530] "-" 408 -`, "192.0.2.1 1s"},
	"host name":        {`Crawl.Example.COM. - -` + atNoon, "crawl.example.com 0s"},
	"IPv6":             {`2001:DB8:0:1ff::7 - -` + atNoon, "2001:db8:0:100::/56 0s"},
	"user with spaces": {`192.0.2.1 - 10.0.0.1 b c` + atNoon, "192.0.2.1 0s"},
	"user as a time":   {`192.0.2.1 - x [01/Jan/2030:00:00:00 +0000] \"` + atNoon, "192.0.2.1 0s"},
	"virtual host":     {`example.com:443 192.0.2.1 - -` + atNoon, "192.0.2.1 0s"},
	"syslog":           {`Mar  9 12:00:00 web nginx[7]: 192.0.2.1 - -` + atNoon, "192.0.2.1 0s"},
	"forwarded list":   {`10.9.9.9, 192.0.2.1 - -` + atNoon, "192.0.2.1 0s"},
	"grep prefix":      {`logs/access.log.1:192.0.2.1 - -` + atNoon, "192.0.2.1 0s"},
	"grep, IPv6":       {`access.log:2001:db8::1 - -` + atNoon, "2001:db8::/56 0s"},
	"tabs":             {"192.0.2.1\t-\t-\t[09/Mar/2025:12:00:00 +0000]\t\"GET /\"", "192.0.2.1 0s"},
	"cut after time":   {`192.0.2.1 - - [09/Mar/2025:12:00:00 +0000]`, "192.0.2.1 0s"},

	"Caddy": {`{"level":"info","ts":1741521600.9999999,"logger":"http.log.access.log0","request":` +
		`{"remote_ip":"10.0.0.1","remote_port":"4","client_ip":"192.0.2.1"}}`, "192.0.2.1 999.9999ms"},
	"Caddy before client_ip": {`{"ts":1741521600,"request":{"remote_ip":"192.0.2.1"}}`, "192.0.2.1 0s"},
	"Caddy before remote_ip": {`{"ts":1.7415216005e+09,"request":{"remote_addr":"[::ffff:192.0.2.1]:80"}}`, "192.0.2.1 500ms"},
	"Caddy iso8601":          {`{"ts":"2025-03-09T13:00:00.250+0100","remote_ip":"192.0.2.1"}`, "192.0.2.1 250ms"},
	"Caddy wall":             {`{"ts":"2025/03/09 12:00:02","remote_ip":"192.0.2.1"}`, "192.0.2.1 2s"},
	"milliseconds":           {`{"ts":1741521600001.5,"remote_ip":"192.0.2.1"}`, "192.0.2.1 1.5ms"},
	"microseconds":           {`{"ts":1741521600000001,"remote_ip":"192.0.2.1"}`, "192.0.2.1 1µs"},
	"nanoseconds":            {`{"ts":1741521600000000001,"remote_ip":"192.0.2.1"}`, "192.0.2.1 1ns"},
	"nginx":                  {`{ "request": "GET /", "remote_addr": "192.0.2.1", "time_iso8601": "2025-03-09T14:00:00+02:00" }`, "192.0.2.1 0s"},
	"nginx msec":             {`{"time_local":"09/Mar/2025:12:00:00 +0000","msec":"1741521600.123","remote_addr":"192.0.2.1"}`, "192.0.2.1 123ms"},
	"escapes":                {`{"time_local":"09\/Mar\/2025:12:00:00 +0000","remote_addr":"192.0.2.\u0031"}`, "192.0.2.1 0s"},
	"decoys": {`{"ua":"\",\"remote_addr\":\"10.0.0.1","up":{"remote_addr":"10.0.0.2"},"remote_addr":"192.0.2.1","ts":1741521600}`,
		"192.0.2.1 0s"},
}

var unreadableLines = map[string]string{
	"prose":          "server started",
	"no client":      `- - -` + atNoon,
	"only a prefix":  `web | name - -` + atNoon,
	"no such day":    `192.0.2.1 - - [30/Feb/2025:12:00:00 +0000] "GET /"`,
	"cut in time":    `192.0.2.1 - - [09/Mar/2025:12:00:00 +00`,
	"unset clock":    `{"ts":0,"remote_ip":"192.0.2.1"}`,
	"overflow":       `{"ts":1e300,"remote_ip":"192.0.2.1"}`,
	"null client":    `{"ts":1741521600,"remote_ip":null}`,
	"cut in number":  `{"remote_ip":"192.0.2.1","ts":1741521600.5`,
	"cut in address": `{"ts":1741521600,"remote_ip":"192.0.2.1`,
	"Caddy proxy":    `{"level":"debug","ts":1741521600,"logger":"http.handlers.reverse_proxy","request":{"client_ip":"192.0.2.1"}}`,
	"Caddy error":    `{"level":"error","ts":1741521600,"logger":"http.log.error.log0","request":{"client_ip":"192.0.2.1"}}`,
}

func TestReadableLines(t *testing.T) {
	for name, c := range readableLines {
		t.Run(name, func(t *testing.T) {
			got, _ := read(t, defaults, inputs(c.line))
			assert.Equal(t, []string{c.want}, got)
		})
	}
}

func TestUnreadableLinesAreCountedAndLocated(t *testing.T) {
	for name, line := range unreadableLines {
		t.Run(name, func(t *testing.T) {
			got, summary := read(t, defaults, inputs(common("a", 0)+"\r\n"+line+"\r\n"+line))
			assert.Equal(t, []string{"a 0s"}, got)
			assert.Equal(t, Skipped{2, "log0", 3}, summary.Unreadable)
		})
	}
}

func TestALineCutAnywhereIsRightOrSkipped(t *testing.T) {
	for name, c := range readableLines {
		if name == "user as a time" {
			continue // cut after the imitation, it is a whole line with that time
		}
		for end := 1; end < len(c.line); end++ {
			got, summary := read(t, defaults, inputs(c.line+"\n"+c.line[:end]))
			assert.Equal(t, slices.Repeat([]string{c.want}, 2-int(summary.Unreadable.Lines)), got, c.line[:end])
		}
	}
}

func TestWaysOfSavingALogGiveTheCleanResult(t *testing.T) {
	a, b, c := common("a", 0), common("b", time.Second), common("c", 2*time.Second)
	clean := a + b + c
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"BOMs":              "\uFEFF" + a + "\uFEFF" + b + c,
		"UTF-16":            utf16,
		"empty lines":       "\n" + a + " \t\n\n  " + b + c + "\n",
		"out of order":      c + a + b,
		"cut last line":     clean[:len(clean)-12],
		"gzip":              gzipped(t, clean),
		"gzip members":      gzipped(t, a) + gzipped(t, b+c),
		"truncated in NULs": strings.Repeat("\x00", 3*searchSpan) + clean,
		"long JSON line":    a + `{"ua":"` + strings.Repeat("x", 3*bufferSize) + `","ts":1741521601,"remote_addr":"b"}` + "\n" + c,
	} {
		t.Run(name, func(t *testing.T) {
			for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
				got, summary := read(t, defaults, []Input{{"log", r}})
				assert.Equal(t, []string{"a 0s", "b 1s", "c 2s"}, got)
				assert.Zero(t, summary.Unreadable)
			}
		})
	}
}

func TestOnlyTheStartOfAHugeLineIsKept(t *testing.T) {
	lines, err := newLineReader(strings.NewReader(strings.Repeat("x", maxLine+5000) + "\nnext"))
	require.NoError(t, err)
	for _, want := range []int{maxLine, len("next")} {
		line, err := lines.next()
		require.NoError(t, err)
		assert.Equal(t, want, len(line))
	}
}

func TestClientsAreKeyedAsTheMiddlewareKeysThem(t *testing.T) {
	addrs := []string{
		"1.2.3.4", "1.2.3.4:80", "::ffff:1.2.3.4", "::ffff:102:304", "64:ff9b::102:304", "::ffff:1.2.3.5",
		"2001:db8::1", "[2001:db8:0:ff::2]:443", "2001:db8:0:100::1", "fe80::1%eth0", "fe80::2", "::1",
	}
	known := newClients(defaults.IPv6Prefix)
	number := func(addr string) uint32 { return known.number(newKeyer(defaults).client(addr)) }
	key := func(addr string) string { return httplimit.ByAddr(&http.Request{RemoteAddr: addr}) }
	for _, a := range addrs {
		for _, b := range addrs {
			assert.Equal(t, key(a) == key(b), number(a) == number(b), "%s and %s", a, b)
		}
	}
	assert.Len(t, known.names, 6)
}

func TestNamedFields(t *testing.T) {
	const line = `{"at":1741521600,"user":{"id":"Ann"},"user.n":7,"ip":"::1",` +
		`"headers":{"X-Api-Key":["hunter2"],"Xff":["10.0.0.1","10.0.0.2, 192.0.2.1"]}}`
	for field, want := range map[string]string{
		"user.id":           "Ann",
		"user.n":            "7",
		"ip":                "::/56",
		"headers.Xff":       "192.0.2.1",
		"headers.X-Api-Key": "sha256:f52fbd32b2b3b86f",
	} {
		opts := defaults
		opts.ClientField, opts.TimeField = field, "at"
		got, _ := read(t, opts, inputs(line))
		assert.Equal(t, []string{want + " 0s"}, got)
	}
}

func TestLinesPastTheReorderingWindowAreLate(t *testing.T) {
	got, summary := read(t, defaults, inputs(
		common("a", 61*time.Second)+common("a", 61*time.Second)+common("in", time.Second)+common("out", 0)))
	assert.Equal(t, []string{"in 1s", "a 1m1s", "a 1m1s"}, got)
	assert.Equal(t, Skipped{1, "log0", 4}, summary.Late)
}

func TestOneWrongDateDoesNotMakeTheRestLate(t *testing.T) {
	got, _ := read(t, defaults, inputs(common("a", 0)+common("wrong", 9000*time.Hour)+common("b", time.Second)))
	assert.Equal(t, []string{"a 0s", "b 1s", "wrong 9000h0m0s"}, got)
}

func TestFilesMergeInAnyOrder(t *testing.T) {
	var want []string
	texts := make([]string, 4) // two servers' logs of today, then of yesterday
	for i := range 400 {
		when := time.Duration(i) * time.Minute
		texts[2-2*(i/200)+i%2] += common("a", when)
		want = append(want, fmt.Sprint("a ", when))
	}
	got, summary := read(t, defaults, inputs(append(texts, "")...))
	assert.Equal(t, want, got)
	assert.Equal(t, []string{"log4"}, summary.Empty)
}

func TestRequestsFlowBeforeTheInputEnds(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		text.WriteString(common("a", time.Duration(i)*time.Second))
	}
	broken := errors.New("broken")
	visited := 0
	_, err := Read([]Input{{"log", io.MultiReader(strings.NewReader(text.String()), iotest.ErrReader(broken))}},
		defaults, func(timequeue.Request) { visited++ })
	require.ErrorIs(t, err, broken)
	assert.InDelta(t, 1000-60, visited, 3)
}

func TestLinesAreNumberedAcrossBatches(t *testing.T) {
	got, summary := read(t, defaults, inputs(strings.Repeat(common("a", 0)+"\n", 3*batchSize)+"oops"))
	assert.Len(t, got, 3*batchSize)
	assert.Equal(t, Skipped{1, "log0", 6*batchSize + 1}, summary.Unreadable)
}

// The bubble fails the test if the long log's parser is left blocked.
func TestAFailureStopsTheOtherParsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := Read(inputs("hello", strings.Repeat(common("a", 0), 5*batchSize)), defaults, func(timequeue.Request) {})
		assert.ErrorContains(t, err, "log0: no readable line")
	})
}

func TestFailures(t *testing.T) {
	packed := gzipped(t, strings.Repeat(common("a", 0), 100))
	for want, in := range map[string][]Input{
		"log0 (empty): no readable line":        inputs(""),
		"log1: no readable line. These formats": inputs(common("a", 0), "hello\n"),
		"not an array":                          inputs(`[{"ts":1741521600,"remote_ip":"192.0.2.1"}]`),
		"log0: the gzip data is cut short":      inputs(packed[:len(packed)-10]),
	} {
		_, err := Read(in, defaults, func(timequeue.Request) {})
		assert.ErrorContains(t, err, want)
	}
}

// FuzzRead checks that every line with text is accounted for, and that the
// requests come out in order.
func FuzzRead(f *testing.F) {
	for _, c := range readableLines {
		f.Add(c.line + "\r\n" + c.line)
	}
	for _, line := range unreadableLines {
		f.Add(common("a", time.Hour) + common("a", time.Hour) + line + "\n" + common("b", 0))
	}
	f.Add(gzipped(f, common("a", 0)))
	f.Fuzz(func(t *testing.T, text string) {
		var requests, last int64
		summary, err := Read(inputs(text), defaults, func(r timequeue.Request) {
			require.GreaterOrEqual(t, r.Time, last)
			requests, last = requests+1, r.Time
		})
		if err != nil {
			return
		}
		require.Positive(t, requests)
		if strings.ContainsFunc(text, func(r rune) bool { return r == 0 || r > '~' }) {
			return // perhaps compressed or in another encoding
		}
		var lines int64
		for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
			if strings.TrimSpace(line) != "" {
				lines++
			}
		}
		require.Equal(t, lines, requests+summary.Unreadable.Lines+summary.Late.Lines)
	})
}
