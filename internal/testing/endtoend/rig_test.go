package endtoend

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/realkafka"
)

// The checks in this file are of package realkafka itself. They run on the brokers of the
// other tests, so that they need none of their own.

// checkEmptyTier expects a broker on a recording to keep its log start, and to have no
// tiered records to serve.
func checkEmptyTier(t *testing.T, b *realkafka.Broker, c *corpus.Cluster) {
	t.Helper()
	p := c.Topic(t, "trimmed").Partitions[0]
	starts, err := b.Admin().ListStartOffsets(t.Context(), "trimmed")
	if got := starts["trimmed"][0].Offset; err != nil || got != p.LogStart {
		t.Errorf("log start = %d, %v; want %d", got, err, p.LogStart)
	}
	if err := fetch(t, b.Opts(), "trimmed", p.LogStart); !errors.Is(err, kerr.UnknownServerError) {
		t.Errorf("fetch from the empty tier: %v, want UNKNOWN_SERVER_ERROR", err)
	}
}

func checkTiering(t *testing.T, b *realkafka.Broker) {
	t.Helper()
	b.CreateTieredTopic(t, "small", 1, 16<<10)
	producer, err := kgo.NewClient(append(b.Opts(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	for range 4 { // one segment each
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "small", Value: bytes.Repeat([]byte("x"), 10<<10)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	b.WaitTiered(t, "small", 0, 3)
	if logs, err := filepath.Glob(filepath.Join(b.TierDir, "*", "small-0-*", "*.log")); len(logs) < 3 {
		t.Errorf("the tier holds %v, %v; want 3 segments", logs, err)
	}
	if err := fetch(t, b.Opts(), "small", 0); err != nil {
		t.Errorf("fetch through the tier: %v", err)
	}
}

// checkACLs needs a user who may not yet read any topic, and leaves this one denied.
func checkACLs(t *testing.T, b *realkafka.Broker, topic string, offset int64) {
	t.Helper()
	expect := func(when string, want error) {
		t.Helper()
		if err := fetch(t, b.UserOpts(), topic, offset); !errors.Is(err, want) {
			t.Errorf("fetch %s: %v, want %v", when, err, want)
		}
	}
	b.Allow(t, kadm.OpDescribe, realkafka.Topic(topic))
	expect("with Describe alone", kerr.TopicAuthorizationFailed)
	b.Allow(t, kadm.OpRead, realkafka.Topic("*"))
	expect("after Allow", nil)
	b.Revoke(t, kadm.OpRead, realkafka.Topic("*"))
	expect("after Revoke", kerr.TopicAuthorizationFailed)
	b.Allow(t, kadm.OpRead, realkafka.Topic("*"))
	b.Deny(t, kadm.OpRead, realkafka.Topic(topic))
	expect("after Deny", kerr.TopicAuthorizationFailed)

	user, err := kadm.NewOptClient(b.UserOpts()...)
	if err != nil {
		t.Fatal(err)
	}
	defer user.Close()
	if _, err := user.FetchOffsets(t.Context(), "group"); !errors.Is(err, kerr.GroupAuthorizationFailed) {
		t.Errorf("group offsets before Allow: %v", err)
	}
	b.Allow(t, kadm.OpRead, realkafka.Group("group"))
	if _, err := user.FetchOffsets(t.Context(), "group"); err != nil {
		t.Errorf("group offsets after Allow: %v", err)
	}
}

// checkEmptyMetadataTopic empties the metadata topic.
func checkEmptyMetadataTopic(t *testing.T, b *realkafka.Broker) {
	t.Helper()
	ends, endErr := b.Admin().ListEndOffsets(t.Context(), realkafka.MetadataTopic)
	b.EmptyMetadataTopic(t)
	starts, err := b.Admin().ListStartOffsets(t.Context(), realkafka.MetadataTopic)
	if err := errors.Join(endErr, err); err != nil {
		t.Fatal(err)
	}
	var deleted int64
	starts.Each(func(start kadm.ListedOffset) {
		deleted += start.Offset
		if end := ends[start.Topic][start.Partition].Offset; start.Offset < end {
			t.Errorf("metadata partition %d still holds [%d, %d)", start.Partition, start.Offset, end)
		}
	})
	if deleted == 0 {
		t.Error("no metadata record was deleted")
	}
}

// fetch returns nil once the broker serves a record of partition 0, or its first error.
func fetch(t *testing.T, opts []kgo.Opt, topic string, offset int64) error {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{
		topic: {0: kgo.NewOffset().At(offset)},
	}))...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for {
		if fetches := client.PollFetches(ctx); fetches.Err() != nil || fetches.NumRecords() > 0 {
			return fetches.Err()
		}
	}
}
