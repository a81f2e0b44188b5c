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
		"Unix seconds":        {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now + 30)}, 30},
		"Unix milliseconds":   {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684830500"}, 30.5},
		"seconds from now":    {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30"}, 30},
		"a clock that is off": {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now - 70), "Date", date(now - 100)}, 30},
		"a reset in the past": {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(now - 70)}, 0},
		"no reset":            {[]string{"X-RateLimit-Remaining", "0"}, 1},
		"draft 6":             {[]string{"RateLimit-Remaining", " 0 ", "RateLimit-Reset", "30"}, 30},
		"a fraction":          {[]string{"RateLimit-Remaining", "0.0", "RateLimit-Reset", "1.5"}, 1.5},
		"draft 10":            {[]string{"RateLimit", `"a";r=0;t=30`}, 30},
		"the tightest item":   {[]string{"RateLimit", `"a";r=9;t=99, "b";r=0;t=5`, "RateLimit", `"c";t=30;r=0`}, 30},
		"a misleading name":   {[]string{"RateLimit", `"a\";r=0;t=99,";r=9;t=30`}, 0},
		"the tightest family": {[]string{"RateLimit", `"a";r=9;t=5`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30"}, 30},
		"budget in hand":      {[]string{"RateLimit-Remaining", "9", "RateLimit-Reset", "30"}, 0},
		"from a cache":        {[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", "30", "Age", "60"}, 0},
		"nonsense":            {[]string{"RateLimit-Remaining", "-1", "X-RateLimit-Remaining", "NaN", "RateLimit", `";r=0`}, 0},
		"Retry-After on 200":  {[]string{"Retry-After", "30"}, 0},
		"hostile":             {[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", strings.Repeat("9", 400)}, 300},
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
		for _, value := range []string{"7", "Sat, 01 Jan 2000 00:00:07 GMT", "Saturday, 01-Jan-00 00:00:07 GMT"} {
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
			w.Header().Set("Retry-After", "0")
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
