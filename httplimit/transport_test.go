package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

// upstream gives its replies in turn and then plain 200s, and notes what it was sent.
type upstream struct {
	began time.Time

	mu       sync.Mutex
	replies  []http.Response
	arrivals []time.Duration
	bodies   []string
}

func replying(replies ...http.Response) *upstream {
	return &upstream{began: time.Now(), replies: replies}
}

// reply takes header names and values in turn.
func reply(status int, fields ...string) http.Response {
	resp := http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
	for i := 0; i < len(fields); i += 2 {
		resp.Header.Add(fields[i], fields[i+1])
	}
	return resp
}

func comeBackIn(seconds string) http.Response {
	return reply(http.StatusTooManyRequests, "Retry-After", seconds)
}

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.arrivals = append(u.arrivals, time.Since(u.began))
	if req.Body != nil {
		body, _ := io.ReadAll(req.Body)
		u.bodies = append(u.bodies, string(body))
	}
	if len(u.replies) == 0 {
		return new(reply(http.StatusOK)), nil
	}
	resp := &u.replies[0]
	u.replies = u.replies[1:]
	return resp, nil
}

func (u *upstream) arrivedAt(t *testing.T, seconds ...float64) {
	t.Helper()
	u.mu.Lock()
	defer u.mu.Unlock()
	got := make([]float64, len(u.arrivals))
	for i, at := range u.arrivals {
		got[i] = at.Seconds()
	}
	assert.Equal(t, seconds, got)
}

func statusOfTrip(transport http.RoundTripper, req *http.Request) (int, error) {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func getThrough(ctx context.Context, transport http.RoundTripper, url string) (int, error) {
	return statusOfTrip(transport, httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil))
}

func gets(t *testing.T, transport http.RoundTripper, want int) {
	t.Helper()
	status, err := getThrough(t.Context(), transport, "http://api.test/")
	assert.NoError(t, err)
	assert.Equal(t, want, status)
}

