//go:build linux

package outsiders

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/examples/internal/programs"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen %s;
		location / {
			proxy_pass %s;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
		}
	}
}
`

// startNginx returns the URL of an nginx that proxies to upstream from 127.0.0.1.
func startNginx(t *testing.T, upstream string) string {
	nginx := programs.Find(t, "nginx", "nginx-light")
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, listener.Close()) // it has found a free port

	dir := t.TempDir()
	config := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, listener.Addr(), upstream), 0o600))

	cmd := exec.CommandContext(t.Context(), nginx, "-p", dir, "-c", config, "-e", "stderr")
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "nginx.pid")) // written once it listens
		return err == nil
	}, 30*time.Second, 5*time.Millisecond, "nginx did not start")
	return "http://" + listener.Addr().String()
}

func TestForgedForwardingHeadersGainNothingBehindNginx(t *testing.T) {
	clients, err := httplimit.NewClients(httplimit.ClientsConfig{TrustedProxies: []string{"127.0.0.1"}})
	require.NoError(t, err)
	limiter, err := atomicbucket.New[string](atomicbucket.TokenBucket(2, time.Hour, 2))
	require.NoError(t, err)
	server := httptest.NewServer(httplimit.New(httplimit.NewRule(limiter, clients.ByAddr))(hello))
	defer server.Close()
	proxy := startNginx(t, server.URL)

	status := func(from, url string, forged ...string) int {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
		r, err := http.NewRequest(http.MethodGet, url, nil)
		require.NoError(t, err)
		r.Header["X-Forwarded-For"], r.Header["X-Real-Ip"] = forged, forged
		response, err := client.Do(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response.StatusCode
	}

	const forger, neighbour = "127.0.0.2", "127.0.0.3"
	assert.Equal(t, 200, status(forger, proxy, neighbour))
	assert.Equal(t, 200, status(forger, proxy, neighbour))
	for _, forged := range [][]string{
		nil, {"198.51.100.1"}, {"198.51.100.2, 127.0.0.1"}, {"198.51.100.3", "127.0.0.1"}, {"198.51.100.4,"}, {"unknown"}, {"[2001:db8::1"},
	} {
		assert.Equal(t, 429, status(forger, proxy, forged...), "through nginx with %q", forged)
		assert.Equal(t, 429, status(forger, server.URL, forged...), "past nginx with %q", forged)
	}
	for _, want := range []int{200, 200, 429} {
		assert.Equal(t, want, status(neighbour, proxy), "the neighbour's budget is whole, and its own")
	}
	assert.Equal(t, 2, limiter.Len())
}
