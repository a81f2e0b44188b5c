// Package httplimit limits HTTP servers and paces HTTP clients.
//
// # Servers
//
// [New] makes middleware from one or more rules. A [Rule] is a limiter and a
// function that finds the request's key:
//
//	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(100, time.Minute, 20))
//	limit := httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr))
//	http.ListenAndServe("localhost:8080", limit(mux))
//
// A request over the limit gets 429 with Retry-After, and every response says
// how much is left. Under a leaky bucket, requests wait their turn instead,
// until the queue is full.
//
// The ready keys are [ByAddr], [ByHeader] and [ByRoute]. They believe no
// forwarding header: behind a proxy, name it to [NewClients].
//
// # Clients
//
// [Transport] reads those headers, from this middleware or any other, and
// slows down before it is refused.
package httplimit
