package replay

import (
	"fmt"
	"math"
	"time"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/timequeue"
)

// maxKeys lifts the library's key cap out of reach. Past the cap, clients would
// share budgets and be refused for each other's traffic.
const maxKeys = math.MaxInt32

// An Outcome is what one limit did to the traffic.
type Outcome struct {
	Limit            atomicbucket.Limit
	Granted, Refused int64
	// MostInPeriod is the most that one client was let through in any stretch
	// as long as the limit's period.
	MostInPeriod int64
	Touched      []Client      // those with a refusal
	Delays       *Delays       // for a leaky bucket
	Disagreement *Disagreement // for a sliding counter
	Timeline     *Timeline
}

// A Client is one client's share of an Outcome.
type Client struct {
	Number            uint32
	Requests, Refused int64
}

// A Disagreement counts the requests on which a sliding counter differed from
// an exact sliding log that was offered the same traffic.
type Disagreement struct {
	OnlyCounterGranted int64 `json:"only_counter_granted"`
	OnlyLogGranted     int64 `json:"only_log_granted"`
}

// A trial offers requests to one real limiter, on a clock that follows them.
type trial struct {
	outcome Outcome
	limiter *atomicbucket.Limiter[uint32]
	now     int64
	clients []struct{ requests, refused int64 }
	passed  *window

	keys    [batchSize]uint32
	granted [batchSize]bool

	// For a leaky bucket. Its grants pass when their wait is over, which is in
	// time order only for each client.
	delays  *delayHistogram
	waiting timequeue.Queue

	exactLog *window // for a sliding counter
}

func newTrial(limit atomicbucket.Limit, timeline *Timeline, keyCap int) (*trial, error) {
	_, per := limit.Rate()
	t := &trial{outcome: Outcome{Limit: limit, Timeline: timeline}, now: timeline.Start, passed: newWindow(per)}
	switch limit.Algorithm() {
	case atomicbucket.AlgorithmLeakyBucket:
		t.delays = &delayHistogram{counts: map[time.Duration]int64{}}
	case atomicbucket.AlgorithmSlidingCounter:
		t.exactLog, t.outcome.Disagreement = newWindow(per), &Disagreement{}
	}
	var err error
	t.limiter, err = atomicbucket.New[uint32](limit,
		atomicbucket.WithClock(func() time.Time { return time.Unix(0, t.now) }),
		atomicbucket.WithMaxKeys(keyCap))
	return t, err
}

func (t *trial) offer(batch []timequeue.Request) {
	granted := t.decide(batch)
	for i, r := range batch {
		t.outcome.Timeline.bin(r.Time).Offered++
		client := at(&t.clients, r.Client)
		client.requests++
		if !granted[i] {
			client.refused++
		}
	}
	for i, r := range batch {
		if granted[i] && t.delays == nil {
			t.pass(r)
		}
		if t.exactLog != nil {
			t.compareWithLog(r, granted[i])
		}
	}
}

// decide asks the limiter about each request, at the request's own time.
func (t *trial) decide(batch []timequeue.Request) (granted []bool) {
	granted = t.granted[:len(batch)]
	first := 0 // of the requests made at this instant
	for i, r := range batch {
		t.now, t.keys[i] = r.Time, r.Client
		if t.delays != nil {
			granted[i] = t.enqueue(r)
		} else if i+1 == len(batch) || batch[i+1].Time != r.Time {
			t.limiter.AllowEach(t.keys[first:i+1], granted[first:i+1])
			first = i + 1
		}
	}
	return granted
}

// enqueue lets r wait for as long as the leaky bucket has room for it.
func (t *trial) enqueue(r timequeue.Request) bool {
	t.waiting.Release(r.Time, t.pass)
	reservation := t.limiter.Reserve(r.Client, 1, atomicbucket.Never)
	if reservation.Allowed {
		t.delays.add(reservation.Delay)
		r.Time += int64(reservation.Delay)
		t.waiting.Push(r)
	}
	return reservation.Allowed
}

func (t *trial) pass(r timequeue.Request) {
	t.passed.add(r)
	t.outcome.Timeline.bin(r.Time).Granted++
}

// compareWithLog uses a window rather than a SlidingLog limiter, which accepts
// a narrower range of limits than the counter does.
func (t *trial) compareWithLog(r timequeue.Request, counterGranted bool) {
	logGranted := t.exactLog.count(r) < t.outcome.Limit.Burst()
	if logGranted {
		t.exactLog.add(r)
	}
	switch {
	case counterGranted && !logGranted:
		t.outcome.Disagreement.OnlyCounterGranted++
	case logGranted && !counterGranted:
		t.outcome.Disagreement.OnlyLogGranted++
	}
}

func (t *trial) finish() (Outcome, error) {
	o := &t.outcome
	if t.limiter.Stats().Overflowed > 0 {
		return Outcome{}, fmt.Errorf("%v: more clients were active at once than the limiter can tell apart", o.Limit)
	}
	if t.delays != nil {
		t.waiting.Release(math.MaxInt64, t.pass)
		o.Delays = t.delays.summary()
	}
	for i, c := range t.clients {
		o.Granted += c.requests - c.refused
		o.Refused += c.refused
		o.MostInPeriod = max(o.MostInPeriod, t.passed.peak(uint32(i)))
		if c.refused > 0 {
			o.Touched = append(o.Touched, Client{uint32(i), c.requests, c.refused})
		}
	}
	return *o, nil
}
