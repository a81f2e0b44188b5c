// Command server is a model public API. Each client has a limit, by its
// X-API-Key or else by its address, and each address has a larger one, so that
// made-up keys gain nothing. With -redis, several servers share both limits.
//
//	go run ./examples/server -limit "100/min burst 20"
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// shutdownGrace is how long requests in flight or in a queue get to finish.
const shutdownGrace = 20 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	cfg, err := parseFlags(flag.CommandLine, os.Args[1:])
	if err == nil {
		err = run(ctx, cfg, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends, and then lets the requests it has accepted finish.
func run(ctx context.Context, cfg config, out io.Writer) error {
	limiters := newLimiters(cfg.redisURL)
	defer limiters.close()
	api, err := newAPI(cfg, limiters)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", cfg.addr)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Listening on http://%s\n", listener.Addr())
	fmt.Fprintf(out, "  per client:  %s\n  per address: %s\n", cfg.limit, cfg.ipLimit)
	fmt.Fprintf(out, "Try: curl -i -H 'X-API-Key: demo' http://%s/\n", dialable(listener.Addr().(*net.TCPAddr)))

	server := &http.Server{Handler: api, ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		return errors.Join(fmt.Errorf("requests were still running after %v: %w", shutdownGrace, err), server.Close())
	}
	return nil
}

// dialable returns an address at which this machine reaches a listener on addr.
func dialable(addr *net.TCPAddr) string {
	if addr.IP.IsUnspecified() {
		return fmt.Sprintf("localhost:%d", addr.Port)
	}
	return addr.String()
}
