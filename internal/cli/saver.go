package cli

import (
	"context"

	"github.com/ktier/ktier/consumer"
)

// A progressSaver saves a run's progress, as a checkpoint file or as a group's commits.
// It counts only the records that the output has written. held gives the positions of
// losses that failed the run, which the saved progress must not pass.
type progressSaver interface {
	// update is called after each poll, and after each spell of writing.
	update(client *consumer.Client, held positions) error

	// rebalanceWaiting reports whether a rebalance has been blocked since the last call.
	// If so, the loop seeks back to the records that are not yet written, and allows it.
	rebalanceWaiting() bool

	// finish saves the progress as the run ends, and tries until ctx ends.
	finish(ctx context.Context, client *consumer.Client, held positions) error
}

type partitionKey struct {
	topic     string
	partition int32
}

type noSaver struct{}

func (noSaver) update(*consumer.Client, positions) error                  { return nil }
func (noSaver) rebalanceWaiting() bool                                    { return false }
func (noSaver) finish(context.Context, *consumer.Client, positions) error { return nil }
