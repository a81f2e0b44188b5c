package httplimit

import (
	"net/http"
	"slices"
)

// serveCounted serves a granted request, and gives back the charges that its
// status does not count towards. That happens before the status is sent, so a
// client's next request finds the budget there, and a long stream holds none.
func (m *middleware) serveCounted(w http.ResponseWriter, r *http.Request, next http.Handler, claims []claim) {
	h := w.Header()
	describe := func() {
		s := newScratch()
		m.describe(h, claims, s)
		s.release()
	}
	outer := readFields(h)
	describe()
	ours := readFields(h)

	settle := func(status int) {
		// Headers that something further in has rewritten are left as they are.
		if uncount(claims, status) && readFields(h).equal(ours) {
			outer.restore(h)
			describe()
		}
	}
	watched := &statusWriter{ResponseWriter: w, implied: http.StatusOK, onStatus: settle}
	next.ServeHTTP(watched, r)
	if status, known := unseenStatus(w); known {
		watched.report(status)
	}
}

// uncount gives back the charges that status does not count towards, and
// reports whether there were any.
func uncount(claims []claim, status int) (changed bool) {
	for i := range claims {
		c := &claims[i]
		if c.rule.counts == nil || c.cancel == nil || c.rule.counts(status) {
			continue
		}
		c.cancel()
		burst := c.Limit.Burst()
		if c.Remaining += min(c.cost, burst-c.Remaining); c.Remaining == burst {
			c.ResetAfter = 0
		}
		changed = true
	}
	return changed
}

// unseenStatus returns the status of a response whose handler has returned
// without writing to the writer that it was given in place of w.
//
// Under net/http that is 200. But gin's handlers write straight to w, and echo's
// return an error that becomes a response later. Taking those for 200 would
// leave every failed login uncounted.
func unseenStatus(w http.ResponseWriter) (status int, known bool) {
	switch w := w.(type) {
	case interface {
		Status() int
		Written() bool
	}:
		return w.Status(), w.Written() || w.Status() > http.StatusOK
	case interface{ Unwrap() http.ResponseWriter }:
		return 0, false
	}
	return http.StatusOK, true
}

// fields holds a response's values for each of limitFields.
type fields [len(limitFields)][]string

func readFields(h http.Header) (f fields) {
	for i, name := range limitFields {
		f[i] = h[name]
	}
	return f
}

func (f fields) equal(other fields) bool {
	return slices.EqualFunc(f[:], other[:], slices.Equal)
}

func (f fields) restore(h http.Header) {
	for i, name := range limitFields {
		if f[i] == nil {
			delete(h, name)
		} else {
			h[name] = f[i]
		}
	}
}
