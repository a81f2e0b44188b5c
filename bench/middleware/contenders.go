package main

import (
	"net"
	"net/http"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/go-chi/httprate"
	sethvargo "github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

type middleware = func(http.Handler) http.Handler

// A contender makes middleware that allows each client address perHour
// requests an hour, all at once if it likes. The peers keep their own default
// headers, which are one family each, and their in-memory stores.
type contender struct {
	name string
	make func(perHour int) (middleware, error)
}

var ours = []contender{
	{"ours, one family", withHeaders(httplimit.XRateLimit)},
	{"ours, both", withHeaders(httplimit.XRateLimit | httplimit.RateLimitDraft6)},
}

func withHeaders(families httplimit.Headers) func(int) (middleware, error) {
	return func(perHour int) (middleware, error) {
		limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(int64(perHour), time.Hour, int64(perHour)))
		if err != nil {
			return nil, err
		}
		return httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr), httplimit.WithHeaders(families)), nil
	}
}

var peers = []contender{
	{"httprate", func(perHour int) (middleware, error) {
		return httprate.LimitBy(perHour, time.Hour, func(r *http.Request) (string, error) {
			host, _, err := net.SplitHostPort(r.RemoteAddr)
			return httprate.CanonicalizeIP(host), err
		}), nil
	}},
	{"tollbooth", func(perHour int) (middleware, error) {
		limiter := tollbooth.NewLimiter(float64(perHour)/time.Hour.Seconds(), nil).SetBurst(perHour).SetIgnoreURL(true)
		return tollbooth.HTTPMiddleware(limiter), nil
	}},
	{"sethvargo", func(perHour int) (middleware, error) {
		store, err := memorystore.New(&memorystore.Config{Tokens: uint64(perHour), Interval: time.Hour})
		if err != nil {
			return nil, err
		}
		m, err := sethvargo.NewMiddleware(store, sethvargo.IPKeyFunc())
		return m.Handle, err
	}},
	{"throttled", func(perHour int) (middleware, error) {
		store, err := memstore.NewCtx(0) // a plain map, which is quicker than its LRU
		if err != nil {
			return nil, err
		}
		limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerHour(perHour), MaxBurst: perHour - 1})
		m := &throttled.HTTPRateLimiterCtx{RateLimiter: limiter, VaryBy: &throttled.VaryBy{RemoteAddr: true}}
		return m.RateLimit, err
	}},
	{"ulule", func(perHour int) (middleware, error) {
		return stdlib.NewMiddleware(ulule.New(memory.NewStore(), ulule.Rate{Limit: int64(perHour), Period: time.Hour})).Handler, nil
	}},
}
