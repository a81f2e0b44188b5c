package main

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func execute(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, err strings.Builder
	status = run(args, streams{strings.NewReader(stdin), &out, &err})
	return status, out.String(), err.String()
}

func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	status, stdout, stderr := execute(stdin, args...)
	require.Zero(t, status, stderr)
	return stdout
}

func lines(client, clock string, n int) string {
	return strings.Repeat(fmt.Sprintf("%s - - [09/Mar/2025:%s +0000] \"GET / HTTP/1.1\" 200 5\n", client, clock), n)
}

var smallLog = lines("192.0.2.1", "12:00:59", 3) + lines("192.0.2.2", "12:01:00", 1) + lines("192.0.2.1", "12:01:00", 2)

func tempFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// chartText parses an SVG file and returns the text that it shows.
func chartText(t *testing.T, path string) []string {
	var svg struct {
		Text   []string `xml:"g>text"`
		Nested []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(readFile(t, path)), &svg))
	return append(svg.Text, svg.Nested...)
}

func TestReplayJSON(t *testing.T) {
	status, stdout, stderr := execute(smallLog+"oops\n"+lines("192.0.2.3", "11:00:00", 2),
		"replay", "--json", "--limit", "leaky-bucket 1/s capacity 2", "--limit", "fixed-window 3/min")
	assert.Zero(t, status)
	assert.JSONEq(t, `{
		"requests": 6, "clients": 2, "skipped": 3,
		"unreadable": {"lines": 1, "first_file": "standard input", "first_line": 7},
		"late": {"lines": 2, "first_file": "standard input", "first_line": 8},
		"first": "2025-03-09T12:00:59Z", "last": "2025-03-09T12:01:00Z",
		"limits": [
			{"limit": "leaky-bucket 1/s capacity 2", "granted": 4, "refused": 2, "most_in_period": 1,
			 "delay_seconds": {"p50": 0, "p99": 1, "max": 1}, "clients_touched": 1,
			 "most_refused": [{"client": "192.0.2.1", "requests": 5, "refused": 2}]},
			{"limit": "fixed-window 3/min", "granted": 6, "refused": 0, "most_in_period": 5,
			 "clients_touched": 0, "most_refused": []}
		]}`, stdout)
	assert.Contains(t, stderr, "1 unreadable line, first at line 7 of standard input")
	assert.Contains(t, stderr, "2 lines more than 5m out of order, first at line 8 of standard input")
}

func TestReplayText(t *testing.T) {
	assert.Equal(t, `6 requests from 2 clients, 2025-03-09 12:00:59 to 2025-03-09 12:01:00 UTC

sliding-counter 2/min
  granted                 3 (50.0%)
  refused                 3 (50.0%)
  clients touched         1 (50.0%)
  most for one client     2 in 1m
  differs from exact log  0 (0.0%): granted 0 that it refused, refused 0 that it granted

Refused most by sliding-counter 2/min
  client     requests  refused
  192.0.2.1  5         3 (60.0%)
`, succeed(t, "", "replay", "-l", "sliding-counter 2/min", tempFile(t, "access.log", smallLog)))
}

func TestTheSuggestionCanBePastedBack(t *testing.T) {
	_, suggested, found := strings.Cut(succeed(t, smallLog, "replay"), "--limit '")
	require.True(t, found)
	assert.Contains(t, succeed(t, smallLog, "replay", "--json", "--limit", strings.TrimRight(suggested, "'\n")), `"refused": 0`)
}

func TestReplayChart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	succeed(t, smallLog, "replay", "--svg", path)
	assert.Contains(t, chartText(t, path), "All requests")
	assert.NotContains(t, chartText(t, path), "granted")
	succeed(t, smallLog, "replay", "--svg", path, "-l", "sliding-log 2/min")
	assert.Subset(t, chartText(t, path), []string{"sliding-log 2/min: refused 3 (50.0%)", "12:01:00", "granted"})
}

func TestTextFromTheLogStaysText(t *testing.T) {
	const log = `{"ts":1741521600,"remote_addr":"<b>\u001b[2J\u009b\u202e\t\n!"}`
	path := filepath.Join(t.TempDir(), "chart.svg")
	for _, format := range []string{"--json=false", "--json"} {
		out := succeed(t, log, "replay", "-l", "0/s", "--svg", path, format)
		assert.Contains(t, out, `\x1b[2j`)
		assert.False(t, strings.ContainsAny(out, "\x1b\u009b\u202e\t"), out)
	}
	assert.NotContains(t, readFile(t, path), "<b>")
}

func TestErrorsAndExitStatus(t *testing.T) {
	log := tempFile(t, "access.log", smallLog)
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, exitUsage, "replay"},
		{[]string{"replay", "--nope"}, exitUsage, "--nope"},
		{[]string{"replay", "-l", "lots"}, exitUsage, `atomicbucket: --limit: limit "lots"`},
		{[]string{"replay", "-l", "5/s", "burst", "9", log}, exitUsage, "quote the whole limit"},
		{[]string{"replay", "--top=-1"}, exitUsage, "--top"},
		{[]string{"replay", "--reorder=-1s"}, exitUsage, "--reorder"},
		{[]string{"replay", "--ipv6-prefix=129"}, exitUsage, "--ipv6-prefix"},
		{[]string{"replay", log, log}, exitUsage, "named twice"},
		{[]string{"replay", "-", "-"}, exitUsage, "named twice"},
		{[]string{"replay", "--svg", log}, exitUsage, "will not be overwritten"},
		{[]string{"replay", log + ".missing"}, exitFailure, "access.log.missing"},
		{[]string{"replay", filepath.Dir(log)}, exitFailure, filepath.Dir(log)},
		{[]string{"replay", tempFile(t, "notes", "hello")}, exitFailure, "common and combined"},
	} {
		status, stdout, stderr := execute(smallLog, c.args...)
		assert.Equal(t, c.status, status, c.args)
		assert.Empty(t, stdout, c.args)
		assert.Contains(t, stderr, c.want)
	}
	assert.Equal(t, smallLog, readFile(t, log))
}

func TestProductionTrace(t *testing.T) {
	trace := os.Getenv("ATOMICBUCKET_TRACE")
	if trace == "" {
		t.Skip("ATOMICBUCKET_TRACE does not name the access log that these counts are for")
	}
	var r replayReport
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", "replay", "--json", trace, "-l", "30/min burst 10",
		"-l", "fixed-window 30/min", "-l", "sliding-log 30/min", "-l", "sliding-counter 30/min")), &r))
	got := []int64{r.Requests, int64(r.Clients), r.Skipped}
	for _, l := range r.Limits {
		got = append(got, l.Granted)
	}
	assert.Equal(t, []int64{4775, 881, 0, 4110, 4295, 4093, 4181}, got)
}

func TestCompareShowsTheDoubleGrantAndTheDrip(t *testing.T) {
	assert.Contains(t, succeed(t, "", "compare"), `
  offered          .........##...................  20
  token-bucket     .........#1...................  11     11
  leaky-bucket     .........11111111111..........  11     10
  fixed-window     .........##...................  20     20
  sliding-log      .........#....................  10     10
  sliding-counter  .........#....................  10     10
`)
}

func TestTheChartInTheDocsIsCurrent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	succeed(t, "", "compare", "--svg", path)
	assert.Equal(t, chartText(t, path), chartText(t, "../../docs/algorithms.svg"),
		"run: go run ./cmd/atomicbucket compare --svg docs/algorithms.svg")
}
