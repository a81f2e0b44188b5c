package frameworks

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

// limits is the middleware that each framework's router is given.
type limits struct {
	perClient, perRoute, failedLogins func(http.Handler) http.Handler
}

// reply is a response that is closed when its test ends.
type reply struct{ *http.Response }

// checkAPI runs the same requests against any framework's router.
func checkAPI(t *testing.T, newRouter func(limits) http.Handler) {
	start := func(t *testing.T) (get func(path string) reply) {
		rule := func(perHour int64, key func(*http.Request) string) httplimit.Rule {
			limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(perHour, time.Hour, perHour))
			require.NoError(t, err)
			return httplimit.NewRule(limiter, key)
		}
		route := func(r *http.Request) string {
			assert.Contains(t, []string{"/items/{id}", "/items/:id"}, httplimit.ByRoute(nil)(r))
			return httplimit.ByRoute(nil)(r)
		}
		server := httptest.NewServer(newRouter(limits{
			perClient:    httplimit.New(rule(8, httplimit.ByAddr)),
			perRoute:     httplimit.New(rule(2, route).Named("route")),
			failedLogins: httplimit.New(rule(2, httplimit.ByAddr).CountOnly(func(status int) bool { return status == http.StatusUnauthorized })),
		}))
		t.Cleanup(server.Close)
		server.Client().Timeout = 30 * time.Second
		return func(path string) reply {
			response, err := server.Client().Get(server.URL + path)
			require.NoError(t, err)
			t.Cleanup(func() { _ = response.Body.Close() })
			return reply{response}
		}
	}

	t.Run("per route", func(t *testing.T) {
		get := start(t)
		assert.Equal(t, "1", get("/items/1").Header.Get("RateLimit-Remaining"))
		assert.Equal(t, "item 2", bodyOf(t, get("/items/2")))
		refused := get("/items/3")
		assert.Equal(t, 429, refused.StatusCode)
		assert.NotEmpty(t, refused.Header.Get("Retry-After"))
		assert.Regexp(t, `^\{.*\["route"\]\}\n$`, bodyOf(t, refused), "the handler must not run")
	})
	t.Run("per client", func(t *testing.T) {
		get := start(t)
		for range 8 {
			assert.Equal(t, 200, get("/login/right").StatusCode)
		}
		assert.Equal(t, 429, get("/login/right").StatusCode)
	})
	// A framework may turn a handler's error into a status after the middleware has returned.
	for _, failure := range []string{"/login/wrong", "/login/error"} {
		t.Run(failure, func(t *testing.T) {
			get := start(t)
			for _, status := range []int{401, 401, 429} {
				assert.Equal(t, status, get(failure).StatusCode)
			}
		})
	}
	t.Run("flushing", func(t *testing.T) {
		line, err := bufio.NewReader(start(t)("/stream").Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "first\n", line)
	})
}

func bodyOf(t *testing.T, response reply) string {
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}
