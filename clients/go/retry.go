package baton

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
	// An address that has never answered as Baton may be wrong.
	patienceWithStrangers = 2 * time.Second
)

// retries decides when one call is repeated, and how long to pause first.
type retries struct {
	client       *Client
	token        string
	connection   *grpc.ClientConn
	failingSince time.Time
	pause        time.Duration
}

func (c *Client) retries() *retries {
	return &retries{client: c, token: c.token(lookInterval), connection: c.link.current.get(lookInterval), pause: firstPause}
}

func (r *retries) succeeded() {
	r.client.link.hasAnswered.Store(true)
	r.failingSince, r.pause = time.Time{}, firstPause
}

// after pauses if the call is worth repeating, and otherwise gives its error.
// A call that was open for long, and then cut by something other than Baton, met an idle timeout.
func (r *retries) after(ctx context.Context, err error, wasOpenForLong bool) error {
	link := r.client.link
	if ctx.Err() != nil {
		return interruption(ctx)
	}
	if link.isClosed.Load() {
		return fmt.Errorf("the client is closed: %w", net.ErrClosed)
	}
	failure := link.errorFrom(err)
	if failure.isFromServer {
		link.hasAnswered.Store(true)
	}
	if failure.Code == codes.Unauthenticated {
		// The credentials may have been renewed since the call began.
		if token, connection := r.client.token(0), link.current.get(0); token != r.token || connection != r.connection {
			r.token, r.connection = token, connection
			return nil
		}
	}
	if !errors.Is(failure, ErrUnavailable) {
		return failure
	}
	if wasOpenForLong && !failure.isFromServer {
		r.failingSince, r.pause = time.Time{}, firstPause
		return nil
	}
	patience := r.client.patience
	if !link.hasAnswered.Load() {
		patience = min(patience, patienceWithStrangers)
	}
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	pause := failure.RetryAfter + r.pause/2 + rand.N(r.pause/2)
	r.pause = min(2*r.pause, longestPause)
	if time.Since(r.failingSince)+pause >= patience {
		return failure
	}
	return sleep(ctx, pause)
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return interruption(ctx)
	}
}
