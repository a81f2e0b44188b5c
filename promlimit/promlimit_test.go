package promlimit_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/promlimit"
)

func newLimiter(t *testing.T, opts ...atomicbucket.Option) *atomicbucket.Limiter[string] {
	t.Helper()
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(1, time.Hour, 2), opts...)
	require.NoError(t, err)
	return limiter
}

func scrape(t *testing.T, collectors ...prometheus.Collector) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", body)
	return string(body)
}

type fixedStats atomicbucket.Stats

func (s fixedStats) Stats() atomicbucket.Stats { return atomicbucket.Stats(s) }

func TestEachStatisticHasItsMetric(t *testing.T) {
	collector := promlimit.NewCollector("api", fixedStats{
		Keys: 1, Bytes: 2, Evictions: 3, Overflowed: 4, Granted: 5, Refused: 6, CountsDecisions: true,
	})
	page := scrape(t, collector)
	for _, lines := range []string{
		"gauge\n" + `atomicbucket_keys{limiter="api"} 1`,
		"gauge\n" + `atomicbucket_memory_bytes{limiter="api"} 2`,
		"counter\n" + `atomicbucket_evictions_total{limiter="api"} 3`,
		"counter\n" + `atomicbucket_overflowed_checks_total{limiter="api"} 4`,
		"counter\n" + `atomicbucket_decisions_total{limiter="api",result="granted"} 5`,
		`atomicbucket_decisions_total{limiter="api",result="refused"} 6`,
	} {
		assert.Contains(t, page, lines+"\n")
	}
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestDecisionsAppearOnlyWhereTheyAreCounted(t *testing.T) {
	counted, plain := newLimiter(t, atomicbucket.WithDecisionCounts()), newLimiter(t)
	for range 5 {
		counted.Allow("alice")
		plain.Allow("alice")
	}
	page := scrape(t, promlimit.NewCollector("counted", counted), promlimit.NewCollector("plain", plain))
	assert.Contains(t, page, `atomicbucket_decisions_total{limiter="counted",result="granted"} 2`+"\n")
	assert.Contains(t, page, `atomicbucket_decisions_total{limiter="counted",result="refused"} 3`+"\n")
	assert.Contains(t, page, `atomicbucket_keys{limiter="plain"} 1`+"\n")
	assert.NotContains(t, page, `atomicbucket_decisions_total{limiter="plain"`)
}

func TestKeysAddNoSeries(t *testing.T) {
	limiter := newLimiter(t, atomicbucket.WithDecisionCounts())
	collector := promlimit.NewCollector("api", limiter)
	for i := range 1000 {
		limiter.Allow("secret-" + strconv.Itoa(i))
	}
	assert.Equal(t, 6, testutil.CollectAndCount(collector))
	page := scrape(t, collector)
	assert.Contains(t, page, `atomicbucket_keys{limiter="api"} 1000`+"\n")
	assert.NotContains(t, page, "secret")
}

func TestNameStaysText(t *testing.T) {
	page := scrape(t, promlimit.NewCollector("a\"} 9\nb", newLimiter(t)))
	assert.Contains(t, page, `atomicbucket_keys{limiter="a\"} 9\nb"} 0`)
}

func TestRegisterRefusesBadNames(t *testing.T) {
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(promlimit.NewCollector("api", newLimiter(t))))
	require.ErrorContains(t, registry.Register(promlimit.NewCollector("api", newLimiter(t))), "duplicate")
	require.ErrorContains(t, registry.Register(promlimit.NewCollector("\xff", newLimiter(t))), "UTF-8")
}
