package frameworks

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/go-chi/chi/v5"
)

// chi takes the middleware as it is.
func TestChi(t *testing.T) {
	checkAPI(t, func(l limits) http.Handler {
		router := chi.NewRouter()
		router.Use(l.perClient)
		router.With(l.perRoute).Get("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "item ", chi.URLParam(r, "id"))
		})
		router.With(l.failedLogins).Get("/login/{outcome}", func(w http.ResponseWriter, r *http.Request) {
			if chi.URLParam(r, "outcome") != "right" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		router.With(l.failedLogins).Get("/stream", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, "first")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		return router
	})
}
