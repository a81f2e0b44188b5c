package httplimit

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"
)

const (
	defaultMaxWait    = 5 * time.Minute
	defaultMaxRetries = 3
)

// Transport is an [http.RoundTripper] that paces its requests to each host.
//
// It reads all three families of [Headers], from this package's middleware or
// any other, and holds requests back before they would be refused. Until a host
// has answered once, it is sent one request at a time, or one a second.
//
// An error status with Retry-After stops all requests to that host for as long.
// After a 429 or 503 the request is then repeated, if the wait fits its context
// and MaxWait, and if that is safe: its method is idempotent or it has an
// Idempotency-Key, and it has no body or a GetBody. Otherwise the caller gets
// the response.
//
// A request whose deadline comes before the host will take it fails at once,
// with [atomicbucket.ErrDeadline].
//
// The zero value is ready to use, and there is nothing to close. It remembers
// up to 4,096 hosts, and takes each for one budget, so use a Transport per
// account. Do not copy one or change its fields after its first request.
type Transport struct {
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper

	// Limiter, if set, is a limit of your own that every attempt waits for too,
	// such as an [atomicbucket.Limiter]. The key is the URL's host in lower case,
	// with its port unless that is the scheme's own.
	Limiter interface {
		WaitN(ctx context.Context, host string, n int64) error
	}

	// MaxWait is the longest that a host's word can hold a request, over all its
	// attempts. After that it is sent regardless. The default is 5 minutes.
	MaxWait time.Duration

	// MaxRetries is how often a request may be repeated. The default is 3, and a
	// negative number means never.
	MaxRetries int

	hosts hostTable
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	name := hostName(req.URL)
	trip := trip{Transport: t, name: name, host: t.hosts.enter(name), patience: t.maxWait()}
	defer trip.host.leave()

	for retries := cmp.Or(t.MaxRetries, defaultMaxRetries); ; retries-- {
		resp, a, err := trip.attempt(req)
		if err != nil || retries <= 0 || !trip.worthRepeating(req.Context(), resp, a) {
			return resp, err
		}
		if req = repeatOf(req); req == nil {
			return resp, nil
		}
		_ = resp.Body.Close() // unread, as a host could send it for ever
	}
}

// CloseIdleConnections passes the call on to Base, for [http.Client.CloseIdleConnections].
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func (t *Transport) maxWait() time.Duration {
	return cmp.Or(t.MaxWait, defaultMaxWait)
}

// trip is one call of RoundTrip.
type trip struct {
	*Transport
	name     string
	host     *host
	patience time.Duration // what is left of MaxWait
}

// attempt sends req once, in its turn.
func (t *trip) attempt(req *http.Request) (resp *http.Response, a advice, err error) {
	ticket, err := t.awaitTurn(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // a RoundTripper must, even on errors
		}
		return nil, a, fmt.Errorf("httplimit: request not sent: %w", err)
	}
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	if resp, err = base.RoundTrip(req); err != nil {
		t.host.settle((*quota).lose)
		return nil, a, err
	}
	now := time.Now()
	a = readAdvice(resp, now)
	capped := a
	capped.reset = min(a.reset, t.maxWait())
	t.host.settle(func(q *quota) { q.answer(ticket, capped, now) })
	return resp, a, nil
}

// awaitTurn waits for the host and then for Limiter. In the other order,
// requests that Limiter had spaced out would gather during a stop.
func (t *trip) awaitTurn(ctx context.Context) (ticket, error) {
	for {
		began := time.Now()
		if err := t.host.wait(ctx, t.patience); err != nil {
			return ticket{}, err
		}
		t.patience -= time.Since(began)
		if t.Limiter != nil {
			if err := t.Limiter.WaitN(ctx, t.name, 1); err != nil {
				t.host.settle((*quota).withdraw)
				return ticket{}, err
			}
		}
		if ticket, stopped := t.host.depart(); !stopped || t.patience <= 0 {
			return ticket, nil
		}
		t.host.settle((*quota).withdraw)
	}
}

func (t *trip) worthRepeating(ctx context.Context, resp *http.Response, a advice) bool {
	if deadline, ok := ctx.Deadline(); ok && a.reset >= time.Until(deadline) {
		return false
	}
	refused := resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable
	return refused && a.retryAfter && a.reset <= t.patience
}

// repeatOf returns req ready to be sent again, or nil if that is not safe or not possible.
func repeatOf(req *http.Request) *http.Request {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
	default:
		if req.Header.Get("Idempotency-Key") == "" && req.Header.Get("X-Idempotency-Key") == "" {
			return nil
		}
	}
	if req.Body == nil || req.Body == http.NoBody {
		return req
	}
	if req.GetBody == nil {
		return nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	again := *req
	again.Body = body
	return &again
}
