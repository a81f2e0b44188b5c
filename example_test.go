package atomicbucket_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/atomicbucket/atomicbucket"
)

// stopped holds time still, so that the examples print the same on every run.
var stopped = atomicbucket.WithClock(func() time.Time { return time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC) })

func Example() {
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(100, time.Hour, 2))
	if err != nil {
		log.Fatal(err)
	}
	for _, client := range []string{"a", "a", "a", "b"} {
		fmt.Println(client, limiter.Allow(client))
	}
	// Output:
	// a true
	// a true
	// a false
	// b true
}

// A login guard counts only failures. It reserves first and cancels on success,
// because Peek and then Take would let every concurrent guess through.
func Example_loginGuard() {
	attempts, err := atomicbucket.New[string](atomicbucket.SlidingLog(5, 15*time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	var checked atomic.Int64
	login := func(account, password string) bool {
		attempt := attempts.Reserve(account, 1, 0)
		if !attempt.Allowed {
			return false
		}
		if checked.Add(1); password != "right" {
			return false
		}
		attempt.Cancel()
		return true
	}

	for range 100 {
		if !login("owner", "right") {
			fmt.Println("the owner was turned away")
		}
	}
	fmt.Println("logins checked:", checked.Swap(0))

	var guesses sync.WaitGroup
	for range 200 {
		guesses.Go(func() { login("owner", "wrong") })
	}
	guesses.Wait()
	fmt.Println("guesses checked:", checked.Load())
	// Output:
	// logins checked: 100
	// guesses checked: 5
}

// An LLM proxy learns a call's cost only from its answer. It reserves an
// estimate and settles the true cost, which may leave the tenant in debt.
func Example_llmProxy() {
	tokens, err := atomicbucket.New[string](atomicbucket.TokenBucket(10_000, time.Minute, 10_000), stopped)
	if err != nil {
		log.Fatal(err)
	}
	proxy := func(tenant string, estimate int64, upstream func() (used int64, err error)) {
		budget := tokens.Reserve(tenant, estimate, 0)
		if !budget.Allowed {
			fmt.Println("refused for", budget.RetryAfter)
			return
		}
		defer budget.Cancel() // does nothing once settled
		used, err := upstream()
		if err != nil {
			fmt.Println("not charged:", err)
			return
		}
		budget.Settle(used)
		fmt.Println("charged", used)
	}

	proxy("tenant", 8000, func() (int64, error) { return 0, errors.New("the upstream is down") })
	proxy("tenant", 8000, func() (int64, error) { return 1000, nil })
	proxy("tenant", 8000, func() (int64, error) { return 24_000, nil })
	proxy("tenant", 1000, func() (int64, error) { return 1000, nil })
	// Output:
	// not charged: the upstream is down
	// charged 1000
	// charged 24000
	// refused for 1m36s
}

// A polite crawler spaces its requests to each host, and stays away for as long
// as a host asks.
func Example_politeCrawler() {
	hosts, err := atomicbucket.New[string](atomicbucket.LeakyBucket(20, time.Second, 100))
	if err != nil {
		log.Fatal(err)
	}
	fetch := func(page string) (retryAfter time.Duration) {
		if page == "busy.example/2" {
			return time.Hour
		}
		return 0
	}

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, host := range []string{"busy.example", "calm.example"} {
		for _, path := range []string{"/1", "/2", "/3"} {
			if err := hosts.Wait(ctx, host); errors.Is(err, atomicbucket.ErrDeadline) {
				fmt.Println("left for later:", host+path)
				continue
			} else if err != nil {
				log.Print(err)
				return
			}
			if err := hosts.Pause(host, fetch(host+path)); err != nil {
				log.Print(err)
				return
			}
			fmt.Println("asked for", host+path)
		}
	}
	// Output:
	// asked for busy.example/1
	// asked for busy.example/2
	// left for later: busy.example/3
	// asked for calm.example/1
	// asked for calm.example/2
	// asked for calm.example/3
}

func ExampleLimiter_Take() {
	limiter, err := atomicbucket.New[netip.Addr](atomicbucket.TokenBucket(1, time.Second, 10), stopped)
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		d := limiter.Take(netip.MustParseAddr("192.0.2.1"), 7)
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter)
	}
	// Output:
	// true 3 0s 7s
	// false 3 4s 7s
}

func ExampleLimiter_AllowEach() {
	limiter, err := atomicbucket.New[uint64](atomicbucket.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	senders := []uint64{7, 8, 7}
	allowed := make([]bool, len(senders))
	limiter.AllowEach(senders, allowed)
	fmt.Println(allowed)
	// Output: [true true false]
}

func ExampleLimiter_SetLimit() {
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(10, time.Second, 10), stopped)
	if err != nil {
		log.Fatal(err)
	}
	limiter.AllowN("client", 10)
	if err := limiter.SetLimit(atomicbucket.TokenBucket(20, time.Second, 10)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Take("client", 1).RetryAfter)
	// Output: 50ms
}

func ExampleLimiter_Save() {
	start := func() *atomicbucket.Limiter[string] {
		limiter, err := atomicbucket.New[string](atomicbucket.FixedWindow(1000, 24*time.Hour), atomicbucket.WithSnapshots(), stopped)
		if err != nil {
			log.Fatal(err)
		}
		return limiter
	}
	var disk bytes.Buffer
	before := start()
	before.AllowN("client", 600)
	if err := before.Save(&disk); err != nil {
		log.Fatal(err)
	}

	after := start()
	if err := after.Restore(&disk); err != nil {
		log.Fatal(err)
	}
	fmt.Println(after.Peek("client", 1).Remaining)
	// Output: 400
}

