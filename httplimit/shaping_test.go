package httplimit_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

// ending is how and when a request ended.
type ending struct {
	status int
	after  time.Duration
}

// arrive sends a request for each context, in order and at one instant of a
// synctest bubble, and waits for them all.
func arrive(h http.Handler, contexts ...context.Context) []ending {
	start, endings := time.Now(), make([]ending, len(contexts))
	var requests sync.WaitGroup
	for i, ctx := range contexts {
		requests.Go(func() {
			status := respond(h, requestFrom(testPeer).WithContext(ctx)).Code
			endings[i] = ending{status, time.Since(start)}
		})
		synctest.Wait()
	}
	requests.Wait()
	return endings
}

func TestLeakyBucketShapes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wide, ctx := limiterOf(t, "fixed-window 100/h"), t.Context()
		h := httplimit.New(ruleOf(t, "leaky-bucket 1/s capacity 3"), httplimit.NewRule(wide, httplimit.ByAddr))(hello)
		assert.Equal(t, []ending{{200, 0}, {200, time.Second}, {200, 2 * time.Second}, {429, 0}}, arrive(h, ctx, ctx, ctx, ctx))
		assert.EqualValues(t, 97, leftIn(wide))

		header := visit(h, "/").Header()
		assert.Equal(t, "3", header.Get("RateLimit-Limit"))
		assert.Equal(t, "2", header.Get("RateLimit-Remaining"))
		assert.Equal(t, "1", header.Get("RateLimit-Reset"))
		assert.NotContains(t, header, "Retry-After")
	})
}

func TestGrantAdvertisesTheRoomInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := atomicbucket.New[string](atomicbucket.LeakyBucket(1, 10*time.Second, 5), atomicbucket.WithDecisionCounts())
		require.NoError(t, err)
		h := httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr))(hello)
		advertised := make([]string, 4)
		var requests sync.WaitGroup
		for i := range advertised {
			requests.Go(func() {
				header := visit(h, "/").Header()
				advertised[i] = header.Get("RateLimit-Remaining") + " for " + header.Get("RateLimit-Reset")
			})
			synctest.Wait()
		}
		requests.Wait()
		assert.Equal(t, []string{"4 for 10", "2 for 30", "3 for 20", "4 for 10"}, advertised)

		ctx := t.Context()
		assert.Equal(t,
			[]ending{{200, 10 * time.Second}, {200, 20 * time.Second}, {200, 30 * time.Second}, {200, 40 * time.Second}, {429, 0}},
			arrive(h, ctx, ctx, ctx, ctx, ctx), "the room can be spent, and one more cannot")
		assert.EqualValues(t, 8, limiter.Stats().Granted)
		assert.EqualValues(t, 1, limiter.Stats().Refused, "a request that waits is not counted as refused")
	})
}

func TestFullQueueHasRoomAfterRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(ruleOf(t, "leaky-bucket 1/10s capacity 6").Cost(costInQuery))(hello)
		var requests sync.WaitGroup
		for range 6 {
			requests.Go(func() { assert.Equal(t, 200, visit(h, "/?cost=1").Code) })
		}
		synctest.Wait()
		w := visit(h, "/?cost=4")
		require.Equal(t, 429, w.Code)
		assert.Equal(t, "40", w.Header().Get("Retry-After"))
		synctest.Sleep(40 * time.Second)
		assert.Equal(t, 200, visit(h, "/?cost=4").Code)
		assert.NotContains(t, visit(h, "/?cost=7").Header(), "Retry-After")
		requests.Wait()
	})
}

func TestLeavingTheQueueFreesThePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wide, ctx := limiterOf(t, "fixed-window 100/h"), t.Context()
		h := httplimit.New(httplimit.NewRule(wide, httplimit.ByAddr), ruleOf(t, "leaky-bucket 1/s capacity 3"))(hello)
		leaves, leave := context.WithCancel(ctx)
		time.AfterFunc(time.Second/2, leave)
		hurried, cancel := context.WithTimeout(ctx, time.Second/2)
		defer cancel()
		assert.Equal(t, []ending{{200, 0}, {429, 0}, {429, time.Second / 2}, {200, time.Second}}, arrive(h, ctx, hurried, leaves, ctx))
		assert.EqualValues(t, 98, leftIn(wide))
	})
}

func TestRequestThatAnotherRuleRefusesDoesNotQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.New(ruleOf(t, "leaky-bucket 1/min capacity 3"), ruleOf(t, "1/s"))(hello)
		assert.Equal(t, []ending{{200, 0}, {429, 0}}, arrive(h, t.Context(), t.Context()))
		assert.Contains(t, visit(h, "/").Body.String(), `["rule-2"]`)
	})
}

