package grpclimit

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/atomicbucket/atomicbucket"
)

// UnaryServerInterceptor charges each unary call to limiter, under the key that
// key returns for it. An empty or zero key is limited like any other.
//
// Chain it before any interceptor that sets response headers, as clients do not
// retry a refusal that has them.
func UnaryServerInterceptor[K comparable](limiter atomicbucket.Taker[K], key func(ctx context.Context, method string) K) grpc.UnaryServerInterceptor {
	gate := newGate(limiter)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := gate.admit(ctx, key(ctx, info.FullMethod), true); err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streaming calls. It
// charges a stream once, however many messages it carries.
func StreamServerInterceptor[K comparable](limiter atomicbucket.Taker[K], key func(ctx context.Context, method string) K) grpc.StreamServerInterceptor {
	gate := newGate(limiter)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := stream.Context()
		if err := gate.admit(ctx, key(ctx, info.FullMethod), true); err != nil {
			return err
		}
		return handler(srv, stream)
	}
}

// MessageServerInterceptor charges each message that a stream receives, and not
// the stream itself. A refused message ends the stream: the handler's Recv
// returns the refusal from then on, and the client gets it whatever the handler
// returns. To slow a stream down instead, use a leaky bucket.
//
// Only a refusal of the first message invites an automatic retry, which would
// send the earlier ones again.
func MessageServerInterceptor[K comparable](limiter atomicbucket.Taker[K], key func(ctx context.Context, method string) K) grpc.StreamServerInterceptor {
	gate := newGate(limiter)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		limited := &limitedStream[K]{ServerStream: stream, gate: gate, key: key(stream.Context(), info.FullMethod)}
		err := handler(srv, limited)
		if failure := limited.failure.Load(); failure != nil {
			return *failure // or the client could take a dropped message for delivered
		}
		return err
	}
}

type limitedStream[K comparable] struct {
	grpc.ServerStream
	gate *gate[K]
	key  K

	delivered bool                  // used by RecvMsg alone, which gRPC forbids to call concurrently
	failure   atomic.Pointer[error] // atomic, as a handler may return while its goroutine receives
}

func (s *limitedStream[K]) RecvMsg(m any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	// Receiving comes first, so that neither an idle stream nor its end is charged.
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	if err := s.gate.admit(s.Context(), s.key, !s.delivered); err != nil {
		s.failure.Store(new(err))
		return err
	}
	s.delivered = true
	return nil
}
