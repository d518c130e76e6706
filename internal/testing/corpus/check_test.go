package corpus_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/corpus"
)

// localRecords decodes a partition's untiered segments with franz-go.
func localRecords(t *testing.T, c *corpus.Cluster, topic string, p corpus.Partition) []*kgo.Record {
	t.Helper()
	resp := kmsg.NewFetchResponseTopicPartition()
	for _, name := range slices.Sorted(maps.Keys(c.BrokerFiles)) {
		if strings.HasPrefix(name, fmt.Sprintf("node1/%s-%d/", topic, p.ID)) && strings.HasSuffix(name, ".log") {
			resp.RecordBatches = append(resp.RecordBatches, c.BrokerFiles[name]...)
		}
	}
	resp.Partition = p.ID
	opts := kgo.ProcessFetchPartitionOpts{Topic: topic, Partition: p.ID, Offset: p.LocalStart}
	fetched, _ := kgo.ProcessFetchPartition(opts, &resp, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		t.Fatal(fetched.Err)
	}
	return fetched.Records
}

func TestDigestsMatchLocalSegments(t *testing.T) {
	for _, name := range corpus.Names {
		c := corpus.Load(t, name)
		if len(c.Topics) == 0 || len(c.Objects) == 0 || len(c.MetadataRecords) == 0 || c.MetadataRecords[0].Decoded == "" {
			t.Fatalf("corpus %s is incomplete", name)
		}
		for _, topic := range c.Topics {
			for _, p := range topic.Partitions {
				if err := c.Check(topic.Name, p.ID, false, p.LocalStart, p.End, localRecords(t, c, topic.Name, p)); err != nil {
					t.Error(err)
				}
			}
		}
	}
}

func TestCheckNamesTheFault(t *testing.T) {
	const topic = "orders.v1-eu"
	c := corpus.Load(t, corpus.KafkaLocal)
	p := c.Topic(t, topic).Partitions[0]
	good := localRecords(t, c, topic, p)
	expect := func(name string, got []*kgo.Record, until int64, fault string, offset int64) {
		t.Helper()
		want := fmt.Sprintf("%s record at offset %d", fault, offset)
		if err := c.Check(topic, 0, false, p.LocalStart, until, got); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", name, err, want)
		}
	}
	expect("gap", slices.Concat(good[:5], good[6:]), p.End, "missing", good[5].Offset)
	expect("short", good[:9], p.End, "missing", good[9].Offset)
	expect("rewind", slices.Concat(good[:5], good[2:]), p.End, "repeated", good[2].Offset)
	expect("past until", good, good[7].Offset, "extra", good[7].Offset)

	// Each edit reports whether it applied, and is tried on the first record where it does.
	swap := func(b *[]byte) bool {
		switch {
		case *b == nil:
			*b = []byte{}
		case len(*b) == 0:
			*b = nil
		default:
			return false
		}
		return true
	}
	for name, edit := range map[string]func(*kgo.Record) bool{
		"timestamp":    func(r *kgo.Record) bool { r.Timestamp = r.Timestamp.Add(time.Millisecond); return true },
		"leader epoch": func(r *kgo.Record) bool { r.LeaderEpoch++; return true },
		"null key":     func(r *kgo.Record) bool { return r.Key == nil && swap(&r.Key) },
		"empty key":    func(r *kgo.Record) bool { return r.Key != nil && swap(&r.Key) },
		"null value":   func(r *kgo.Record) bool { return r.Value == nil && swap(&r.Value) },
		"header value": func(r *kgo.Record) bool { return len(r.Headers) > 1 && swap(&r.Headers[1].Value) },
		"header order": func(r *kgo.Record) bool { slices.Reverse(r.Headers); return len(r.Headers) > 1 },
	} {
		got := localRecords(t, c, topic, p)
		for _, r := range got {
			r.Headers = slices.Clone(r.Headers)
		}
		i := slices.IndexFunc(got, edit)
		if i < 0 {
			t.Fatalf("%s: no record to try it on", name)
		}
		expect(name, got, p.End, "different", got[i].Offset)
	}
}

func TestOnlyCheckNeedsTheTimestampType(t *testing.T) {
	const topic = "append-time"
	c := corpus.Load(t, corpus.KafkaLocal)
	p := c.Topic(t, topic).Partitions[0]
	got := localRecords(t, c, topic, p)
	got[0].Attrs = kgo.RecordAttrs{}
	if err := c.Check(topic, 0, false, p.LocalStart, p.End, got); err == nil || !strings.Contains(err.Error(), "timestamp type") {
		t.Errorf("Check: %v, want a timestamp type error", err)
	}
	if err := c.CheckParsed(topic, 0, false, p.LocalStart, p.End, got); err != nil {
		t.Error(err)
	}
}

func TestParseJSON(t *testing.T) {
	got, err := corpus.ParseJSON([]byte(`{"topic":"t","partition":1,"offset":2,"leader_epoch":3,"timestamp":4,` +
		`"key":"","value":{"base64":"/w=="},"headers":[{"key":"h","value":null}]}` + "\n"))
	want := []*kgo.Record{{
		Topic: "t", Partition: 1, Offset: 2, LeaderEpoch: 3, Timestamp: time.UnixMilli(4),
		Key: []byte{}, Value: []byte{0xff}, Headers: []kgo.RecordHeader{{Key: "h"}},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}
