package baton

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"example.com/baton.git/clients/go/batonv1"
)

// keys names a run's sends, questions and tool calls alike in each run, so that a later run finds them.
type keys struct {
	// The checkpoint that the run has read, after which it may skip work and so count from another start.
	resumedAt atomic.Uint32

	mutex  sync.Mutex
	counts map[[sha256.Size]byte]int
}

// next gives a digest of the act, and the number of equal acts before it.
func (k *keys) next(ctx context.Context, act string) string {
	var name string
	if scopes := scopesOf(ctx); len(scopes) > 0 {
		name = scopes[len(scopes)-1].name
	}
	digest := sha256.Sum256([]byte(name + "\x00" + act))
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.counts == nil {
		k.counts = map[[sha256.Size]byte]int{}
	}
	k.counts[digest]++
	return fmt.Sprintf("%x-%d", digest[:16], k.counts[digest]-1)
}

// forSend makes a key from what the server compares when a child is sent again.
func (k *keys) forSend(ctx context.Context, envelope *batonv1.Envelope) string {
	compared := proto.CloneOf(envelope)
	compared.PayloadJson = canonical(compared.PayloadJson)
	compared.Task.Due, compared.ReturnContract.OutputSchemaJson, compared.Metadata.Labels = nil, "", nil
	// An envelope that cannot be written fails when it is sent.
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(compared)
	return k.next(ctx, "send "+string(data))
}

// scope is a Once whose function is running. Each counts for itself, because a later run skips it.
type scope struct {
	name                              string
	hasToolCall, wasHeldBack, isSaved atomic.Bool
}

type scopesKey struct{}

// scopesOf has the innermost last.
func scopesOf(ctx context.Context) []*scope {
	scopes, _ := ctx.Value(scopesKey{}).([]*scope)
	return scopes
}
