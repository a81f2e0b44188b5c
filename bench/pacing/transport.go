package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

const goroutines = 8

var (
	limits = []atomicbucket.Limit{
		atomicbucket.TokenBucket(100, time.Second, 20),
		atomicbucket.LeakyBucket(100, time.Second, 20),
		atomicbucket.FixedWindow(100, time.Second),
		atomicbucket.SlidingLog(100, time.Second),
		atomicbucket.SlidingCounter(100, time.Second),
	}
	families    = []httplimit.Headers{httplimit.XRateLimit | httplimit.RateLimitDraft6, httplimit.XRateLimit, httplimit.RateLimitDraft6, httplimit.RateLimitDraft10}
	usageHeader = []string{"limit", "default headers", "X-RateLimit", "draft 6", "draft 10"}
)

func transportReport(span time.Duration) (string, error) {
	// Starting as a window does gives no algorithm a head start.
	start := time.Now().Truncate(time.Second).Add(2 * time.Second)
	rows, errs := make([][]string, len(limits)), make([]error, len(limits)*len(families))
	var wg sync.WaitGroup
	for i, limit := range limits {
		rows[i] = append([]string{"`" + limit.String() + "`"}, make([]string, len(families))...)
		for j, family := range families {
			wg.Go(func() { rows[i][j+1], errs[i*len(families)+j] = usage(limit, family, start, span) })
		}
	}
	wg.Wait()
	cost, err := transportCost()
	return fmt.Sprintf("%s\nShare of the limit used (requests refused) by %d goroutines in %v on loopback.\n%s",
		measure.Table(usageHeader, rows), goroutines, span, cost), errors.Join(append(errs, err)...)
}

// usage drives the middleware through one transport, and compares what was served with the most that could be.
func usage(limit atomicbucket.Limit, family httplimit.Headers, start time.Time, span time.Duration) (string, error) {
	limiter, err := atomicbucket.New[string](limit)
	if err != nil {
		return "", err
	}
	var served, refused atomic.Int64
	server := httptest.NewServer(httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr), httplimit.WithHeaders(family))(
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()
	base := &http.Transport{MaxIdleConnsPerHost: goroutines}
	defer base.CloseIdleConnections()
	client := &http.Client{Transport: &httplimit.Transport{Base: base, MaxRetries: -1}}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	time.AfterFunc(time.Until(start.Add(span)), cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		return "", err
	}
	time.Sleep(time.Until(start))
	errs := make([]error, goroutines)
	var wg sync.WaitGroup
	for i := range goroutines {
		wg.Go(func() {
			for {
				resp, err := client.Do(req)
				if err != nil {
					if ctx.Err() == nil {
						errs[i] = err
					}
					return
				}
				_ = resp.Body.Close()
				if resp.StatusCode == http.StatusOK {
					served.Add(1)
				} else {
					refused.Add(1)
				}
			}
		})
	}
	wg.Wait()
	count, per := limit.Rate()
	most := count * int64(span/per)
	if limit.Algorithm() == atomicbucket.AlgorithmTokenBucket {
		most += limit.Burst()
	}
	return fmt.Sprintf("%.1f%% (%d)", 100*float64(served.Load())/float64(most), refused.Load()), errors.Join(errs...)
}

// canned answers every request at once, with the same headers.
type canned struct{ resp http.Response }

func (c *canned) RoundTrip(*http.Request) (*http.Response, error) { return &c.resp, nil }

func transportCost() (string, error) {
	reset := time.Now().Add(time.Minute)
	over := func(h http.Header) *httplimit.Transport {
		return &httplimit.Transport{Base: &canned{http.Response{StatusCode: http.StatusOK, Header: h, Body: http.NoBody}}}
	}
	headers := http.Header{
		"Date":                  {time.Now().UTC().Format(http.TimeFormat)},
		"X-Ratelimit-Remaining": {"1000"}, "X-Ratelimit-Reset": {strconv.FormatInt(reset.Unix(), 10)},
		"Ratelimit-Remaining": {"1000"}, "Ratelimit-Reset": {"60"},
	}
	req := httptest.NewRequest(http.MethodGet, "http://api.test/", nil)
	through := func(transport http.RoundTripper) func() error {
		return func() error {
			resp, err := transport.RoundTrip(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
	}
	nanos, err := nanosPerCall(through(over(nil)), through(over(headers)))
	if err != nil {
		return "", err
	}

	const hosts = 200_000
	transport, before := over(headers), liveHeap()
	for i := range hosts {
		req.URL.Host = strconv.Itoa(i) + ".test"
		if err := through(transport)(); err != nil {
			return "", err
		}
	}
	held := liveHeap() - before
	runtime.KeepAlive(transport)
	return fmt.Sprintf("The transport adds %.0f ns to a request, or %.0f ns with the default headers to read.\nAfter %d hosts it holds %.1f MB.\n",
		nanos[0], nanos[1], hosts, held/1e6), nil
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
