package atomicbucket_test

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode"
	"unsafe"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
)

// spellings holds ways to write some limits. String prints the first.
var spellings = map[ab.Limit][]string{
	ab.TokenBucket(100, time.Minute, 20): {
		"100/min burst 20", "token-bucket 100/m burst 20", "100/MIN Burst 20", "  100 / min\tburst  20\r\n",
		"100/min, burst=20", "100/min burst: 20", "\ufeff100/min\u00a0burst 20",
	},
	ab.TokenBucket(100, time.Minute, 100):                   {"100/min", "100 per minute", "100 requests per 60 seconds", "100/1m", "0100/min", "100.0/min"},
	ab.TokenBucket(10, time.Second, 10):                     {"10/s", "10r/s", "10 req/sec", "10/1000ms"},
	ab.TokenBucket(1, 2*time.Second, 1):                     {"1/2s", "0.5/s", ".5/s"},
	ab.TokenBucket(5, 2*time.Second, 3):                     {"5/2s burst 3", "2.5/s"},
	ab.TokenBucket(1000, time.Hour, 1000):                   {"1000/h", "1_000/hour"},
	ab.TokenBucket(5, 90*time.Minute, 5):                    {"5/90m", "5/1h30m", "5/1.5h", "5/1H30M", "5 per 1 hour 30 minutes"},
	ab.TokenBucket(1, time.Microsecond, 1):                  {"1/us", "1/µs", "1/μs"},
	ab.TokenBucket(1, 7*day, 1):                             {"1/week", "1/7d"},
	ab.TokenBucket(0, time.Second, 0):                       {"0/s"},
	ab.LeakyBucket(10, time.Second, 50):                     {"leaky-bucket 10/s capacity 50", "Leaky Bucket 10/s capacity 50"},
	ab.LeakyBucket(10, time.Second, 10):                     {"leaky-bucket 10/s"},
	ab.FixedWindow(1000, day):                               {"fixed-window 1000/day", "FixedWindow 1000/24h"},
	ab.SlidingLog(5, 15*time.Minute):                        {"sliding-log 5/15m", "SLIDING_LOG 5 per 15 minutes"},
	ab.SlidingCounter(100, time.Hour):                       {"sliding-counter 100/h"},
	ab.InFlight(8):                                          {"in-flight 8", "InFlight 8", "in flight 8", "8 in flight", "8 requests in-flight"},
	ab.Calendar(10000, ab.Month, time.UTC):                  {"10000/month", "calendar 10000/mo", "10_000 requests per 1 Month", "10000/month in utc", "10000/month in Etc/UTC"},
	ab.Calendar(5, ab.Week, time.UTC):                       {"calendar 5/week", "5/w in UTC"},
	ab.Calendar(9, ab.Month, zoneNamed("Europe/Berlin")):    {"9/month in Europe/Berlin", "9/MONTH, IN EUROPE / BERLIN\r\n"},
	ab.Calendar(500, ab.Day, zoneNamed("America/New_York")): {"calendar 500/day in America/New_York", "500 per day in america/new york"},
	ab.Calendar(1, ab.Day, time.FixedZone("IST", 19800)):    {"calendar 1/day in UTC+05:30", "1/d in +0530", "1/day in GMT +5:30"},
	ab.Unlimited():                                          {"unlimited", " UNLIMITED\n"},
}

func zoneNamed(name string) *time.Location {
	zone, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return zone
}

// mistakes holds text that is not a limit, and what its error must say.
var mistakes = map[string]string{
	"":                             "it ends where an algorithm (token-bucket, leaky-bucket, fixed-window, sliding-log, sliding-counter, calendar, in-flight) or a count should be",
	"100":                          `it ends where "/" or "per" should be`,
	"100/":                         "it ends where a period",
	"100/60":                       "it ends where a unit of time",
	"100/year":                     `found "year"`,
	"1000/M":                       "a minute to some and a month to others",
	"1000/1M":                      "a minute to some and a month to others",
	"1/3 months":                   `found "3" where a calendar's period`,
	"calendar 1/24h":               `found "24" where a calendar's period`,
	"1/h in Europe/Berlin":         `found "h" where a calendar's period`,
	"fixed-window 1/month":         `drop "fixed-window" for a calendar month`,
	"fixed-window 1/day in UTC":    `unexpected "in UTC"`,
	"1/month burst 5":              `unexpected "burst 5"`,
	"0.5/month":                    `calendar count "0.5" must be a whole number`,
	"1/month in":                   "it ends where a time zone should be",
	"1/month in Europe/Berlim":     `unknown time zone "Europe/Berlim"`,
	"in-flight":                    "it ends where a count should be",
	"in-flight 8/s":                `unexpected "/ s"; write it like "in-flight 100"`,
	"in-flight 1000000001":         "count is 1000000001, must be 0 to 1000000000",
	"ten/s":                        `found "ten"`,
	"-1/s":                         `found "-1"`,
	"1/-1s":                        `found "-1"`,
	"1,000/s":                      `found "1,000"`,
	"1.000/s":                      `"1.000" is a fraction to some`,
	"1 000/s":                      `found "000"`,
	"1.2.3/s":                      `found "1.2.3"`,
	"1e3/s":                        `found "e"`,
	"0x10/s":                       `found "x"`,
	"1/0s":                         "per is 0s",
	"1/0.5ns":                      "whole nanoseconds",
	"1/s burst":                    "it ends where the burst should be",
	"1/s burst 0":                  "burst is 0",
	"1/s burst 1.5":                `burst "1.5" must be a whole number`,
	"1/s burst 2 burst 3":          `unexpected "burst 3"`,
	"1/s capacity 5":               `unexpected "capacity 5"`,
	"1/s, 100/min":                 `unexpected "100 / min"`,
	"1/s\x1b[2J":                   `unexpected "\x1b`,
	"18446744073709551617/s":       `count "18446744073709551617" or its period is out of range`,
	"1/18446744073709551617ns":     "out of range",
	"sliding-window 1/s":           `found "sliding-window"`,
	"leaky-bucket 1/s burst 5":     `write it like "leaky-bucket 100/min capacity 20"`,
	"fixed-window 1/s burst 5":     `unexpected "burst 5"; write it like "fixed-window 100/min"`,
	"fixed-window 0.5/s":           `count "0.5" must be a whole number`,
	"sliding-log 2_000_000/s":      "count is 2000000, must be 0 to 1000000",
	"unlimited 1/s":                `write it like "unlimited"`,
	strings.Repeat("9", 999) + "/": "is over 256 bytes",
}

