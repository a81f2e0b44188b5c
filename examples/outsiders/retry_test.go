package outsiders

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/examples/internal/programs"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })

func TestCurlSucceedsOnItsFirstRetry(t *testing.T) {
	t.Parallel()
	curl := programs.Find(t, "curl", "curl")
	underEachAlgorithm(t, func(t *testing.T, url string) {
		body := t.TempDir() + "/body"
		output, err := exec.CommandContext(t.Context(), curl, "-q", "--noproxy", "*", "-sS", "--fail", "--retry", "1", "-o", body, url).CombinedOutput()
		require.NoError(t, err, "%s", output)
		text, err := os.ReadFile(body)
		require.NoError(t, err)
		assert.Equal(t, "hello", string(text))
	})
}

func TestRetryableHTTPSucceedsOnItsFirstRetry(t *testing.T) {
	t.Parallel()
	underEachAlgorithm(t, func(t *testing.T, url string) {
		client := retryablehttp.NewClient()
		client.RetryMax, client.Logger = 1, nil
		response, err := client.Get(url)
		require.NoError(t, err)
		assert.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode)
	})
}

// underEachAlgorithm has fetch call a server that refuses it once. The wait is
// above the 1 s that both clients back off by themselves, and is not a whole
// number of seconds, so they succeed only on a Retry-After that is rounded up.
func underEachAlgorithm(t *testing.T, fetch func(t *testing.T, url string)) {
	const per = 1300 * time.Millisecond
	var all sync.WaitGroup // they mostly sleep, so more run at once than t.Parallel would allow
	defer all.Wait()
	for _, limit := range []atomicbucket.Limit{
		atomicbucket.TokenBucket(1, per, 1),
		atomicbucket.LeakyBucket(1, per, 1),
		atomicbucket.FixedWindow(1, per),
		atomicbucket.SlidingLog(1, per),
		atomicbucket.SlidingCounter(1, per),
	} {
		all.Go(func() {
			t.Run(limit.Algorithm().String(), func(t *testing.T) {
				// The clock stands at the start of a window until the first refusal,
				// however long the client takes to start, and then runs in real time.
				var refusals atomic.Int64
				var refusedAt atomic.Pointer[time.Time]
				limiter, err := atomicbucket.New[string](limit, atomicbucket.WithClock(func() time.Time {
					now := time.Unix(0, 0).Add(1e9 * per)
					if at := refusedAt.Load(); at != nil {
						now = now.Add(time.Since(*at))
					}
					return now
				}))
				require.NoError(t, err)
				require.True(t, limiter.Allow("127.0.0.1"))

				server := httptest.NewServer(httplimit.New(
					httplimit.NewRule(limiter, httplimit.ByAddr),
					httplimit.WithRefusalHook(func(*http.Request, httplimit.Refusal) {
						refusals.Add(1)
						refusedAt.CompareAndSwap(nil, new(time.Now()))
					}),
				)(hello))
				defer server.Close()
				fetch(t, server.URL)
				assert.EqualValues(t, 1, refusals.Load())
			})
		})
	}
}
