package baton

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/baton.git/clients/go/batonv1"
)

const (
	// A call that takes this much longer than its wait is taken for lost, and made again.
	silence = 30 * time.Second
	// No proxy has an idle timeout shorter than this.
	shortestIdle = 500 * time.Millisecond
	// Under the idle timeout of common proxies, and under the server's default limit.
	longWait = 25 * time.Second
)

// Invoke makes a unary call for a generated client. A request that lacks a request id or an
// idempotency key gets one, and is repeated while the server is unavailable or overloaded.
func (c *Client) Invoke(ctx context.Context, method string, args, reply any, options ...grpc.CallOption) error {
	request, err := repeatable(args)
	if err != nil {
		return err
	}
	var wait *durationpb.Duration
	if waiter, ok := request.(interface{ GetWait() *durationpb.Duration }); ok {
		wait = waiter.GetWait()
	}
	asked, started, retries := max(wait.AsDuration(), 0), time.Now(), c.retries()
	for {
		var reached peer.Peer
		tried := time.Now()
		try, cancel := context.WithCancel(c.withCredentials(ctx))
		timer := time.AfterFunc(min(asked, forever-silence)+silence, cancel)
		err := c.link.current.get(lookInterval).Invoke(try, method, request, reply, append(slices.Clip(options), grpc.Peer(&reached))...)
		timer.Stop()
		cancel()
		if err == nil {
			retries.succeeded()
			return nil
		}
		wasWaiting := reached.Addr != nil && time.Since(started) < asked && time.Since(tried) >= shortestIdle
		if err := retries.after(ctx, err, wasWaiting); err != nil {
			return err
		}
		if asked > 0 {
			left := durationpb.New(max(asked-time.Since(started), 0))
			wait.Seconds, wait.Nanos = left.Seconds, left.Nanos
		}
	}
}

// NewStream opens a stream for a generated client. It is not resumed, as [Handoff.Events] is.
func (c *Client) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.link.current.get(lookInterval).NewStream(c.withCredentials(ctx), stream, method, options...)
}

func (c *Client) withCredentials(ctx context.Context) context.Context {
	if token := c.token(lookInterval); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	return metadata.AppendToOutgoingContext(ctx, c.headers...)
}

// repeatable gives a copy of a request, with its id.
func repeatable(args any) (proto.Message, error) {
	given, ok := args.(proto.Message)
	if !ok {
		return nil, invalid(fmt.Sprintf("a %T is no request", args))
	}
	// gRPC would report text that is not UTF-8 as INTERNAL, which looks like a cut connection.
	request := given.ProtoReflect().New()
	data, err := proto.Marshal(given)
	if err := errors.Join(err, proto.Unmarshal(data, request.Interface())); err != nil {
		return nil, invalid(fmt.Sprintf("the request cannot be sent: %v", err))
	}
	name := protoreflect.Name("request_id")
	if _, isSend := given.(*batonv1.SendHandoffRequest); isSend {
		name = "idempotency_key"
	}
	if field := request.Descriptor().Fields().ByName(name); field != nil && !request.Has(field) {
		request.Set(field, protoreflect.ValueOfString(newRequestID()))
	}
	return request.Interface(), nil
}

// The time comes first, which keeps the server's index compact.
func newRequestID() string { return fmt.Sprintf("%012x-%s", time.Now().UnixMilli(), rand.Text()) }

// waiting makes a call with a long wait, or with the longest that the server allows.
func waiting[T any](call func(wait *durationpb.Duration) (T, error)) (T, error) {
	response, err := call(durationpb.New(longWait))
	if failure, ok := errors.AsType[*Error](err); ok && failure.Metadata["limit"] == "max_wait" {
		if maximum, err := time.ParseDuration(strings.ReplaceAll(failure.Metadata["maximum"], " ", "")); err == nil {
			return call(durationpb.New(maximum))
		}
	}
	return response, err
}