func TestDryRunReportsOnlyAFullQueueAndDelaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusals, start := 0, time.Now()
		h := httplimit.New(ruleOf(t, "leaky-bucket 1/s capacity 3"), httplimit.WithDryRun(),
			httplimit.WithRefusalHook(func(*http.Request, httplimit.Refusal) { refusals++ }))(hello)
		assert.Equal(t, []int{200, 200, 200, 200, 200}, statusesOf(h, "/", 5))
		assert.Equal(t, 2, refusals)
		assert.Zero(t, time.Since(start))
	})
}

// watchedQueue calls onWait as a request is about to wait.
type watchedQueue struct {
	*atomicbucket.Limiter[string]
	onWait func() error
}

func (q watchedQueue) WaitN(ctx context.Context, key string, n int64) error {
	if err := q.onWait(); err != nil {
		return err
	}
	return q.Limiter.WaitN(ctx, key, n)
}

func TestFailureWhileWaitingIsAnError(t *testing.T) {
	var failure error
	wide := limiterOf(t, "sliding-log 100/h")
	h := httplimit.New(
		httplimit.NewRule(wide, httplimit.ByAddr),
		httplimit.NewRule(watchedQueue{limiterOf(t, "leaky-bucket 1/h capacity 2"), func() error { return errStoreDown }}, httplimit.ByAddr),
		httplimit.WithErrorHandler(func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err }),
	)(hello)
	visit(h, "/")
	assert.Empty(t, visit(h, "/").Body.String())
	assert.ErrorIs(t, failure, errStoreDown)
	assert.EqualValues(t, 99, leftIn(wide))
}

func TestClientThatHangsUpLeavesTheQueue(t *testing.T) {
	for name, request := range map[string]string{
		"GET":        "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
		"empty POST": "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			limiter := limiterOf(t, "leaky-bucket 1/h capacity 2")
			require.True(t, limiter.Allow("127.0.0.1"))
			waiting, left := make(chan struct{}), make(chan struct{})
			server := httptest.NewUnstartedServer(httplimit.New(
				httplimit.NewRule(watchedQueue{limiter, func() error { close(waiting); return nil }}, httplimit.ByAddr),
				httplimit.WithRefusalHook(func(r *http.Request, _ httplimit.Refusal) {
					assert.ErrorIs(t, r.Context().Err(), context.Canceled)
					close(left)
				}),
			)(hello))
			server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
			server.Start()
			t.Cleanup(server.Close)

			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			require.NoError(t, err)
			_, err = io.WriteString(conn, request)
			require.NoError(t, err)
			<-waiting
			require.NoError(t, conn.Close())
			select {
			case <-left:
			case <-time.After(20 * time.Second):
				require.Fail(t, "the request is still queued")
			}
			assert.True(t, limiter.Reserve("127.0.0.1", 1, atomicbucket.Never).Allowed)
		})
	}
}

// firstLine sends the start of a request, and returns the first line of the answer.
func firstLine(t *testing.T, h http.Handler, start string) string {
	server := httptest.NewServer(h)
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.WriteString(conn, start)
	require.NoError(t, err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return line
}

func TestQueuedStreamIsServedAtItsTurn(t *testing.T) {
	limiter := limiterOf(t, "leaky-bucket 1/h capacity 2")
	require.True(t, limiter.Allow("127.0.0.1"))
	turn := watchedQueue{limiter, func() error { limiter.Reset("127.0.0.1"); return nil }}
	h := httplimit.New(httplimit.NewRule(turn, httplimit.ByAddr))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, control.EnableFullDuplex())
		assert.NoError(t, control.Flush())
	}))
	assert.Contains(t, firstLine(t, h, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nhi\n\r\n"), "200")
}

func TestFullQueueRefusesWithoutAskingForTheBody(t *testing.T) {
	limiter := limiterOf(t, "leaky-bucket 1/h capacity 1")
	require.True(t, limiter.Allow("127.0.0.1"))
	h := httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr))(hello)
	assert.Contains(t, firstLine(t, h, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n"), "429")
}

// The server removes an upload's files, and outer middleware reads the pattern, through the request that they hold.
func TestQueuedRequestIsNotCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, r.ParseMultipartForm(1<<10)) })
		h, start := httplimit.New(ruleOf(t, "leaky-bucket 1/s capacity 2"))(mux), time.Now()
		visit(h, "/")
		r := httptest.NewRequest(http.MethodPost, "/upload", strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
		r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		respond(h, r)
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, "POST /upload", r.Pattern)
		assert.NotNil(t, r.MultipartForm)
	})
}
