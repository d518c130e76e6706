package topiccopy

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

func TestTargetsThatCouldHoldNoCopy(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 1)
		r.create("target", 1)
		wantError(t, r.copy(source), "has 1 partitions, and the copy needs 2")

		r.deleteTarget()
		r.create("target", 2, "message.timestamp.type=LogAppendTime")
		wantError(t, r.copy(source), "message.timestamp.type=CreateTime")

		topics, err := r.admin.ListTopics(t.Context(), "target")
		must(t, err)
		source.id = remotereader.UUID(topics["target"].ID)
		onto := r.job(source)
		onto.Append = "even-so"
		wantError(t, r.run(onto), "the source topic itself")
	})
}

func TestPartitionsAreNotGuessed(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(3, 1)
		source.atLeast = true
		job := r.job(source)
		wantError(t, r.run(job), "at least 3", "topiccopy.Options.Partitions")
		job.TargetPartitions = 2
		wantError(t, r.run(job), "topiccopy.Options.Partitions is 2, and the copy needs 3")
		if r.kafka.TopicInfo("target") != nil {
			t.Fatal("a refused run created the target")
		}
		r.create("target", 4)
		job.TargetPartitions = 6
		wantError(t, r.run(job), "exists with 4 partitions")
		r.deleteTarget()
		must(t, r.run(job))
		must(t, r.copy(source))
		r.want(source.records)
		if n := len(r.kafka.PartitionInfos("target")); n != 6 || strings.Contains(r.log.String(), "WARN") {
			t.Errorf("the target has %d partitions: %s", n, r.log.String())
		}
	})
}

func TestARefusedRecordStopsTheRunUntilTheSettingChanges(t *testing.T) {
	for key, c := range map[string]struct {
		record          kgo.Record
		age             time.Duration
		refuses, allows string
	}{
		"cleanup.policy":    {kgo.Record{}, 0, "compact", "delete"},
		"retention.ms":      {kgo.Record{}, 23*time.Hour + 30*time.Minute, "86400000", "-1"},
		"retention.bytes":   {kgo.Record{Value: make([]byte, 900)}, 0, "1000", "-1"},
		"max.message.bytes": {kgo.Record{Value: noise(17 << 20)}, 0, "2000000", "30000000"},
	} {
		t.Run(key, func(t *testing.T) {
			if testing.Short() && len(c.record.Value) > 16<<20 {
				t.Skip("it is slow under the race detector")
			}
			inRig(t, func(t *testing.T, r *rig) {
				source := newSource(1, 5)
				c.record.Timestamp = time.Now().Add(-c.age)
				source.add(0, c.record)
				source.ends = func(r *kgo.Record) bool { return r.Offset == 4 }
				r.create("target", 1, key+"="+c.refuses)
				wantError(t, r.copy(source), "offset 5 of source-0", key)
				wantError(t, r.copy(source), "offset 5 of source-0", key)
				r.want(polltest.Records{0: source.records[0][:5]})
				r.set(key, c.allows)
				must(t, r.copy(source))
				if got := r.read()[0]; len(got) != 6 || len(got[5].Value) != len(c.record.Value) {
					t.Errorf("the target has %d records", len(got))
				}
			})
		})
	}
}

// noise returns bytes that cannot be compressed.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestRecordsAreMeasuredAfterCompression(t *testing.T) {
	const limit = 20_000
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 2)
		r.create("target", 2, "max.message.bytes=20000", "retention.ms=-1")
		for _, record := range []kgo.Record{
			{Value: make([]byte, 10*limit)},
			{Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "empty", Value: []byte{}}, {Value: make([]byte, limit)}}},
			{Value: hex.AppendEncode(nil, noise(limit*3/4))}, // too large with lz4, but not with zstd
			{Value: noise(limit - 85)},                       // fits as it is, but only just
		} {
			for _, millis := range []int64{-1, 1_700_000_000_000} {
				record.Timestamp = time.UnixMilli(millis)
				source.add(0, record)
				source.add(0, kgo.Record{Value: []byte("small"), Timestamp: time.Now()})
				source.add(1, record)
			}
		}
		must(t, r.copy(source))
		r.want(source.records)
	})
}

func TestAFullBatchFitsAfterTheBrokerHasCompressedIt(t *testing.T) {
	const limit, header = 1 << 20, 61
	size := target.Topic{Configs: map[string]string{"max.message.bytes": "1048576", "compression.type": "gzip"}}.BatchLimit()
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write(noise(int(size) - header))
	must(t, err)
	must(t, w.Close())
	if got := header + compressed.Len(); got > limit || size < limit*99/100 {
		t.Errorf("a batch of %d bytes becomes one of %d", size, got)
	}
}

func TestBatchesFitASmallLimit(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 200)
		r.create("target", 1, "max.message.bytes=600")
		must(t, r.copy(source))
		r.want(source.records)
	})
}

func TestTheProgressHasThreeReplicasWhateverTheDefault(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.kafka.ControlKey(kmsg.CreateTopics.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			r.kafka.KeepControl()
			if topic := &req.(*kmsg.CreateTopicsRequest).Topics[0]; topic.ReplicationFactor == target.DefaultReplicas {
				topic.ReplicationFactor = 1
			}
			return nil, nil, false
		})
		must(t, r.copy(newSource(1, 1)))
		topics, err := r.admin.ListTopics(t.Context())
		must(t, err)
		if target, progress := topics["target"].Partitions.NumReplicas(), topics[ProgressTopic].Partitions.NumReplicas(); target != 1 || progress != 3 {
			t.Errorf("the target has %d replicas, and the progress %d", target, progress)
		}
	}, kfake.Ports(9092, 9093, 9094, 9095))
}
