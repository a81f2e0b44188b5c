package frameworks

import (
	"errors"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
)

// forGin adapts net/http middleware to gin.
func forGin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Request.Pattern = c.FullPath() // for httplimit.ByRoute
		limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			c.Request = r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		c.Abort() // or gin would go on to the handler after a refusal
	}
}

func TestGin(t *testing.T) {
	gin.SetMode(gin.TestMode)
	checkAPI(t, func(l limits) http.Handler {
		router := gin.New()
		router.Use(forGin(l.perClient), func(c *gin.Context) {
			if c.Next(); len(c.Errors) > 0 {
				c.Status(http.StatusUnauthorized)
			}
		})
		router.GET("/items/:id", forGin(l.perRoute), func(c *gin.Context) {
			c.String(http.StatusOK, "item %s", c.Param("id"))
		})
		router.GET("/login/:outcome", forGin(l.failedLogins), func(c *gin.Context) {
			switch c.Param("outcome") {
			case "right":
				c.String(http.StatusOK, "welcome")
			case "wrong":
				c.Status(http.StatusUnauthorized)
			default:
				_ = c.Error(errors.New("wrong password"))
			}
		})
		router.GET("/stream", forGin(l.failedLogins), func(c *gin.Context) {
			c.String(http.StatusOK, "first\n")
			c.Writer.Flush()
			<-c.Request.Context().Done()
		})
		return router
	})
}
