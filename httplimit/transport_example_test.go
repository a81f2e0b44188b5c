package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

func ExampleTransport() {
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(200, time.Second, 20))
	if err != nil {
		log.Fatal(err)
	}
	limit := httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr))
	server := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()

	// The client is told nothing about the limit, and asks for twice the burst.
	client := &http.Client{Transport: &httplimit.Transport{}}
	statuses := map[int]int{}
	for range 40 {
		if resp, err := client.Get(server.URL); err == nil {
			statuses[resp.StatusCode]++
			_ = resp.Body.Close()
		}
	}
	fmt.Println(statuses)
	// Output: map[200:40]
}
