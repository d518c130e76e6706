package realkafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MetadataTopic is where Kafka records its tiered segments.
const MetadataTopic = "__remote_log_metadata"

// CreateTieredTopic creates a topic whose segments leave the broker's disk as
// soon as they are tiered. The active segment is never tiered, and Kafka refuses
// batches larger than segmentBytes: see kgo.ProducerBatchMaxBytes.
func (b *Broker) CreateTieredTopic(tb testing.TB, name string, partitions, segmentBytes int) {
	tb.Helper()
	sizeKey := "internal.segment.bytes" // Kafka 4 holds segment.bytes to 1 MiB or more
	if strings.HasPrefix(b.Version, "3.") {
		sizeKey = "segment.bytes"
	}
	configs := map[string]*string{
		"remote.storage.enable": new("true"),
		"local.retention.bytes": new("1"),
		sizeKey:                 new(strconv.Itoa(segmentBytes)),
	}
	b.create(tb, name, partitions, configs)
}

// SetLocalRetention sets a tiered topic's local.retention.bytes. With -2, its
// segments stay on disk after they are tiered.
func (b *Broker) SetLocalRetention(tb testing.TB, topic string, bytes int) {
	tb.Helper()
	change := []kadm.AlterConfig{{Name: "local.retention.bytes", Value: new(strconv.Itoa(bytes))}}
	b.wait(tb, "set the local retention of "+topic, func(ctx context.Context) error {
		altered, err := b.Admin().AlterTopicConfigs(ctx, change, topic)
		if err != nil {
			return err
		}
		result, err := altered.On(topic, nil)
		return errors.Join(err, result.Err)
	})
}

// CreateTopic creates a topic that is not tiered, and waits for its leaders.
func (b *Broker) CreateTopic(tb testing.TB, name string, partitions int) {
	tb.Helper()
	b.create(tb, name, partitions, nil)
}

func (b *Broker) create(tb testing.TB, name string, partitions int, configs map[string]*string) {
	tb.Helper()
	if _, err := b.Admin().CreateTopic(tb.Context(), int32(partitions), b.replicas, configs, name); err != nil {
		tb.Fatalf("creating topic %s: %v", name, err)
	}
	b.wait(tb, "lead "+name, func(ctx context.Context) error { return b.led(ctx, name, partitions) })
}

// FillTiered creates a tiered topic of small segments, whose record i has i in
// 60 digits and is in partition i % partitions. It waits until half is in the
// tier alone.
func (b *Broker) FillTiered(tb testing.TB, topic string, partitions, records int) {
	tb.Helper()
	b.CreateTieredTopic(tb, topic, partitions, 16<<10)
	producer, err := kgo.NewClient(append(b.Opts(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(4<<10))...)
	if err != nil {
		tb.Fatal(err)
	}
	defer producer.Close()
	input := make([]*kgo.Record, records)
	for i := range input {
		input[i] = &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: fmt.Appendf(nil, "%060d", i)}
	}
	if err := producer.ProduceSync(tb.Context(), input...).FirstErr(); err != nil {
		tb.Fatal(err)
	}
	for partition := range int32(partitions) {
		b.WaitTiered(tb, topic, partition, int64(records/partitions/2))
	}
}

// WaitTiered waits until the offsets below minLocalStart are in the tier only,
// and returns the local log start that it saw.
func (b *Broker) WaitTiered(tb testing.TB, topic string, partition int32, minLocalStart int64) int64 {
	tb.Helper()
	var localStart int64
	b.wait(tb, fmt.Sprintf("tier %s/%d up to offset %d", topic, partition, minLocalStart), func(ctx context.Context) error {
		starts, err := b.Admin().ListLocalLogStartOffsets(ctx, topic)
		if err := errors.Join(err, starts.Error()); err != nil {
			return err
		}
		o, ok := starts.Lookup(topic, partition)
		if !ok {
			return errors.New("no such partition")
		}
		if localStart = o.Offset; localStart < minLocalStart {
			return fmt.Errorf("the local log starts at %d", localStart)
		}
		return nil
	})
	return localStart
}

// OffsetsAfter returns each partition's first offset stamped at or after a time.
// The broker searches its tier for these, and may fail with an error that a
// client is meant to retry.
func (b *Broker) OffsetsAfter(tb testing.TB, topic string, millis int64) map[int32]kadm.ListedOffset {
	tb.Helper()
	var found kadm.ListedOffsets
	b.wait(tb, "search "+topic+" by time", func(ctx context.Context) (err error) {
		found, err = b.Admin().ListOffsetsAfterMilli(ctx, millis, topic)
		return errors.Join(err, found.Error())
	})
	return found[topic]
}

// EmptyMetadataTopic deletes every record now in MetadataTopic. The broker
// still serves the segments that it has already learned of.
func (b *Broker) EmptyMetadataTopic(tb testing.TB) {
	tb.Helper()
	ends, err := b.Admin().ListEndOffsets(tb.Context(), MetadataTopic)
	if err := errors.Join(err, ends.Error()); err != nil {
		tb.Fatalf("listing the ends of %s: %v", MetadataTopic, err)
	}
	deleted, err := b.Admin().DeleteRecords(tb.Context(), ends.Offsets())
	if err := errors.Join(err, deleted.Error()); err != nil {
		tb.Fatalf("emptying %s: %v", MetadataTopic, err)
	}
}