func TestParseLimit(t *testing.T) {
	for want, texts := range spellings {
		require.Equal(t, texts[0], want.String())
		for _, text := range texts {
			got, err := ab.ParseLimit(text)
			require.NoError(t, err)
			require.Equal(t, want, got, "%q", text)
		}
	}
}

func TestParseLimitSaysWhatIsWrong(t *testing.T) {
	for text, want := range mistakes {
		_, err := ab.ParseLimit(text)
		require.ErrorContains(t, err, want, "%q", text)
	}
}

func TestACalendarLimitIsAPlainValue(t *testing.T) {
	limit := ab.Calendar(5, ab.Month, zoneNamed("Asia/Tokyo"))
	require.True(t, limit == ab.Calendar(5, ab.Month, zoneNamed("Asia/Tokyo")))
	require.False(t, limit == ab.Calendar(5, ab.Month, zoneNamed("Asia/Seoul")))
	require.LessOrEqual(t, int(unsafe.Sizeof(limit)), 32)
	survivesItsText(t, ab.Calendar(1e12, ab.Day, time.Local))

	for period, nominal := range map[ab.Period]time.Duration{ab.Day: day, ab.Week: 7 * day, ab.Month: 31 * day} {
		limit := ab.Calendar(5, period, zoneNamed("Asia/Tokyo"))
		got, zone := limit.Calendar()
		_, per := limit.Rate()
		require.Equal(t, []any{period, "Asia/Tokyo", nominal, int64(5)}, []any{got, zone.String(), per, limit.Burst()})
	}
	period, zone := ab.FixedWindow(5, day).Calendar()
	require.Zero(t, period)
	require.Nil(t, zone)
}

func survivesItsText(t *testing.T, limit ab.Limit) {
	t.Helper()
	text, err := limit.MarshalText()
	require.NoError(t, err)
	var parsed ab.Limit
	require.NoError(t, parsed.UnmarshalText(text))
	require.Equal(t, limit, parsed, "%s", text)
}

func TestEveryValidLimitSurvivesItsText(t *testing.T) {
	for _, limit := range limitsAtTheEdges {
		survivesItsText(t, limit)
	}
	for _, f := range allFamilies {
		for s := (script{seededScript(1, 10_000)}); len(s.bytes) > 0; {
			survivesItsText(t, s.limit(f))
		}
	}
}

func FuzzParseLimit(f *testing.F) {
	for _, texts := range spellings {
		f.Add(texts[len(texts)-1])
	}
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := ab.ParseLimit(text)
		if err == nil {
			survivesItsText(t, limit)
			return
		}
		require.Zero(t, limit)
		require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
		const advice = `write it like "`
		_, example, _ := strings.CutLast(err.Error(), advice)
		_, err = ab.ParseLimit(strings.TrimSuffix(example, `"`))
		require.NoError(t, err, "the example is not right")
	})
}

func TestALimitAsAFlag(t *testing.T) {
	var usage strings.Builder
	flags, limit := flag.NewFlagSet("server", flag.ContinueOnError), oncePerDay
	flags.SetOutput(&usage)
	flags.Var(&limit, "limit", "for each client")

	require.ErrorContains(t, flags.Parse([]string{"-limit", "5/fortnight"}), `found "fortnight"`)
	require.Equal(t, oncePerDay, limit)
	require.Contains(t, usage.String(), "(default 1/day)")
	require.NoError(t, flags.Parse([]string{"-limit", "sliding-log 5/15m"}))
	require.Equal(t, ab.SlidingLog(5, 15*time.Minute), limit)
}

func TestALimitInJSON(t *testing.T) {
	type plan struct {
		Requests ab.Limit `json:"requests"`
		Tokens   ab.Limit `json:"tokens,omitzero"`
	}
	const text = `{"requests":"100/min burst 20"}`
	var parsed plan
	require.NoError(t, json.Unmarshal([]byte(text), &parsed))
	require.Equal(t, plan{Requests: ab.TokenBucket(100, time.Minute, 20)}, parsed)
	written, err := json.Marshal(parsed)
	require.NoError(t, err)
	require.JSONEq(t, text, string(written))

	require.ErrorContains(t, json.Unmarshal([]byte(`{"requests":"lots"}`), &parsed), `found "lots"`)
	require.Error(t, json.Unmarshal([]byte(`{"requests":100}`), &parsed))
}
