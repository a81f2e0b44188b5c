package httplimit

import (
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/atomicbucket/atomicbucket"
)

// A Refusal says why a request was refused. It leaves out the key, which may
// be a secret.
type Refusal struct {
	atomicbucket.Decision

	Rule   string // the name of the rule that refused; of several, the one with the longest wait
	DryRun bool   // the request is served all the same
}

// LogValue implements [slog.LogValuer].
func (r Refusal) LogValue() slog.Value {
	retryAfter := slog.DurationValue(r.RetryAfter)
	if r.RetryAfter == atomicbucket.Never {
		retryAfter = slog.StringValue("never")
	}
	return slog.GroupValue(
		slog.String("rule", r.Rule),
		slog.String("limit", r.Limit.String()),
		slog.Attr{Key: "retry_after", Value: retryAfter},
		slog.Bool("dry_run", r.DryRun),
	)
}

const problemJSON = "application/problem+json"

func (m *middleware) refusalOf(claims []claim) Refusal {
	c := tightest(claims)
	return Refusal{Decision: c.Decision, Rule: c.rule.name, DryRun: m.dryRun}
}

// serveRefused answers a request that the rules of claims refused.
func (m *middleware) serveRefused(w http.ResponseWriter, r *http.Request, claims []claim, s *scratch) {
	h := w.Header()
	m.describeRefusal(h, claims, s)
	if m.refuse != nil {
		custom := &statusWriter{ResponseWriter: w, implied: http.StatusTooManyRequests}
		m.refuse(custom, r, m.refusalOf(claims))
		custom.begin()
		return
	}
	s.set(h, fieldContentType, problemJSON)
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = w.Write(problemOf(claims)) // it fails only if the client has gone
}

func problemOf(claims []claim) []byte {
	if len(claims) == 1 {
		return claims[0].rule.problem
	}
	names := make([]string, len(claims))
	for i := range claims {
		names[i] = claims[i].rule.quotedName
	}
	return quotaProblem(names...)
}

// quotaProblem is the RFC 9457 body that the RateLimit draft defines for a refusal.
func quotaProblem(quotedNames ...string) []byte {
	return []byte(`{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",` +
		`"title":"Too Many Requests","status":429,"violated-policies":[` + strings.Join(quotedNames, ",") + "]}\n")
}

// unavailable is the default error handler. The client is not told the cause,
// which may name a server inside.
func unavailable(w http.ResponseWriter, r *http.Request, err error) {
	logUndecided(r, err)
	w.Header().Set(fieldCacheControl, "no-store")
	w.Header().Set(fieldContentType, problemJSON)
	w.WriteHeader(http.StatusServiceUnavailable)
	_, _ = io.WriteString(w, `{"title":"Service Unavailable","status":503}`+"\n")
}

func logUndecided(r *http.Request, err error) {
	if r.Context().Err() == nil { // a client that has left is no fault of the limiter's
		slog.ErrorContext(r.Context(), "rate limit not decided", "error", err)
	}
}
