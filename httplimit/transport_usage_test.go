package httplimit_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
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

var usageFamilies = map[string]httplimit.Headers{
	"x":       httplimit.XRateLimit,
	"draft6":  httplimit.RateLimitDraft6,
	"draft10": httplimit.RateLimitDraft10,
	"default": httplimit.XRateLimit | httplimit.RateLimitDraft6,
}

func usageLimits(count int64, per time.Duration, burst int64) []atomicbucket.Limit {
	return []atomicbucket.Limit{
		atomicbucket.TokenBucket(count, per, burst),
		atomicbucket.LeakyBucket(count, per, burst),
		atomicbucket.FixedWindow(count, per),
		atomicbucket.SlidingLog(count, per),
		atomicbucket.SlidingCounter(count, per),
	}
}

// usage is the middleware under one limit, counting what it serves and refuses.
type usage struct {
	http.Handler
	limit           atomicbucket.Limit
	served, refused atomic.Int64
}

func newUsage(t testing.TB, limit atomicbucket.Limit, family httplimit.Headers) *usage {
	limiter, err := atomicbucket.New[string](limit)
	require.NoError(t, err)
	u := &usage{limit: limit}
	u.Handler = httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr), httplimit.WithHeaders(family),
		httplimit.WithRefusalHook(func(r *http.Request, _ httplimit.Refusal) {
			if r.Context().Err() == nil {
				u.refused.Add(1)
			}
		}),
	)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { u.served.Add(1) }))
	return u
}

// drive sends requests from some goroutines for span, and returns what was
// served as a percentage of the rate's worth, and the percentage refused.
func (u *usage) drive(t testing.TB, base http.RoundTripper, goroutines int, span time.Duration) (used, refused float64) {
	client := &http.Client{Transport: &httplimit.Transport{Base: base}}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(span, cancel)
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for ctx.Err() == nil {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil)
				if resp, err := client.Do(req); err == nil {
					_ = resp.Body.Close()
				} else if ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	count, per := u.limit.Rate()
	served, turnedAway := float64(u.served.Load()), float64(u.refused.Load())
	return 100 * served / (float64(count) * float64(span) / float64(per)), 100 * turnedAway / (served + turnedAway)
}

// distant serves requests in memory, each way taking from a quarter to three quarters of roundTrip.
func distant(handler http.Handler, roundTrip time.Duration) http.RoundTripper {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	travel := func() {
		mu.Lock()
		d := roundTrip/4 + time.Duration(random.Int64N(int64(roundTrip/2)))
		mu.Unlock()
		time.Sleep(d)
	}
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		travel()
		defer travel()
		w := httptest.NewRecorder()
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		handler.ServeHTTP(w, req)
		return w.Result(), nil
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestTransportUsesTheLimitWithoutBeingRefused(t *testing.T) {
	for _, c := range []struct {
		per, roundTrip time.Duration
		burst          int64
		phase          time.Duration // of the first request, in the window
	}{
		{time.Second, time.Millisecond / 10, 20, 0},
		{time.Second, time.Millisecond / 2, 8, 930 * time.Millisecond},
		{time.Minute, 50 * time.Millisecond, 20, 22 * time.Second},
	} {
		for _, limit := range usageLimits(100, c.per, c.burst) {
			for name, family := range usageFamilies {
				t.Run(fmt.Sprint(limit, " ", name, " from ", c.phase), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						time.Sleep(c.phase)
						u := newUsage(t, limit, family)
						used, refused := u.drive(t, distant(u, c.roundTrip), 8, 8*c.per)
						assert.GreaterOrEqual(t, used, 95.0)
						assert.Zero(t, refused)
					})
				})
			}
		}
	}
}

func TestTransportIsSeldomRefusedAtAnyLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 12 {
		per := []time.Duration{300 * time.Millisecond, time.Second, 2500 * time.Millisecond, time.Minute}[random.IntN(4)]
		count, goroutines := 1+random.Int64N(40), 1+random.IntN(30)
		for _, limit := range usageLimits(count, per, 1+random.Int64N(count)) {
			family := httplimit.Headers(1 << random.IntN(3))
			t.Run(fmt.Sprint(limit, " family ", family, " goroutines ", goroutines), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					u := newUsage(t, limit, family)
					_, refused := u.drive(t, distant(u, 10*time.Millisecond), goroutines, 4*per)
					assert.Less(t, refused, 1.0)
				})
			})
		}
	}
}
