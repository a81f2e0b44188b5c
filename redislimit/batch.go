package redislimit

import (
	"context"
	"errors"
	"runtime"

	"github.com/redis/rueidis"
)

// maxBatch is large enough to spread the cost of a write and a read, and small
// enough that the server runs one batch while this process handles another.
const maxBatch = 24

// A call is one run of a script on one key.
type call struct {
	script   *script
	key, arg string

	reply reply
	err   error
}

// A batch is calls that were made at about the same moment. They share a
// goroutine, a time-out and a write to the server.
type batch struct {
	calls []call // appended to under the connection's batching lock, until it is sent
	done  context.Context
}

// run sends one request and waits for its reply, until ctx ends or the time-out.
func (c *connection) run(ctx context.Context, r *rule, redisKey string, req request) (reply, error) {
	if err := c.down(); err != nil {
		return reply{}, err
	}
	next := call{script: r.script, key: redisKey, arg: r.encode(req)}

	// A call on its own spares two thread wake-ups by staying on this goroutine.
	if c.inFlight.Add(1) == 1 && c.punctual.Load() && patience(ctx) >= c.timeout {
		deadline, release := context.WithTimeout(context.Background(), c.timeout)
		defer release()
		alone := []call{next}
		c.send(deadline, alone)
		return alone[0].reply, alone[0].err
	}

	b, place := c.join(next)
	if b == nil {
		return reply{}, errClosed
	}
	select {
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	case <-b.done.Done():
	}
	if errors.Is(b.done.Err(), context.DeadlineExceeded) {
		return reply{}, errTimeout
	}
	return b.calls[place].reply, b.calls[place].err
}

// join adds a call to the batch that is forming, or starts one. It returns nil
// if the connection is closed.
//
// No caller sends the batch, for two reasons. rueidis ignores a context while
// its queue is full or someone else dials. And a call that its caller abandons
// must still time out, or callers with short deadlines would never notice an outage.
func (c *connection) join(next call) (b *batch, place int) {
	c.batching.Lock()
	defer c.batching.Unlock()
	if c.forming == nil || len(c.forming.calls) == maxBatch {
		done, finish := context.WithTimeout(context.Background(), c.timeout)
		b := &batch{done: done, calls: make([]call, 0, min(c.inFlight.Load(), maxBatch))}
		if !c.goroutines.start(func() { c.send(done, c.seal(b)); finish() }) {
			finish()
			return nil, 0
		}
		c.forming = b
	}
	c.forming.calls = append(c.forming.calls, next)
	return c.forming, len(c.forming.calls) - 1
}

// seal lets the callers that are ready to run join b, and then closes it.
func (c *connection) seal(b *batch) []call {
	runtime.Gosched()
	c.batching.Lock()
	defer c.batching.Unlock()
	if c.forming == b {
		c.forming = nil
	}
	return b.calls
}

// send runs each call at most once. It repeats only those that the server did
// not have the script for, and rueidis only those that a cluster redirects.
func (c *connection) send(ctx context.Context, calls []call) {
	defer c.inFlight.Add(-int64(len(calls)))
	c.calls.Add(uint64(len(calls)))
	client := *c.client.Load()
	commands := make(rueidis.Commands, len(calls))
	for i, next := range calls {
		commands[i] = client.B().Evalsha().Sha1(next.script.sha).Numkeys(1).Key(next.key).Arg(next.arg).Build()
	}
	var repeats []*call
	for i, result := range client.DoMulti(ctx, commands...) {
		if refusal, ok := rueidis.IsRedisErr(result.Error()); ok && refusal.IsNoScript() {
			repeats = append(repeats, &calls[i])
		} else {
			c.record(&calls[i], result)
		}
	}
	if repeats == nil {
		return
	}
	commands = make(rueidis.Commands, len(repeats))
	for i, next := range repeats {
		commands[i] = client.B().Eval().Script(next.script.source).Numkeys(1).Key(next.key).Arg(next.arg).Build()
	}
	for i, result := range client.DoMulti(ctx, commands...) {
		c.record(repeats[i], result)
	}
}

func (c *connection) record(sent *call, result rueidis.RedisResult) {
	packed, err := result.ToString()
	if err == nil {
		sent.reply, err = decode(packed)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errTimeout // not to be mistaken for the caller's deadline
	}
	if sent.err = err; err != nil {
		c.fail(sent.key, err)
	}
}