func inFakeTime(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// atOnce runs so many calls side by side, and waits for them.
func atOnce(calls int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range calls {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

type closeWatcher struct {
	io.Reader
	closed bool
}

func (c *closeWatcher) Close() error {
	c.closed = true
	return nil
}

func TestTransportWaitsForTheReset(t *testing.T) {
	const now = 946684800 // under synctest
	date := func(unix int64) string { return time.Unix(unix, 0).UTC().Format(http.TimeFormat) }
	for name, c := range map[string]struct {
		fields []string
		wait   float64
	}{
		"Unix seconds":           {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now + 30)}, 30},
		"Unix milliseconds":      {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684830500"}, 30.5},
		"seconds from now":       {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30"}, 30},
		"a clock that is off":    {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now - 70), "Date", date(now - 100)}, 30},
		"a reset in the past":    {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now - 70)}, 0},
		"no reset":               {[]string{"X-RateLimit-Remaining", "0"}, 1},
		"draft 6":                {[]string{"RateLimit-Remaining", " 0 ", "RateLimit-Reset", "30"}, 30},
		"a fraction":             {[]string{"RateLimit-Remaining", "0.0", "RateLimit-Reset", "1.5"}, 1.5},
		"draft 10":               {[]string{"RateLimit", `"a";r=0;t=30`}, 30},
		"the tightest item":      {[]string{"RateLimit", `"a";r=9;t=99, "b";r=0;t=5`, "RateLimit", `"c";t=30;r=0`}, 30},
		"a misleading name":      {[]string{"RateLimit", `"a\";r=0;t=99,";r=9;t=30`}, 0},
		"the tightest family":    {[]string{"RateLimit", `"a";r=9;t=5`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30"}, 30},
		"budget in hand":         {[]string{"RateLimit-Remaining", "9", "RateLimit-Reset", "30"}, 0},
		"from a cache":           {[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", "30", "Age", "60"}, 0},
		"nonsense":               {[]string{"RateLimit-Remaining", "-1", "X-RateLimit-Remaining", "NaN", "RateLimit", `";r=0`}, 0},
		"Retry-After on 200":     {[]string{"Retry-After", "30"}, 0},
		"Unix microseconds":      {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684830500000"}, 30.5},
		"Unix nanoseconds":       {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684830500000000"}, 30.5},
		"an HTTP date":           {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", date(now + 30)}, 30},
		"another zone":           {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2000-01-01T02:00:30+02:00"}, 30},
		"no zone":                {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2000-01-01T02:00:30"}, 1},
		"the finer reset":        {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now + 3), "X-RateLimit-Reset-After", "2.25"}, 2.25},
		"two lines":              {[]string{"X-RateLimit-Remaining", "990", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "200", "X-RateLimit-Reset", "30"}, 30},
		"two values":             {[]string{"X-RateLimit-Remaining", "0, 990", "X-RateLimit-Reset", "30, 200"}, 30},
		"two values, one reset":  {[]string{"X-RateLimit-Remaining", "990,0", "X-RateLimit-Reset", "30"}, 30},
		"two dates":              {[]string{"X-RateLimit-Remaining", "990, 0", "X-RateLimit-Reset", date(now+200) + ", " + date(now+30)}, 30},
		"thousands":              {[]string{"X-RateLimit-Remaining", "4,000", "X-RateLimit-Reset", "30"}, 0},
		"a reset and a window":   {[]string{"RateLimit-Remaining", "0;w=200", "RateLimit-Reset", "30"}, 30},
		"draft 7, reordered":     {[]string{"RateLimit", "reset=30, limit=10, remaining=0"}, 30},
		"draft 7, twice":         {[]string{"RateLimit", "limit=99, remaining=9, reset=200, limit=10, remaining=0, reset=30"}, 30},
		"an item with no reset":  {[]string{"RateLimit", `"a";r=0, "b";r=9;t=200`}, 1},
		"unmetered tokens":       {[]string{"X-RateLimit-Remaining-Tokens", "-1", "X-RateLimit-Reset-Tokens", "30s"}, 0},
		"hours old":              {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now - 3600), "Date", date(now - 7200)}, 0},
		"hours old and relative": {[]string{"RateLimit", `"a";r=0;t=30`, "Date", date(now - 7200)}, 0},
		"hostile":                {[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", strings.Repeat("9", 400)}, 300},
	} {
		inFakeTime(t, name, func(t *testing.T) {
			host := replying(reply(http.StatusOK, c.fields...))
			transport := &httplimit.Transport{Base: host}
			gets(t, transport, http.StatusOK)
			gets(t, transport, http.StatusOK)
			host.arrivedAt(t, 0, c.wait)
		})
	}
}

func TestTransportObeysRetryAfter(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for _, value := range []string{"7", "Sat, 01 Jan 2000 00:00:07 GMT", "Saturday, 01-Jan-00 00:00:07 GMT", "946684807", "946684807000", "7, 7", "7s", "2000-01-01T00:00:07Z"} {
			inFakeTime(t, fmt.Sprint(status, " ", value), func(t *testing.T) {
				refusal, body := reply(status, "Retry-After", value), new(closeWatcher)
				refusal.Body = body
				host := replying(refusal)
				gets(t, &httplimit.Transport{Base: host}, http.StatusOK)
				host.arrivedAt(t, 0, 7)
				assert.True(t, body.closed)
			})
		}
	}
}

func TestTransportNeverRepeatsAtOnce(t *testing.T) {
	const aSecondAgo = "Fri, 31 Dec 1999 23:59:59 GMT"
	for name, c := range map[string]struct {
		fields []string
		wait   float64
	}{
		"zero":                  {[]string{"Retry-After", "0"}, 1},
		"a past date":           {[]string{"Retry-After", aSecondAgo}, 1},
		"zero milliseconds":     {[]string{"Retry-After-Ms", "0"}, 1},
		"a millisecond":         {[]string{"Retry-After-Ms", "1"}, 0.1},
		"milliseconds first":    {[]string{"Retry-After-Ms", "1250", "Retry-After", "2"}, 1.25},
		"zero and a reset":      {[]string{"Retry-After", "0", "RateLimit-Remaining", "0", "RateLimit-Reset", "40"}, 40},
		"zero and budget left":  {[]string{"Retry-After", "0", "RateLimit-Remaining", "9", "RateLimit-Reset", "40"}, 1},
		"before the reset":      {[]string{"Retry-After", "5", "RateLimit-Remaining", "0", "RateLimit-Reset", "40"}, 5},
		"part spent in a cache": {[]string{"Retry-After", "30", "Age", "20"}, 10},
		"all spent in a cache":  {[]string{"Retry-After", "30", "Age", "99", "RateLimit-Remaining", "0", "RateLimit-Reset", "30"}, 1},
	} {
		for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
			inFakeTime(t, fmt.Sprint(status, " ", name), func(t *testing.T) {
				refusal := reply(status, c.fields...)
				refusal.Body = nil // as some base transports leave it
				host := replying(refusal)
				gets(t, &httplimit.Transport{Base: host}, http.StatusOK)
				host.arrivedAt(t, 0, c.wait)
			})
		}
	}
}

func TestTransportBelievesNoStaleAnswer(t *testing.T) {
	dated := func(status int, lag time.Duration, remaining string) http.Response {
		return reply(status, "Date", time.Now().Add(-lag).UTC().Format(http.TimeFormat), "RateLimit-Remaining", remaining, "RateLimit-Reset", "30")
	}
	inFakeTime(t, "half a minute older than the host's others", func(t *testing.T) {
		host := replying(dated(http.StatusOK, 0, "99"), dated(http.StatusOK, 30*time.Second, "0"))
		transport := &httplimit.Transport{Base: host}
		for range 3 {
			gets(t, transport, http.StatusOK)
		}
		host.arrivedAt(t, 0, 0, 0)
	})
	inFakeTime(t, "but a refusal shows that the clock is slow", func(t *testing.T) {
		host := replying(dated(http.StatusTooManyRequests, 2*time.Hour, "0"), dated(http.StatusOK, 2*time.Hour-30*time.Second, "0"))
		transport := &httplimit.Transport{Base: host}
		gets(t, transport, http.StatusTooManyRequests)
		gets(t, transport, http.StatusOK)
		gets(t, transport, http.StatusOK)
		host.arrivedAt(t, 0, 30, 60)
	})
	inFakeTime(t, "but a slow one is dated from its start", func(t *testing.T) {
		u := newUsage(t, atomicbucket.LeakyBucket(20, time.Minute, 4), httplimit.RateLimitDraft6)
		_, refused := u.drive(t, distant(u, 30*time.Millisecond), 8, 5*time.Minute)
		assert.Zero(t, refused)
	})
	inFakeTime(t, "nor takes one for the end of the limit", func(t *testing.T) {
		host := replying(dated(http.StatusOK, 0, "0"), dated(http.StatusOK, time.Hour, "99"), dated(http.StatusOK, -32*time.Second, "0"))
		transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			defer time.Sleep(time.Second / 2)
			return host.RoundTrip(req)
		})}
		atOnce(4, func(int) { gets(t, transport, http.StatusOK) })
		host.arrivedAt(t, 0, 30.5, 31, 61.5)
	})
	inFakeTime(t, "overtaken on the way", func(t *testing.T) {
		transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/poll" {
				time.Sleep(40 * time.Second)
				return new(dated(http.StatusOK, 0, "0")), nil
			}
			return new(dated(http.StatusOK, 0, "99")), nil
		})}
		began := time.Now()
		time.AfterFunc(35*time.Second, func() { gets(t, transport, http.StatusOK) })
		_, err := getThrough(t.Context(), transport, "http://api.test/poll")
		require.NoError(t, err)
		gets(t, transport, http.StatusOK)
		assert.Equal(t, 40*time.Second, time.Since(began))
	})
}