// A monthly quota resets at midnight on the first, in the customer's time zone.
func ExampleCalendar() {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		log.Fatal(err)
	}
	quota, err := atomicbucket.New[string](atomicbucket.Calendar(1000, atomicbucket.Month, berlin), stopped)
	if err != nil {
		log.Fatal(err)
	}
	quota.AllowN("tenant", 1000) // at 13:00 on 1 January in Berlin
	fmt.Println(quota.Take("tenant", 1).RetryAfter)
	// Output: 731h0m0s
}

// A place is held from Reserve until Cancel or Settle, however long that is.
func ExampleInFlight() {
	places, err := atomicbucket.New[string](atomicbucket.InFlight(2))
	if err != nil {
		log.Fatal(err)
	}
	first, second := places.Reserve("tenant", 1, 0), places.Reserve("tenant", 1, 0)
	defer second.Cancel()

	third := places.Reserve("tenant", 1, time.Minute) // it may queue for a minute
	defer third.Cancel()
	fmt.Println(first.Allowed, second.Allowed, third.Allowed)

	go first.Cancel()
	fmt.Println(third.Wait(context.Background()), places.Usage("tenant"))
	// Output:
	// true true false
	// <nil> 2
}

// Plans share their keys, so a tenant that changes plan keeps what it has spent.
func ExampleLimiter_Plan() {
	free, err := atomicbucket.New[string](atomicbucket.Calendar(100, atomicbucket.Month, time.UTC), stopped)
	if err != nil {
		log.Fatal(err)
	}
	pro, err := free.Plan(atomicbucket.Calendar(10_000, atomicbucket.Month, time.UTC))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(free.Take("tenant", 100).Remaining)
	fmt.Println(pro.Take("tenant", 400).Remaining)
	fmt.Println(free.Take("tenant", 1).Allowed)
	// Output:
	// 0
	// 9500
	// false
}

func ExampleLimiter_Usage() {
	quota, err := atomicbucket.New[string](atomicbucket.FixedWindow(1000, 24*time.Hour), stopped)
	if err != nil {
		log.Fatal(err)
	}
	quota.AllowN("tenant", 600)
	if err := quota.SetKeyLimit("tenant", atomicbucket.FixedWindow(100, 24*time.Hour)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(quota.Usage("tenant"), "used,", quota.Peek("tenant", 1).Remaining, "left")
	// Output: 600 used, 0 left
}

func ExampleWithLockout() {
	logins, err := atomicbucket.New[string](atomicbucket.SlidingLog(3, time.Minute), atomicbucket.WithLockout(15*time.Minute), stopped)
	if err != nil {
		log.Fatal(err)
	}
	logins.AllowN("account", 3)
	fmt.Println(logins.Take("account", 1).RetryAfter)
	logins.Reset("account") // its owner has proved who they are
	fmt.Println(logins.Allow("account"))
	// Output:
	// 15m0s
	// true
}

func ExampleLimiter_TopRefused() {
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(10, time.Minute, 10), atomicbucket.WithTopRefused(5), stopped)
	if err != nil {
		log.Fatal(err)
	}
	for client, requests := range map[string]int{"scraper": 200, "script": 25, "browser": 3} {
		for range requests {
			limiter.Allow(client)
		}
	}
	for _, refused := range limiter.TopRefused() {
		fmt.Println(refused.Key, refused.Count)
	}
	// Output:
	// scraper 190
	// script 15
}

// Stripes let many cores spend from one budget without sharing a cache line.
// The burst can fall short by a sixteenth, and is never exceeded.
func ExampleWithStripes() {
	global, err := atomicbucket.NewBucket(atomicbucket.TokenBucket(1_000_000, time.Second, 16_000), atomicbucket.WithStripes(), stopped)
	if err != nil {
		log.Fatal(err)
	}
	var granted atomic.Int64
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for global.Allow() {
				granted.Add(1)
			}
		})
	}
	workers.Wait()
	fmt.Println(15_000 <= granted.Load() && granted.Load() <= 16_000)
	// Output: true
}

func ExampleNewBucket() {
	bucket, err := atomicbucket.NewBucket(atomicbucket.PerSecond(0.5, 1), stopped)
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		r := bucket.Reserve(1, 3*time.Second)
		if r.Allowed {
			fmt.Println("go in", r.Delay)
		} else {
			fmt.Println("ask again in", r.RetryAfter)
		}
	}
	// Output:
	// go in 0s
	// go in 2s
	// ask again in 1s
}

func ExampleTakeAll() {
	perUser, err := atomicbucket.New[string](atomicbucket.TokenBucket(10, time.Minute, 10), stopped)
	if err != nil {
		log.Fatal(err)
	}
	global, err := atomicbucket.NewBucket(atomicbucket.TokenBucket(1000, time.Minute, 1000), stopped)
	if err != nil {
		log.Fatal(err)
	}
	names := []string{"the user's requests", "everyone's tokens"}
	for range 2 {
		if d, index := atomicbucket.TakeAll(perUser.Claim("user", 1), global.Claim(600)); !d.Allowed {
			fmt.Println("refused by", names[index], "for", d.RetryAfter)
		}
	}
	fmt.Println(perUser.Peek("user", 1).Remaining, "requests left")
	// Output:
	// refused by everyone's tokens for 12s
	// 9 requests left
}

func ExampleParseLimit() {
	for _, text := range []string{"100 per minute burst 20", "Sliding Log 5/15m", "100/fortnight"} {
		limit, err := atomicbucket.ParseLimit(text)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(limit)
	}
	// Output:
	// 100/min burst 20
	// sliding-log 5/15m
	// atomicbucket: limit "100/fortnight": found "fortnight" where a period (such as s, min, h, day or 15m) should be; write it like "100/min burst 20"
}
