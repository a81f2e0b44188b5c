package iolimit_test

import (
	"context"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/iolimit"
)

func ExampleNewWriter() {
	budget, err := atomicbucket.NewBucket(atomicbucket.TokenBucket(1000, time.Second, 10))
	if err != nil {
		log.Fatal(err)
	}
	w := iolimit.NewWriter(context.Background(), os.Stdout, budget)
	if _, err := io.WriteString(w, "longer than the burst, at 1,000 bytes a second\n"); err != nil {
		log.Fatal(err)
	}
	// Output: longer than the burst, at 1,000 bytes a second
}

func ExampleForKey() {
	perUser, err := atomicbucket.New[string](atomicbucket.TokenBucket(1_000_000, time.Second, 64_000))
	if err != nil {
		log.Fatal(err)
	}
	upload := iolimit.NewReader(context.Background(), strings.NewReader("one of alice's uploads\n"), iolimit.ForKey(perUser, "alice"))
	if _, err := io.Copy(os.Stdout, upload); err != nil {
		log.Fatal(err)
	}
	// Output: one of alice's uploads
}
