package baton

import (
	"context"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"

	"example.com/baton.git/clients/go/batonv1"
)

// resume opens a stream again whenever it breaks, until it ends or take returns false.
// It is for take to move the request on past each message.
func resume[Request, Response any](
	ctx context.Context,
	client *Client,
	open func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request *Request,
	take func(*Response) bool,
) error {
	retries := client.retries()
	follow := func() (quiet time.Duration, err error) {
		try, cancel := context.WithCancel(ctx)
		defer cancel()
		// Silence for longer than keepalives take means a dead connection.
		timer := time.AfterFunc(2*silence, cancel)
		defer timer.Stop()
		stream, err := open(try, request)
		if err != nil {
			return 0, err
		}
		for {
			since := time.Now()
			response, err := stream.Recv()
			if err == io.EOF {
				return 0, nil
			} else if err != nil {
				return time.Since(since), err
			}
			timer.Stop()
			retries.succeeded()
			if !take(response) {
				return 0, nil
			}
			timer.Reset(2 * silence)
		}
	}
	for {
		quiet, err := follow()
		if err == nil {
			return nil
		}
		if err := retries.after(ctx, err, quiet >= shortestIdle && client.link.hasAnswered.Load()); err != nil {
			return err
		}
	}
}

func (c *Client) events(ctx context.Context, handoffID string, after uint32) iter.Seq2[*batonv1.HandoffEvent, error] {
	return func(yield func(*batonv1.HandoffEvent, error) bool) {
		request := &batonv1.StreamProgressRequest{HandoffId: handoffID, AfterSequence: after}
		err := resume(ctx, c, c.handoffs().StreamProgress, request, func(response *batonv1.StreamProgressResponse) bool {
			if response.Event == nil {
				return true
			}
			request.AfterSequence = response.Event.Sequence
			return yield(response.Event, nil)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}
