package frameworks

import (
	"net/http"
	"testing"

	"github.com/labstack/echo/v5"
)

// echo has an adapter of its own.
func TestEcho(t *testing.T) {
	checkAPI(t, func(l limits) http.Handler {
		router := echo.New()
		router.Use(echo.WrapMiddleware(l.perClient))
		router.GET("/items/:id", func(c *echo.Context) error {
			return c.String(http.StatusOK, "item "+c.Param("id"))
		}, echo.WrapMiddleware(l.perRoute))
		router.GET("/login/:outcome", func(c *echo.Context) error {
			switch c.Param("outcome") {
			case "right":
				return c.NoContent(http.StatusOK)
			case "wrong":
				return c.NoContent(http.StatusUnauthorized)
			default:
				return echo.ErrUnauthorized
			}
		}, echo.WrapMiddleware(l.failedLogins))
		router.GET("/stream", func(c *echo.Context) error {
			if err := c.String(http.StatusOK, "first\n"); err != nil {
				return err
			}
			err := http.NewResponseController(c.Response()).Flush()
			<-c.Request().Context().Done()
			return err
		}, echo.WrapMiddleware(l.failedLogins))
		return router
	})
}
