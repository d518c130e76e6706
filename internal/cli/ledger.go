package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
)

const (
	// The last commit is tried for commitPatience, since a rebalance can refuse it.
	commitPatience = 15 * time.Second
	commitRetry    = 200 * time.Millisecond
)

// A ledger keeps a run's progress.
type ledger interface {
	// written says that all that has been polled is written, fetches last. held
	// gives the places that progress must not pass.
	written(client *consumer.Client, fetches kgo.Fetches, held map[partitionKey]kgo.EpochOffset) error

	// settle saves the progress as of the last call of written.
	settle(client *consumer.Client) error
}

type partitionKey struct {
	topic     string
	partition int32
}

type noLedger struct{}

func (noLedger) written(*consumer.Client, kgo.Fetches, map[partitionKey]kgo.EpochOffset) error {
	return nil
}

func (noLedger) settle(*consumer.Client) error { return nil }

// A groupLedger marks records, which the client then commits. A mark is never
// past a loss, since the run stops before the record after one.
type groupLedger struct{}

func groupOptions(group string, session time.Duration, log *console) []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.SessionTimeout(session), kgo.HeartbeatInterval(min(session/6, time.Second)),
		kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(), kgo.AutoCommitInterval(saveEvery),
		kgo.AutoCommitCallback(func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
			if err := commitError(resp, err); err != nil {
				log.notify("failed commits", fmt.Sprintf("warning: a commit failed: %v", err))
			}
		}),
	}
}

func commitError(resp *kmsg.OffsetCommitResponse, err error) error {
	if err != nil {
		if err == context.Canceled { //nolint:errorlint // kgo returns it bare, for a commit that another replaced
			return nil
		}
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (groupLedger) written(client *consumer.Client, fetches kgo.Fetches, _ map[partitionKey]kgo.EpochOffset) error {
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if n := len(p.Records); n > 0 {
			client.MarkCommitRecords(p.Records[n-1])
		}
	})
	return nil
}

func (groupLedger) settle(client *consumer.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), commitPatience)
	defer cancel()
	for {
		err := client.CommitMarkedOffsets(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || !passesInGroup(err) {
			return fmt.Errorf("the last commit failed, so the group will repeat some records: %w", err)
		}
		time.Sleep(commitRetry)
	}
}
