package atomicbucket_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	ab "github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/internal/model"
)

func FuzzTokenBucket(f *testing.F)    { fuzzAgainstModel(f, tokenBuckets) }
func FuzzLeakyBucket(f *testing.F)    { fuzzAgainstModel(f, leakyBuckets) }
func FuzzFixedWindow(f *testing.F)    { fuzzAgainstModel(f, fixedWindows) }
func FuzzSlidingLog(f *testing.F)     { fuzzAgainstModel(f, slidingLogs) }
func FuzzSlidingCounter(f *testing.F) { fuzzAgainstModel(f, slidingCounters) }

func fuzzAgainstModel(f *testing.F, family family) {
	for i := range subjects {
		f.Add(uint8(i), seededScript(uint64(i), 1000))
	}
	f.Fuzz(func(t *testing.T, subject uint8, script []byte) {
		newTrial(t, family, subjects[int(subject)%len(subjects)], script).run()
	})
}

var modelTimes = flag.Int("model.times", 1, "run this many times as many seeds against the model")

// seeds returns how many seeds to run, of a test that usually runs so many.
func seeds(usual int) uint64 { return uint64(scaled(usual * *modelTimes)) }

func TestAgainstModel(t *testing.T) {
	const scriptBytes = 3000
	forFamilies(t, allFamilies, func(t *testing.T, f family) {
		for _, subject := range subjects {
			t.Run(subject.name, func(t *testing.T) {
				for seed := range seeds(40) {
					newTrial(t, f, subject, seededScript(seed, scriptBytes)).run()
				}
			})
		}
	})
}

func seededScript(seed uint64, length int) []byte {
	random, script := rand.New(rand.NewPCG(seed, 0)), make([]byte, length)
	for i := range script {
		script[i] = byte(random.Uint32())
	}
	return script
}

// A subject is what a trial drives: a Bucket, or a Limiter and the keys to use.
type subject struct {
	name string
	make func(t *testing.T, limit ab.Limit, clock ab.Option) (*ab.Limiter[int], []budget)
}

const trialKeys = 96

var subjects = []subject{
	{"Bucket", func(t *testing.T, limit ab.Limit, clock ab.Option) (*ab.Limiter[int], []budget) {
		return nil, []budget{bucketOf(t, limit, clock)}
	}},
	{"Limiter", func(t *testing.T, limit ab.Limit, clock ab.Option) (*ab.Limiter[int], []budget) {
		l := limiterOf[int](t, limit, clock)
		return l, budgetsOf(l, func(i int) int { return i })
	}},
	{"TerribleHash", func(t *testing.T, limit ab.Limit, clock ab.Option) (*ab.Limiter[int], []budget) {
		l := limiterOf[int](t, limit, clock)
		hash, keys := terribleHash()
		l.HashLike(hash)
		require.True(t, l.ShareAHome(keys[0], keys[trialKeys-1]))
		return l, budgetsOf(l, func(i int) int { return keys[i] })
	}},
}

var terribleHash = sync.OnceValues(func() (*ab.Limiter[int], []int) {
	l, _ := ab.New[int](ab.Unlimited())
	return l, l.CrowdingKeys(trialKeys, func(i int) int { return i })
})

func budgetsOf(l *ab.Limiter[int], key func(i int) int) []budget {
	budgets := make([]budget, trialKeys)
	for i := range budgets {
		budgets[i] = keyBudget{l, key(i)}
	}
	return budgets
}

// A script turns bytes into choices. Once it runs out, every choice is the first.
type script struct{ bytes []byte }

// below returns a choice from 0 to n-1, where n is at most 256.
func (s *script) below(n int) int {
	if len(s.bytes) == 0 {
		return 0
	}
	b := s.bytes[0]
	s.bytes = s.bytes[1:]
	return int(b) % n
}

func oneOf[T any](s *script, choices ...T) T { return choices[s.below(len(choices))] }

// upTo returns a number from 1 to most: either end, or one of any magnitude.
func (s *script) upTo(most int64) int64 {
	random := rand.New(rand.NewPCG(uint64(s.below(256)), uint64(s.below(256))))
	return oneOf(s, 1, most, max(1, most-1), 1+random.Int64N(most), 1+random.Int64N(most),
		1+random.Int64N(most)>>random.IntN(20), 1+random.Int64N(most)>>random.IntN(60))
}

