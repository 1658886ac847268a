package baton

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"example.com/baton.git/clients/go/batonv1"
)

const (
	// Each report is a commit, so the text of this long shares one.
	gathering      = 100 * time.Millisecond
	maxUnsentBytes = 16 << 20
)

// notes records progress and streamed text, for as long as the handoff's history has room.
type notes struct {
	lease   *lease
	written chan struct{}
	isFull  atomic.Bool
	// Keeps the pieces in order.
	turn chan struct{}

	mutex  sync.Mutex
	unsent []byte
}

func newNotes(held *lease) *notes {
	return &notes{lease: held, written: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
}

func (n *notes) report(ctx context.Context, request *batonv1.ReportProgressRequest) error {
	if n.isFull.Load() {
		return nil
	}
	err := n.lease.report(ctx, request)
	if reasonOf(err) == reasonLimitExceeded {
		n.giveUp(err)
		return nil
	}
	return err
}

func (n *notes) giveUp(cause error) {
	if !n.isFull.Swap(true) && n.lease.ctx.Err() == nil {
		n.lease.warn("no more progress is recorded", cause)
	}
}

func (n *notes) write(text string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if len(n.unsent)+len(text) > maxUnsentBytes {
		n.giveUp(errors.New("too much text waits for the server"))
		return
	}
	n.unsent = append(n.unsent, text...)
	select {
	case n.written <- struct{}{}:
	default:
	}
}

func (n *notes) keepSending(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.written:
			n.send(ctx, false)
			_ = sleep(ctx, gathering)
		}
	}
}

// send keeps an end that may be the start of a secret for later, unless the text is whole.
func (n *notes) send(ctx context.Context, isWhole bool) {
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
	case <-ctx.Done():
		return
	}
	n.mutex.Lock()
	text := n.lease.secrets.hidden(string(n.unsent))
	end := len(text)
	if !isWhole {
		end = n.lease.secrets.doubtfulFrom(text)
	}
	n.unsent = []byte(text[end:])
	n.mutex.Unlock()
	for text = n.lease.secrets.redacted(text[:end]); text != ""; {
		piece := clip(text, pieceBytes)
		if err := n.report(ctx, &batonv1.ReportProgressRequest{Text: piece}); err != nil {
			// After a piece that is lost, the others would only mislead.
			n.giveUp(err)
			return
		}
		text = text[len(piece):]
	}
}
