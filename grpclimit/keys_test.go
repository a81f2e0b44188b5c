package grpclimit_test

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/grpclimit"
	"github.com/atomicbucket/atomicbucket/httplimit"
)

func from(addr net.Addr) context.Context {
	return peer.NewContext(context.Background(), &peer.Peer{Addr: addr})
}

func tcp(text string) net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text))
}

func TestByPeerAgreesWithHTTP(t *testing.T) {
	type wrapped struct{ net.Addr }
	for addr, want := range map[string]string{
		"192.0.2.1:1":           "192.0.2.1",
		"192.0.2.1:2":           "192.0.2.1",
		"[::ffff:192.0.2.1]:1":  "192.0.2.1",
		"[2001:db8::1]:1":       "2001:db8::",
		"[2001:db8:0:ff::2]:1":  "2001:db8::",
		"[2001:db8:0:100::2]:1": "2001:db8:0:100::",
		"[fe80::1%eth0]:1":      "fe80::",
	} {
		assert.Equal(t, want, grpclimit.ByPeer(from(tcp(addr)), ""))
		assert.Equal(t, want, grpclimit.ByPeer(from(wrapped{tcp(addr)}), ""))
		assert.Equal(t, want, httplimit.ByAddr(&http.Request{RemoteAddr: addr}))
	}
}

func TestPeersWithoutAnAddressShareAKey(t *testing.T) {
	key := grpclimit.ByPeer(t.Context(), "")
	assert.Equal(t, key, grpclimit.ByPeer(from(nil), ""))
	assert.Equal(t, key, grpclimit.ByPeer(from(&net.UnixAddr{Name: "@"}), ""))
	assert.Equal(t, key, grpclimit.ByPeer(from(&net.UnixAddr{Name: "192.0.2.1:1"}), ""), "the peer chose this name")
}

func TestByPeerPrefix(t *testing.T) {
	assert.Equal(t, "2001:db8:0:ff::", grpclimit.ByPeerPrefix(64)(from(tcp("[2001:db8:0:ff::2]:1")), ""))
	assert.Panics(t, func() { grpclimit.ByPeerPrefix(129) })
}

func TestByMetadata(t *testing.T) {
	f := onLoopback(t, perCall(newLimiter(t, atomicbucket.TokenBucket(1, time.Hour, 1)), grpclimit.ByMetadata(" X-Key-Bin ")))
	as := func(key string) codes.Code {
		return status.Code(f.unary(metadata.AppendToOutgoingContext(t.Context(), "x-key-bin", key)))
	}
	for _, key := range []string{"alice", "bob", "127.0.0.1", "\x00127.0.0.1"} {
		assert.Equal(t, codes.OK, as(key), "%q", key)
		assert.Equal(t, codes.ResourceExhausted, as(key), "%q", key)
	}
	require.NoError(t, f.unary(t.Context()), "naming the address did not spend its budget")
	assert.Equal(t, codes.ResourceExhausted, status.Code(f.unary(t.Context())))
	assert.Equal(t, codes.ResourceExhausted, as(""))

	for _, name := range []string{"", "api key", "x-key:"} {
		assert.Panics(t, func() { grpclimit.ByMetadata(name) }, "%q", name)
	}
}

func TestByMethod(t *testing.T) {
	f := onLoopback(t, perCall(newLimiter(t, atomicbucket.TokenBucket(1, time.Hour, 1)), grpclimit.ByMethod))
	for name, call := range calls {
		require.NoError(t, call(f, t.Context()), name)
		assert.Equal(t, codes.ResourceExhausted, status.Code(call(f, t.Context())), name)
	}
}