func TestFailingHostHoldsNoQueue(t *testing.T) {
	timedOut := errors.New("timed out")
	for fault, c := range map[string]struct {
		reply  *http.Response
		within time.Duration
	}{
		"silence": {nil, 4 * time.Second},
		"502":     {new(reply(http.StatusBadGateway)), 4 * time.Second},
		"503":     {new(reply(http.StatusServiceUnavailable, "Retry-After", "1")), 20 * time.Second}, // four attempts each
	} {
		for past, fields := range map[string][]string{
			"new":          nil,
			"spent":        {"RateLimit-Remaining", "0", "RateLimit-Reset", "10"},
			"nearly spent": {"RateLimit-Remaining", "2", "RateLimit-Reset", "10"},
			"budgets":      {"X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "10"},
		} {
			inFakeTime(t, fault+" "+past, func(t *testing.T) {
				var base http.RoundTripper = replying(reply(http.StatusOK, fields...))
				transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) { return base.RoundTrip(req) })}
				within := c.within
				if fields != nil {
					gets(t, transport, http.StatusOK)
					within += 10 * time.Second
				}
				base = roundTripperFunc(func(*http.Request) (*http.Response, error) {
					// Not whole seconds, or each 503 would come at the very instant that the
					// last one's stop ends, and the scheduler would pick who goes first.
					time.Sleep(2*time.Second - time.Millisecond)
					if c.reply == nil {
						return nil, timedOut
					}
					return c.reply, nil
				})
				began := time.Now()
				atOnce(500, func(int) {
					status, err := getThrough(t.Context(), transport, "http://api.test/")
					assert.True(t, errors.Is(err, timedOut) || status >= http.StatusInternalServerError)
				})
				assert.LessOrEqual(t, time.Since(began), within)

				// Once it answers again, it is paced again.
				recovered := newUsage(t, atomicbucket.FixedWindow(10, time.Minute), httplimit.XRateLimit)
				base = distant(recovered, 10*time.Millisecond)
				gets(t, transport, http.StatusOK)
				atOnce(30, func(int) { gets(t, transport, http.StatusOK) })
				assert.Zero(t, recovered.refused.Load())
			})
		}
	}
}

func TestFailuresDoNotUseUpTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := replying(reply(http.StatusOK, "RateLimit-Remaining", "20", "RateLimit-Reset", "3600"))
		var base http.RoundTripper = host
		transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) { return base.RoundTrip(req) })}
		gets(t, transport, http.StatusOK)
		base = roundTripperFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			return nil, io.ErrUnexpectedEOF
		})
		atOnce(500, func(int) { _, _ = getThrough(t.Context(), transport, "http://api.test/") })
		base = host
		gets(t, transport, http.StatusOK)
		assert.LessOrEqual(t, time.Since(host.began), 12*time.Second)
	})
}

func TestOneFailureLetsNoCrowdThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUsage(t, atomicbucket.FixedWindow(10, time.Minute), httplimit.XRateLimit)
		var attempts atomic.Int64
		base := distant(u, 10*time.Millisecond)
		transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if attempts.Add(1) == 1 {
				time.Sleep(time.Millisecond)
				return nil, io.ErrUnexpectedEOF
			}
			return base.RoundTrip(req)
		})}
		atOnce(30, func(int) { _, _ = getThrough(t.Context(), transport, "http://api.test/") })
		assert.EqualValues(t, 29, u.served.Load())
		assert.Zero(t, u.refused.Load())
	})
}

