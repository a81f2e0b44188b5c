package redislimit

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const (
	// failuresToTrip is how many calls and probes must fail, with no good probe
	// between them, before checks stop asking. Good calls do not reset the
	// count: in a cluster they may come from another node.
	failuresToTrip = 3
	probeInterval  = 200 * time.Millisecond
	// connectTimeout allows for the handshakes of TLS and of a cluster, which
	// need not fit in one check's time-out.
	connectTimeout = time.Second
)

var (
	errClosed  = errors.New("the limiter is closed")
	errTimeout = errors.New("no answer within the time-out")
)

// probeSource needs what a check needs. A PING would also succeed on a server
// that is out of memory, read-only, or closed to scripts.
const probeSource = `return redis.call('SET', KEYS[1], redis.call('TIME')[1], 'PX', 100)`

// A connection runs scripts within a time-out, and stops trying during an outage.
type connection struct {
	timeout time.Duration
	hook    func(error)

	client atomic.Pointer[rueidis.Client] // nil until the first dial succeeds
	dial   func() (rueidis.Client, error) // nil if the client is the caller's

	outage                   atomic.Pointer[error] // its cause, or nil; written under mu
	calls, failures, outages atomic.Uint64

	batching sync.Mutex
	forming  *batch
	inFlight atomic.Int64
	// punctual says that a lone call will keep to its deadline: the client is
	// this limiter's alone, has one server, and has not failed since it was last probed.
	punctual atomic.Bool

	life       context.Context
	end        context.CancelFunc
	goroutines group

	mu      sync.Mutex // also orders the calls of hook
	strikes int
	probing bool
}

func newConnection(c config) *connection {
	conn := &connection{timeout: c.timeout, hook: c.healthHook}
	conn.life, conn.end = context.WithCancel(context.Background())
	return conn
}

// open dials rawURL. Only what waiting cannot mend is an error: a server that
// is down starts an outage, in which the slot of redisKey is probed.
func (c *connection) open(rawURL, redisKey string) error {
	option, err := clientOption(rawURL)
	if err != nil {
		return err
	}
	c.dial = func() (rueidis.Client, error) { return rueidis.NewClient(option) }
	if err = c.connect(); err == nil {
		c.trust()
		return nil
	}
	for _, refusal := range []string{"WRONGPASS", "NOAUTH", "DB index is out of range"} {
		if strings.Contains(err.Error(), refusal) {
			return fmt.Errorf("redislimit: the server refused the connection: %w", err)
		}
	}
	c.outage.Store(&err) // at once, since there is no client to call
	c.strikes = failuresToTrip - 1
	c.goroutines.start(func() { c.suspect(redisKey, err) })
	return nil
}

func clientOption(rawURL string) (rueidis.ClientOption, error) {
	rawURL = strings.TrimSpace(rawURL)
	option, err := rueidis.ParseURL(rawURL)
	parts, urlErr := url.Parse(rawURL)
	switch {
	// Parsers quote what they cannot read, which may be the password. And one
	// with a bare # or ? would be taken for the host, dialled and logged.
	case urlErr != nil, err != nil && strings.ContainsAny(rawURL, "@="), strings.Contains(parts.RawQuery+parts.Fragment, "@"):
		err = errors.New("check its scheme, port, database and parameters, and percent-encode any punctuation in the password")
	case err == nil && parts.Host == "" && parts.Scheme != "unix":
		err = errors.New("it names no host")
	}
	if err != nil {
		return option, fmt.Errorf("redislimit: not a URL like redis://user:password@host:6379/0: %w", err)
	}
	option.DisableCache = true
	option.PipelineMultiplex = -1 // one connection a node makes the longest pipelines
	if option.Dialer.Timeout == 0 {
		option.Dialer.Timeout = connectTimeout
	}
	option.Sentinel.Dialer, option.Sentinel.TLSConfig = option.Dialer, option.TLSConfig
	return option, nil
}

func (c *connection) connect() error {
	if c.client.Load() != nil {
		return nil
	}
	client, err := c.dial()
	if err == nil {
		c.client.Store(&client)
	}
	return err
}

// trust records that the server has just answered in time.
func (c *connection) trust() {
	c.punctual.Store(c.dial != nil && (*c.client.Load()).Mode() == rueidis.ClientModeStandalone)
}

// down returns the cause of the current outage, or nil.
func (c *connection) down() error {
	if cause := c.outage.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail records a failed call on redisKey.
func (c *connection) fail(redisKey string, cause error) {
	c.failures.Add(1)
	c.punctual.Store(false)
	c.goroutines.start(func() { c.suspect(redisKey, cause) })
}

// suspect counts a failure against the server. Unless another goroutine is doing
// so, it then probes that key's node until it answers or the limiter closes.
func (c *connection) suspect(redisKey string, cause error) {
	c.mu.Lock()
	c.strike(cause)
	taken := c.probing
	c.probing = true
	c.mu.Unlock()
	if taken {
		return
	}
	for !c.settle(c.probe(redisKey)) {
		select {
		case <-c.life.Done():
			return
		case <-time.After(probeInterval):
		}
	}
}

// strike counts a failure. The caller holds mu.
func (c *connection) strike(cause error) {
	if c.strikes++; c.strikes == failuresToTrip && c.life.Err() == nil {
		c.outages.Add(1)
		c.announce(&cause)
	}
}

// settle records the outcome of a probe, and reports whether probing is over.
func (c *connection) settle(err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.strike(err)
		return false
	}
	if c.strikes >= failuresToTrip && c.life.Err() == nil {
		c.announce(nil)
	}
	c.strikes, c.probing = 0, false
	c.trust()
	return true
}

func (c *connection) announce(outage *error) {
	c.outage.Store(outage)
	if c.hook != nil {
		c.hook(c.down())
	}
}

// probe is patient enough to reconnect, but passes only if a check would have.
func (c *connection) probe(redisKey string) error {
	if err := c.connect(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life, c.timeout+connectTimeout)
	defer cancel()
	client, start := *c.client.Load(), time.Now()
	err := client.Do(ctx, client.B().Eval().Script(probeSource).Numkeys(1).Key(probeKey(redisKey)).Build()).Error()
	if time.Since(start) > c.timeout {
		return errTimeout
	}
	return err
}

func (c *connection) close() {
	c.end()
	c.mu.Lock()
	c.outage.Store(&errClosed)
	c.mu.Unlock()
	c.closeOwnClient() // frees calls that are stuck in its queue
	c.goroutines.close()
	c.closeOwnClient() // a probe may have dialled meanwhile
}

func (c *connection) closeOwnClient() {
	if client := c.client.Load(); client != nil && c.dial != nil {
		(*client).Close()
	}
}
