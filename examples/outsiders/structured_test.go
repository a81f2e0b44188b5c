package outsiders

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

// items is a structured list: each item's parameters, by its name.
type items map[string]map[string]int64

func parseItems(t *testing.T, lines []string) items {
	list, err := httpsfv.UnmarshalList(lines)
	require.NoError(t, err, "%q", lines)
	parsed := items{}
	for _, member := range list {
		item := member.(httpsfv.Item)
		params := map[string]int64{}
		for _, key := range item.Params.Names() {
			value, _ := item.Params.Get(key)
			params[key] = value.(int64)
		}
		parsed[item.Value.(string)] = params
	}
	return parsed
}

func TestStructuredFieldsParse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := func(name string, limit atomicbucket.Limit) httplimit.Rule {
			limiter, err := atomicbucket.New[string](limit)
			require.NoError(t, err)
			return httplimit.NewRule(limiter, httplimit.ByAddr).Named(name)
		}
		var odd string // every character that a name may hold
		for c := ' '; c <= '~'; c++ {
			odd += string(c)
		}
		draft10 := httplimit.WithHeaders(httplimit.RateLimitDraft10)
		outer := httplimit.New(rule("largest", atomicbucket.TokenBucket(10, time.Nanosecond, 1e12)), draft10)
		inner := httplimit.New(
			rule(odd, atomicbucket.SlidingLog(1, time.Minute)),
			rule("brief", atomicbucket.FixedWindow(5, 100*time.Millisecond)),
			draft10,
		)
		get := func() http.Header {
			w := httptest.NewRecorder()
			outer(inner(hello)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			return w.Header()
		}

		granted := get()
		assert.Equal(t, items{"largest": {"q": 1e10, "w": 1}, odd: {"q": 1, "w": 60}, "brief": {"q": 50, "w": 1}},
			parseItems(t, granted.Values("RateLimit-Policy")))
		state := parseItems(t, granted.Values("RateLimit"))
		assert.Equal(t, map[string]int64{"r": 4, "t": 1}, state["brief"])
		assert.InDelta(t, 1e12, state["largest"]["r"], 10)

		time.Sleep(20 * time.Second)
		refused := get()
		assert.Equal(t, "40", refused.Get("Retry-After"))
		assert.Equal(t, map[string]int64{"r": 0, "t": 40}, parseItems(t, refused.Values("RateLimit"))[odd])
	})
}
