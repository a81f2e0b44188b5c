package grpclimit

import (
	"context"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/atomicbucket/atomicbucket"
)

// The trailer of gRFC A6 is an int32 of milliseconds, and a negative one forbids a retry.
const (
	pushbackTrailer = "grpc-retry-pushback-ms"
	maxPushback     = math.MaxInt32 * time.Millisecond
	doNotRetry      = "-1"
)

// refuse sets the pushback trailer of ctx's call and returns the error to end
// it with. It sets no header: clients retry only a response that has none.
func refuse(ctx context.Context, wait time.Duration, mayRetry bool) error {
	pushback := doNotRetry
	if mayRetry && wait <= maxPushback {
		pushback = strconv.FormatInt((wait + time.Millisecond - 1).Milliseconds(), 10)
	}
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackTrailer, pushback)) // it fails only if the call is over
	return exhausted(wait)
}

func exhausted(wait time.Duration) error {
	refusal := status.New(codes.ResourceExhausted, "rate limit exceeded")
	if wait != atomicbucket.Never {
		// WithDetails fails only for the code OK, or a detail that does not marshal.
		refusal, _ = refusal.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	}
	return refusal.Err()
}

// statusError shows its cause to this process, and only its status to the peer.
type statusError struct {
	status *status.Status
	cause  error
}

func (e statusError) Error() string              { return "grpclimit: " + e.cause.Error() }
func (e statusError) Unwrap() error              { return e.cause }
func (e statusError) GRPCStatus() *status.Status { return e.status }

// undecided is the error of a call whose limiter failed. The peer is not told
// the cause, which may name a server inside.
func undecided(ctx context.Context, cause error) error {
	if err := ctx.Err(); err != nil {
		return statusError{status.FromContextError(err), cause}
	}
	return statusError{status.New(codes.Unavailable, "rate limit not decided"), cause}
}
