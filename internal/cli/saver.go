package cli

import (
	"context"

	"github.com/ktier/ktier/consumer"
)

// A ledger keeps a run's progress: what its output has written, and no more. held
// gives further places that progress must not pass.
type ledger interface {
	// update is called after each poll, and after each spell of writing.
	update(client *consumer.Client, held positions) error

	// wantsPollBack reports whether the records that are not yet written must go
	// back to the client, since a rebalance is waiting for them.
	wantsPollBack() bool

	// finish saves the progress as the run ends, and tries until ctx ends.
	finish(ctx context.Context, client *consumer.Client, held positions) error
}

type partitionKey struct {
	topic     string
	partition int32
}

type noLedger struct{}

func (noLedger) update(*consumer.Client, positions) error                  { return nil }
func (noLedger) wantsPollBack() bool                                       { return false }
func (noLedger) finish(context.Context, *consumer.Client, positions) error { return nil }
