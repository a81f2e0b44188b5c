package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
	"github.com/atomicbucket/atomicbucket/iolimit"
)

const copySeconds = 3

// endless fills no buffer, so that what is measured is pacing and not copying.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// A stream is one paced copy.
type stream struct {
	rate, burst int64
	buffer      int
	reader      bool // pace the reader, and not the writer
}

// errorTo copies past a drained bucket, and returns how far the rate was from the limit, in percent.
func (s stream) errorTo(dst io.Writer) (float64, error) {
	budget, err := atomicbucket.NewBucket(atomicbucket.TokenBucket(s.rate, time.Second, s.burst))
	if err != nil {
		return 0, err
	}
	src, buffer := io.LimitReader(endless{}, copySeconds*s.rate), make([]byte, s.buffer)
	if s.reader {
		src = iolimit.NewReader(context.Background(), src, budget)
	} else {
		dst = iolimit.NewWriter(context.Background(), dst, budget)
	}
	budget.Charge(s.burst)
	began := time.Now()
	n, err := io.CopyBuffer(struct{ io.Writer }{dst}, src, buffer)
	return 100 * (float64(n)/time.Since(began).Seconds()/float64(s.rate) - 1), err
}

// worstInMemory runs readers and writers side by side, with small and large bursts and buffers.
func worstInMemory(rate int64) (float64, error) {
	var streams []stream
	for _, burst := range []int64{1, rate / 100, rate} {
		for _, buffer := range []int{4 << 10, 4 << 20} {
			streams = append(streams, stream{rate, burst, buffer, true}, stream{rate, burst, buffer, false})
		}
	}
	percents, errs := make([]float64, len(streams)), make([]error, len(streams))
	var wg sync.WaitGroup
	for i, s := range streams {
		wg.Go(func() { percents[i], errs[i] = s.errorTo(io.Discard) })
	}
	wg.Wait()
	least, most := slices.Min(percents), slices.Max(percents)
	if math.Abs(least) > most {
		most = least
	}
	return most, errors.Join(errs...)
}

func overLoopback(rate int64) (float64, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, make([]byte, 1<<20))
			_ = conn.Close()
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	return stream{rate: rate, burst: rate / 10, buffer: 256 << 10}.errorTo(conn)
}

func ioReport() (string, error) {
	var rows [][]string
	for _, rate := range []int64{1e4, 1e6, 1e8, 1e9} {
		inMemory, err1 := worstInMemory(rate)
		overTCP, err2 := overLoopback(rate)
		if err := errors.Join(err1, err2); err != nil {
			return "", err
		}
		rows = append(rows, []string{humanize.Bytes(uint64(rate)) + "/s", fmt.Sprintf("%+.2f%%", inMemory), fmt.Sprintf("%+.2f%%", overTCP)})
	}
	budget, err := atomicbucket.NewBucket(atomicbucket.TokenBucket(1e10, time.Second, 1e10))
	if err != nil {
		return "", err
	}
	buffer := make([]byte, 512)
	r, w := iolimit.NewReader(context.Background(), endless{}, budget), iolimit.NewWriter(context.Background(), io.Discard, budget)
	nanos, err := nanosPerCall(
		func() error { _, err := r.Read(buffer); return err },
		func() error { _, err := w.Write(buffer); return err },
	)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s\nWith budget in hand, a `Read` costs %.0f ns more and a `Write` %.0f ns.\n",
		measure.Table([]string{"limit", "worst error in memory", "error over loopback TCP"}, rows), nanos[0], nanos[1]), nil
}