// limit returns an everyday limit, one from anywhere in the accepted ranges, or a gate.
func (s *script) limit(f family) ab.Limit {
	switch s.below(12) {
	case 0, 1, 2, 3, 4:
		return f.withBurst(s.upTo(12), oneOf(s, time.Second, time.Minute, 13*time.Second, ms), s.upTo(12))
	case 5:
		return oneOf(s, ab.Unlimited(), f.limit(0, time.Second))
	}
	most, unit, shortest, longest := int64(1e12), time.Nanosecond, ms, year
	switch f {
	case tokenBuckets, leakyBuckets:
		shortest = 1
	case slidingLogs:
		most, unit, longest = 1e6, time.Microsecond, 31*day
	case slidingCounters:
		most = 1e9
	}
	per := shortest + unit*time.Duration(s.upTo(int64((longest-shortest)/unit)+1)-1)
	count := s.upTo(min(most, 10*int64(per)))
	fillsInTenYears := float64(count) * float64(10*year) / float64(per) * (1 - 1e-15)
	return f.withBurst(count, per, s.upTo(int64(min(float64(most), fillsInTenYears))))
}

// A trial drives a limiter and the model through one script, and fails where they part.
type trial struct {
	*testing.T
	script
	family  family
	clock   *manualClock
	limiter *ab.Limiter[int] // nil for a Bucket
	budgets []budget

	// A log rounds time up to microseconds, which leaves no one right outcome
	// for adjustments made in between. So a script has either those or such times.
	tick        time.Duration
	adjustments bool

	limit    ab.Limit
	counting ab.Limit // the last limit that was not a gate
	keys     map[int]*trialKey
	history  []string
}

type trialKey struct {
	budget
	model  model.Key
	name   int
	limit  ab.Limit
	pinned bool
	holds  []*trialHold
}

// A trialHold is a reservation that has not been settled.
type trialHold struct {
	*ab.Reservation
	model   model.Reservation
	cost    int64
	step    int
	alone   model.Key // the key had nothing but changes of limit followed
	changes int       // of limit, since
	void    bool      // by a Reset
}

func newTrial(t *testing.T, f family, subject subject, bytes []byte) *trial {
	r := &trial{T: t, script: script{bytes}, family: f, clock: newManualClock(), keys: map[int]*trialKey{}, tick: 1, adjustments: true}
	if f == slidingLogs {
		if r.adjustments = r.below(3) > 0; r.adjustments {
			r.tick = time.Microsecond
		}
	}
	r.clock.advance(time.Duration(r.upTo(int64(30*year)) - 1))
	r.noteLimit(r.script.limit(f))
	r.limiter, r.budgets = subject.make(t, r.limit, r.clock.option())
	r.logf("%v at %v", r.limit, r.clock.now().UTC())
	return r
}

func (r *trial) run() {
	checks := []func(*trialKey){r.allow, r.allowN, r.take, r.take, r.peek, r.reserve, r.reserve, r.pass, r.pass, r.pass, r.refund}
	adjustments := []func(*trialKey){r.settle, r.settle, r.charge}
	rare := []func(*trialKey){r.reset, r.sweep, r.pause, r.allowEach}
	if r.adjustments {
		checks = append(checks, adjustments...)
		rare = append(rare, r.setLimit, r.setKeyLimit, r.clearKeyLimit)
	}
	for len(r.bytes) > 0 {
		k, operations := r.key(oneOf(&r.script, 0, 0, 0, 0, 0, 0, 1, trialKeys-1)), checks
		if r.below(6) == 5 {
			operations = rare
		}
		oneOf(&r.script, operations...)(k)
		r.observe(k, 1)
	}
	r.observeAll()
}

func (r *trial) logf(format string, args ...any) {
	r.history = append(r.history, fmt.Sprintf("%3d  ", len(r.history))+fmt.Sprintf(format, args...))
}

func (r *trial) must(err error) {
	if err != nil {
		r.Fatalf("%v, after\n%s", err, strings.Join(r.history, "\n"))
	}
}

func (r *trial) demand(ok bool, format string, args ...any) {
	if !ok {
		r.must(fmt.Errorf(format, args...))
	}
}

func (r *trial) key(name int) *trialKey {
	name %= len(r.budgets)
	if r.keys[name] == nil {
		r.keys[name] = &trialKey{budget: r.budgets[name], name: name, limit: r.limit, model: r.underSharedLimit(model.Key{})}
	}
	return r.keys[name]
}

func (r *trial) underSharedLimit(k model.Key) model.Key {
	return k.SetLimitOver(r.clock.now(), model.LimitOf(r.limit), model.LimitOf(r.counting))
}

func (r *trial) noteLimit(limit ab.Limit) {
	if r.limit = limit; !isGate(limit) {
		r.counting = limit
	}
}

func isGate(limit ab.Limit) bool {
	count, _ := limit.Rate()
	return count == 0 || limit == ab.Unlimited()
}