func TestTransportStopsButDoesNotRepeat(t *testing.T) {
	for wait, refusal := range map[float64]http.Response{
		7: reply(http.StatusForbidden, "Retry-After", "7"),
		1: reply(http.StatusTooManyRequests),
	} {
		inFakeTime(t, strconv.Itoa(refusal.StatusCode), func(t *testing.T) {
			host := replying(refusal)
			transport := &httplimit.Transport{Base: host}
			gets(t, transport, refusal.StatusCode)
			gets(t, transport, http.StatusOK)
			host.arrivedAt(t, 0, wait)
		})
	}
}

func TestTransportStopsOnlyTheHostThatAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := replying(comeBackIn("7"))
		transport := &httplimit.Transport{Base: host, MaxRetries: -1}
		for _, url := range []string{"http://api.test/a", "http://other.test/", "http://api.test:81/", "http://API.test:80/b"} {
			_, err := getThrough(t.Context(), transport, url)
			require.NoError(t, err)
		}
		host.arrivedAt(t, 0, 0, 0, 7)
	})
}

func TestTransportRepeatsOnlyWhatIsSafe(t *testing.T) {
	for _, c := range []struct {
		method, key string
		body        io.Reader
		attempts    int
	}{
		{http.MethodPut, "", strings.NewReader("text"), 2},
		{http.MethodDelete, "", nil, 2},
		{http.MethodPost, "1", strings.NewReader("text"), 2},
		{http.MethodPost, "", strings.NewReader("text"), 1},
		{http.MethodPatch, "", nil, 1},
		{http.MethodPut, "", io.MultiReader(strings.NewReader("text")), 1}, // it cannot be read again
	} {
		inFakeTime(t, c.method, func(t *testing.T) {
			req, err := http.NewRequestWithContext(t.Context(), c.method, "http://api.test/", c.body)
			require.NoError(t, err)
			req.Header.Set("Idempotency-Key", c.key)
			host := replying(comeBackIn("1"))
			status, err := statusOfTrip(&httplimit.Transport{Base: host}, req)
			require.NoError(t, err)
			assert.Len(t, host.arrivals, c.attempts)
			assert.Equal(t, c.attempts == 2, status == http.StatusOK)
			if c.body != nil {
				assert.Equal(t, strings.Repeat("text", c.attempts), strings.Join(host.bodies, ""))
			}
		})
	}
}

func TestTransportGivesUp(t *testing.T) {
	refusing := func() *upstream {
		return replying(comeBackIn("10"), comeBackIn("10"), comeBackIn("10"), comeBackIn("10"))
	}
	inFakeTime(t, "after MaxRetries", func(t *testing.T) {
		host := refusing()
		gets(t, &httplimit.Transport{Base: host}, http.StatusTooManyRequests)
		host.arrivedAt(t, 0, 10, 20, 30)
	})
	inFakeTime(t, "after MaxWait over all attempts", func(t *testing.T) {
		host := refusing()
		gets(t, &httplimit.Transport{Base: host, MaxWait: 25 * time.Second}, http.StatusTooManyRequests)
		host.arrivedAt(t, 0, 10, 20)
	})
	inFakeTime(t, "before the deadline", func(t *testing.T) {
		host := refusing()
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		status, err := getThrough(ctx, &httplimit.Transport{Base: host}, "http://api.test/")
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, status)
		host.arrivedAt(t, 0, 10)
	})
}

func TestHostileRetryAfterCannotParkTheTransport(t *testing.T) {
	for _, value := range []string{"9223372036854775808", strings.Repeat("9", 400), "Fri, 31 Dec 9999 23:59:59 GMT"} {
		inFakeTime(t, value[:19], func(t *testing.T) {
			host := replying(comeBackIn(value), comeBackIn(value))
			transport := &httplimit.Transport{Base: host, MaxWait: time.Minute, MaxRetries: 99}
			gets(t, transport, http.StatusTooManyRequests)
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() { _, _ = getThrough(t.Context(), transport, "http://api.test/") })
			}
			wg.Wait()
			host.arrivedAt(t, 0, 60, 60, 60)
		})
	}
}

func TestHeldRequestEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := replying(comeBackIn("10"))
		transport := &httplimit.Transport{Base: host, MaxRetries: -1}
		gets(t, transport, http.StatusTooManyRequests)

		hasty, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		body := &closeWatcher{Reader: strings.NewReader("text")}
		_, err := statusOfTrip(transport, httptest.NewRequestWithContext(hasty, http.MethodPost, "http://api.test/", body))
		require.ErrorIs(t, err, atomicbucket.ErrDeadline)
		assert.True(t, body.closed)
		assert.Zero(t, time.Since(host.began))

		leaving, leave := context.WithCancel(t.Context())
		time.AfterFunc(3*time.Second, leave)
		_, err = getThrough(leaving, transport, "http://api.test/")
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 3*time.Second, time.Since(host.began))

		gets(t, transport, http.StatusOK)
		host.arrivedAt(t, 0, 10)
	})
}

func TestHostWithoutHeadersIsHeldOnlyUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := replying()
		transport := &httplimit.Transport{Base: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			defer time.Sleep(1500 * time.Millisecond)
			return host.RoundTrip(req)
		})}
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { gets(t, transport, http.StatusOK) })
		}
		wg.Wait()
		host.arrivedAt(t, 0, 1, 1.5, 1.5, 1.5)
	})
}

func TestFailedTripIsNotRepeatedAndHoldsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, attempts, broken := time.Now(), 0, errors.New("connection reset")
		transport := &httplimit.Transport{Base: roundTripperFunc(func(*http.Request) (*http.Response, error) {
			attempts++
			return nil, broken
		})}
		for range 3 {
			_, err := getThrough(t.Context(), transport, "http://api.test/")
			require.ErrorIs(t, err, broken)
		}
		assert.Equal(t, 3, attempts)
		assert.Zero(t, time.Since(began))
	})
}

func TestCallerWithinTheBudgetIsHardlyHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		u := newUsage(t, atomicbucket.SlidingLog(10, time.Hour), httplimit.RateLimitDraft6)
		transport := &httplimit.Transport{Base: distant(u, time.Millisecond)}
		for range 10 {
			gets(t, transport, http.StatusOK)
		}
		assert.Less(t, time.Since(began), 300*time.Millisecond)
	})
}

func TestTransportWaitsForItsOwnLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(1, time.Second, 1))
		require.NoError(t, err)
		host := replying(reply(http.StatusOK), comeBackIn("10"))
		transport := &httplimit.Transport{Base: host, Limiter: limiter}
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { gets(t, transport, http.StatusOK) })
		}
		wg.Wait()
		host.arrivedAt(t, 0, 1, 11, 12, 13)
		assert.False(t, limiter.Peek("api.test", 1).Allowed)
	})
}

func TestTransportRepeatsABodyOnLoopback(t *testing.T) {
	var attempts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) == 1 {
			w.Header().Set("Retry-After", "0.1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		_, _ = io.Copy(w, r.Body)
	}))
	defer server.Close()
	client := &http.Client{Transport: new(httplimit.Transport)}
	defer client.CloseIdleConnections()

	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, server.URL, strings.NewReader("text"))
	require.NoError(t, err)
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer func() { _ = resp.Body.Close() }()
	echo, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "text", string(echo))
	assert.EqualValues(t, 2, attempts.Load())
}

func TestTinyMaxWaitLeavesThePacingToLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		u := newUsage(t, atomicbucket.TokenBucket(100, time.Second, 2), httplimit.RateLimitDraft6)
		transport := &httplimit.Transport{Base: distant(u, time.Millisecond), Limiter: limiterOf(t, "100/s burst 1"), MaxWait: time.Nanosecond}
		for range 100 {
			gets(t, transport, http.StatusOK)
		}
		assert.Less(t, time.Since(began), time.Second)
	})
}
