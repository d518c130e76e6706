package realkafka_test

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

func TestNewCluster(t *testing.T) {
	t.Run(realkafka.V39, func(t *testing.T) {
		b := realkafka.Start(t, realkafka.Options{Version: realkafka.V39, ACLs: true})
		checkTiering(t, b)
		checkACLs(t, b, "live", 0)
	})
	t.Run(realkafka.V44, func(t *testing.T) {
		b := realkafka.Start(t, realkafka.Options{})
		checkTiering(t, b)
		checkEmptyMetadataTopic(t, b)
	})
}

func TestCorpusWithTLS(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	b := realkafka.Start(t, realkafka.Options{Corpus: c, TLS: true})
	p := c.Topic(t, "trimmed").Partitions[0]
	checkACLs(t, b, "trimmed", p.LocalStart)

	checkEmptyMetadataTopic(t, b)
	starts, err := b.Admin().ListStartOffsets(t.Context(), "trimmed")
	if got := starts["trimmed"][0].Offset; err != nil || got != p.LogStart {
		t.Errorf("log start = %d, %v; want %d", got, err, p.LogStart)
	}
	if err := fetch(t, b.Opts(), "trimmed", p.LogStart); !errors.Is(err, kerr.UnknownServerError) {
		t.Errorf("fetch from the empty tier: %v, want UNKNOWN_SERVER_ERROR", err)
	}
	checkTiering(t, b)
}

func checkTiering(t *testing.T, b *realkafka.Broker) {
	t.Helper()
	b.CreateTieredTopic(t, "live", 1, 16<<10)
	producer, err := kgo.NewClient(append(b.Opts(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	for range 4 { // one segment each
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "live", Value: bytes.Repeat([]byte("x"), 10<<10)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	b.WaitTiered(t, "live", 0, 3)
	if logs, err := filepath.Glob(filepath.Join(b.TierDir, "*", "live-0-*", "*.log")); len(logs) < 3 {
		t.Errorf("the tier holds %v, %v; want 3 segments", logs, err)
	}
	if err := fetch(t, b.Opts(), "live", 0); err != nil {
		t.Errorf("fetch through the tier: %v", err)
	}
}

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