func (r *trial) decision(k *trialKey, d ab.Decision) model.Decision {
	r.demand(d.Limit == k.limit, "key %d was decided by %v, not %v", k.name, d.Limit, k.limit)
	return model.Decision{Allowed: d.Allowed, Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter}
}

func (r *trial) observe(k *trialKey, n int64) {
	var err error
	if k.model, err = k.model.FollowPeek(r.clock.now(), n, r.decision(k, k.Peek(n))); err != nil {
		r.must(fmt.Errorf("key %d: Peek(%d): %w", k.name, n, err))
	}
}

func (r *trial) observeAll() {
	for _, name := range slices.Sorted(maps.Keys(r.keys)) {
		r.observe(r.keys[name], 1)
	}
}

// cost favours the edges: what just fits, what just does not, and what never can.
func (r *trial) cost(k *trialKey) int64 {
	burst, remaining := max(k.limit.Burst(), 1), k.Peek(0).Remaining
	if r.below(8) == 7 {
		return oneOf(&r.script, 0, -1, burst+1, math.MaxInt64, math.MinInt64, r.upTo(math.MaxInt64))
	}
	return oneOf(&r.script, 1, 1, 2, remaining, remaining+1, remaining/2, burst, r.upTo(burst))
}

// duration favours the moments at which an answer changes, and the tick before them.
func (r *trial) duration(k *trialKey) time.Duration {
	count, per := k.limit.Rate()
	peek := k.Peek(r.cost(k))
	part := time.Duration(r.upTo(int64(per)))
	toEdge := per - time.Duration(r.clock.now().UnixNano())%per
	d := oneOf(&r.script, 1, part, part/4, per/time.Duration(max(count, 1)), per, toEdge, peek.RetryAfter, peek.RetryAfter, peek.ResetAfter)
	switch r.below(32) {
	case 30:
		d = time.Duration(r.upTo(int64(20 * year)))
	case 31:
		d = per << min(r.below(41), int(math.Log2(float64(20*year)/float64(per))))
	}
	if d > 20*year {
		d = part
	}
	return max(0, (d+r.tick-1)/r.tick-time.Duration(oneOf(&r.script, 0, 0, 1))) * r.tick
}

func (r *trial) pass(k *trialKey) {
	if d := r.duration(k); r.clock.now().Sub(midnight)+d < 120*year {
		r.clock.advance(d)
		r.logf("%v pass", d)
	}
}

func (r *trial) followAllow(k *trialKey, n int64, allowed bool) {
	var err error
	if k.model, err = k.model.FollowAllow(r.clock.now(), n, allowed); err != nil {
		r.must(fmt.Errorf("key %d: %w", k.name, err))
	}
}

func (r *trial) allow(k *trialKey) {
	r.logf("key %d: Allow()", k.name)
	r.followAllow(k, 1, k.Allow())
}

func (r *trial) allowN(k *trialKey) {
	n := r.cost(k)
	r.logf("key %d: AllowN(%d)", k.name, n)
	r.followAllow(k, n, k.AllowN(n))
}

// allowEach brings in enough keys to rebuild the table, or repeats a few.
func (r *trial) allowEach(*trialKey) {
	if r.limiter == nil {
		return
	}
	keys, among := make([]int, oneOf(&r.script, 0, 3, 12, 70)), oneOf(&r.script, 2, 10, trialKeys)
	first, allowed := r.below(among), make([]bool, len(keys))
	for i := range keys {
		keys[i] = r.budgets[(first+i)%among].(keyBudget).key
	}
	r.logf("AllowEach(%d keys, from %d, among %d)", len(keys), first, among)
	r.limiter.AllowEach(keys, allowed)
	for i, ok := range allowed {
		r.followAllow(r.key((first+i)%among), 1, ok)
	}
}

func (r *trial) take(k *trialKey) {
	n := r.cost(k)
	d := k.Take(n)
	r.logf("key %d: Take(%d) = %+v", k.name, n, d)
	var err error
	k.model, err = k.model.FollowTake(r.clock.now(), n, r.decision(k, d))
	r.must(err)
}

func (r *trial) peek(k *trialKey) { r.observe(k, r.cost(k)) }

func (r *trial) reserve(k *trialKey) {
	n, maxWait := r.cost(k), oneOf(&r.script, ab.Never, ab.Never, 0, -1, r.duration(k))
	h := &trialHold{Reservation: k.Reserve(n, maxWait), cost: n, step: len(r.history)}
	r.logf("key %d: Reserve(%d, %v) = %+v after %v", k.name, n, maxWait, h.Decision, h.Delay)
	var err error
	k.model, h.model, err = k.model.FollowReserve(r.clock.now(), n, maxWait, r.decision(k, h.Decision), h.Delay)
	r.must(err)
	h.alone = k.model
	const most = 4
	k.holds = append(k.holds[max(0, len(k.holds)+1-most):], h)
}

