package httplimit_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket/httplimit"
)

func isUnauthorized(status int) bool { return status == http.StatusUnauthorized }

var login = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/right" {
		w.WriteHeader(http.StatusUnauthorized)
	}
})

func TestOnlyFailedLoginsCount(t *testing.T) {
	for _, limit := range refusingLimits {
		synctest.Test(t, func(t *testing.T) {
			all := limiterOf(t, "100/h")
			h := httplimit.New(ruleOf(t, limit).CountOnly(isUnauthorized), httplimit.NewRule(all, httplimit.ByAddr))(login)
			assert.Equal(t, []int{200, 200, 200, 200}, statusesOf(h, "/right", 4), limit)
			assert.Equal(t, "2", visit(h, "/wrong").Header().Get("RateLimit-Remaining"), limit)
			assert.Equal(t, "2", visit(h, "/right").Header().Get("RateLimit-Remaining"), limit)
			assert.Equal(t, []int{401, 401, 429}, statusesOf(h, "/wrong", 3), limit)
			assert.Equal(t, 429, visit(h, "/right").Code, limit)
			assert.EqualValues(t, 92, leftIn(all), "the other rule counts every request that was served")
		})
	}
}

func TestConcurrentGuessesCannotPassTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checking atomic.Int64
		verdict := make(chan struct{})
		h := httplimit.New(ruleOf(t, "sliding-log 5/15m").CountOnly(isUnauthorized))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			checking.Add(1)
			<-verdict
			w.WriteHeader(http.StatusUnauthorized)
		}))
		var guesses sync.WaitGroup
		for range 200 {
			guesses.Go(func() { visit(h, "/") })
		}
		synctest.Wait()
		assert.EqualValues(t, 5, checking.Load())
		close(verdict)
		guesses.Wait()
		assert.Equal(t, 429, visit(h, "/").Code)
	})
}

func TestCountingSeesTheStatusThatIsSent(t *testing.T) {
	for name, c := range map[string]struct {
		handle  func(http.ResponseWriter)
		counted bool
	}{
		"nothing":         {func(http.ResponseWriter) {}, false},
		"body alone":      {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "hello") }, false},
		"copy":            {func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("hello")) }, false},
		"flush, then 401": {func(w http.ResponseWriter) { w.(http.Flusher).Flush(); w.WriteHeader(401) }, false},
		"103, then 401":   {func(w http.ResponseWriter) { w.WriteHeader(103); w.WriteHeader(401) }, true},
		"401, then 200":   {func(w http.ResponseWriter) { w.WriteHeader(401); w.WriteHeader(200) }, true},
		"empty copy, 401": {func(w http.ResponseWriter) {
			_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader(""))
			w.WriteHeader(401)
		}, true},
		"panic": {func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, true},
	} {
		limiter := limiterOf(t, "1/h")
		h := httplimit.New(httplimit.NewRule(limiter, httplimit.ByAddr).CountOnly(isUnauthorized))(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { c.handle(w) }))
		if name == "panic" {
			assert.Panics(t, func() { visit(h, "/") })
		} else {
			visit(h, "/")
		}
		assert.Equal(t, c.counted, leftIn(limiter) == 0, name)
	}
}

func TestUncountedRequestKeepsOtherMiddlewaresHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := httplimit.WithHeaders(allFamilies)
		counting := httplimit.New(ruleOf(t, "5/min").Named("logins").CountOnly(isUnauthorized), all)

		h := visit(httplimit.New(ruleOf(t, "60/min"), all)(counting(hello)), "/").Result().Header
		assert.Equal(t, []string{`"default";r=59;t=1`, `"logins";r=5;t=0`}, h.Values("RateLimit"))
		assert.Equal(t, "5", h.Get("RateLimit-Remaining"))

		w := visit(counting(httplimit.New(ruleOf(t, "0/min"))(hello)), "/")
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, "0", w.Header().Get("RateLimit-Remaining"))
	})
}

func TestStreamingAndHijackingWorkBehindIt(t *testing.T) {
	for name, rule := range map[string]httplimit.Rule{
		"plain":    ruleOf(t, "10/h"),
		"counting": ruleOf(t, "1/h").CountOnly(isUnauthorized),
	} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
				control := http.NewResponseController(w)
				assert.NoError(t, control.SetWriteDeadline(time.Now().Add(time.Minute)))
				assert.NoError(t, control.EnableFullDuplex())
				_, _ = io.WriteString(w, "streamed\n")
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			})
			mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
				conn, _, err := w.(http.Hijacker).Hijack()
				if assert.NoError(t, err) {
					_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nhijacked\n")
					assert.NoError(t, conn.Close())
				}
			})
			mux.HandleFunc("/copy", func(w http.ResponseWriter, _ *http.Request) {
				n, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader("copied\n"))
				assert.NoError(t, err)
				assert.EqualValues(t, 7, n)
			})
			server := httptest.NewServer(httplimit.New(rule)(mux))
			t.Cleanup(server.Close)
			client := server.Client()
			client.Timeout = 30 * time.Second

			// The stream stays open throughout, and must not hold the only token.
			for _, step := range [][2]string{{"/stream", "streamed\n"}, {"/hijack", "hijacked\n"}, {"/copy", "copied\n"}} {
				response, err := client.Get(server.URL + step[0])
				require.NoError(t, err)
				t.Cleanup(func() { _ = response.Body.Close() })
				line, err := bufio.NewReader(response.Body).ReadString('\n')
				require.NoError(t, err)
				assert.Equal(t, step[1], line)
			}
		})
	}
}