func (r *trial) settle(k *trialKey) {
	if len(k.holds) == 0 {
		return
	}
	i := r.below(len(k.holds))
	h, now, before := k.holds[i], r.clock.now(), k.Peek(0)
	k.holds = slices.Delete(k.holds, i, i+1)
	actual := oneOf(&r.script, 0, 0, h.cost/2, r.cost(k))
	r.logf("key %d: Settle(%d) of step %d", k.name, actual, h.step)
	if actual == 0 {
		h.Cancel()
	}
	h.Settle(actual) // only the first counts
	h.Cancel()

	returned := h.cost - max(actual, 0)
	if h.changes == 0 || returned <= 0 || !h.Allowed {
		k.model = k.model.Settle(now, h.model, actual)
		return
	}
	if h.void || h.alone.Idle(now) {
		return
	}
	// How much comes back across a change of limit is the limiter's choice.
	after := k.Peek(0)
	r.demand(after.ResetAfter <= before.ResetAfter && (r.family == leakyBuckets || after.Remaining-before.Remaining <= returned),
		"returning %d led from %+v to %+v", returned, before, after)
	r.reset(k)
}

func (r *trial) charge(k *trialKey) {
	n := r.cost(k)
	r.logf("key %d: Charge(%d)", k.name, n)
	k.Charge(n)
	k.model = k.model.Charge(r.clock.now(), n)
}

func (r *trial) refund(k *trialKey) {
	n := r.cost(k)
	r.logf("key %d: Refund(%d)", k.name, n)
	k.Refund(n)
	k.model = k.model.Refund(r.clock.now(), n)
}

func (r *trial) reset(k *trialKey) {
	r.logf("key %d: Reset()", k.name)
	k.Reset()
	k.model = k.model.Reset(r.clock.now())
	for _, h := range k.holds {
		h.void = true
	}
}

func (r *trial) pause(k *trialKey) {
	d := r.duration(k)
	r.logf("key %d: Pause(%v)", k.name, d)
	if err := k.Pause(d); !r.family.isBucket() || k.limit == ab.Unlimited() {
		r.demand(errors.Is(err, errors.ErrUnsupported), "got %v", err)
	} else {
		r.must(err)
	}
	k.model = k.model.Pause(r.clock.now(), d)
}

func (r *trial) sweep(k *trialKey) {
	r.logf("Sweep()")
	k.Sweep()
	busy := 0
	for _, k := range r.keys {
		if k.pinned || !k.model.Idle(r.clock.now()) {
			busy++
		}
	}
	r.demand(k.Len() <= busy, "%d keys are held, and only %d are in use", k.Len(), busy)
}

// change brings a key, and what each of its reservations knows of it, under a limit.
func (k *trialKey) change(limit ab.Limit, under func(model.Key) model.Key) {
	k.limit, k.model = limit, under(k.model)
	for _, h := range k.holds {
		h.alone, h.changes = under(h.alone), h.changes+1
	}
}

func (r *trial) under(limit ab.Limit) func(model.Key) model.Key {
	return func(k model.Key) model.Key { return k.SetLimit(r.clock.now(), model.LimitOf(limit)) }
}

func (r *trial) setLimit(k *trialKey) {
	limit := oneOf(&r.script, r.script.limit(r.family), r.script.limit(r.family), r.limit)
	r.logf("SetLimit(%v)", limit)
	r.must(k.SetLimit(limit))
	for _, k := range r.keys {
		if !k.pinned && limit != r.limit {
			k.change(limit, r.under(limit))
		}
	}
	r.noteLimit(limit)
	r.observeAll()
}

func (r *trial) setKeyLimit(k *trialKey) {
	if r.limiter == nil {
		return
	}
	limit := r.script.limit(r.family)
	r.logf("key %d: SetKeyLimit(%v)", k.name, limit)
	r.must(r.limiter.SetKeyLimit(k.budget.(keyBudget).key, limit))
	if !k.pinned || limit != k.limit {
		k.change(limit, r.under(limit))
	}
	k.pinned = true
}

func (r *trial) clearKeyLimit(k *trialKey) {
	if r.limiter == nil {
		return
	}
	// A limiter that has only ever been a gate has no terms in which to keep what was spent.
	if k.pinned && r.counting == (ab.Limit{}) {
		r.reset(k)
	}
	r.logf("key %d: ClearKeyLimit()", k.name)
	r.limiter.ClearKeyLimit(k.budget.(keyBudget).key)
	if k.pinned {
		k.change(r.limit, r.underSharedLimit)
	}
	k.pinned = false
}
