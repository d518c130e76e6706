package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
)

const (
	batchRecords   = 10
	segmentOffsets = 100

	// firstMillis, 2026-01-02, is the time of offset 0. Each offset adds a minute.
	firstMillis = 1767312000000
)

// padding makes a few hundred records fill a pipe.
var padding = strings.Repeat(".", 1000)

// A world is an embedded cluster with the scripted topic "events".
type world struct {
	*embedded.Cluster
	t     *testing.T
	topic *embedded.Topic

	// source has the flags that plan and consume share, and consume the usual rest.
	source, consume command
}

// newWorld gives each partition so many tiered segments and 20 local records.
func newWorld(t *testing.T, opts embedded.Options, partitions int32, segments int) *world {
	cluster, err := embedded.Start(opts)
	must(t, err)
	t.Cleanup(cluster.Close)
	w := &world{Cluster: cluster, t: t}
	w.topic = w.addTopic("events", partitions, segments)
	w.source = ktier("consume", "--brokers", strings.Join(cluster.Addrs(), ", "), "--storage", cluster.StorageURL())
	w.consume = w.source.with("--topic", "events", "--format", "json", "--memory", "1MiB", "--trust-pipe")
	return w
}

func (w *world) addTopic(name string, partitions int32, segments int) *embedded.Topic {
	topic, err := w.ScriptTopic(name, embedded.TopicOptions{Partitions: partitions})
	must(w.t, err)
	for _, p := range topic.Partitions() {
		for range segments {
			w.write(p, 0, segmentOffsets)
			must(w.t, p.Tier(embedded.TierOptions{}))
		}
		w.write(p, 0, 20)
	}
	return topic
}

func (w *world) noBroker() command {
	return ktier("consume", "--no-broker", "--storage", w.StorageURL(), "--topic", "events", "--format", "json", "--trust-pipe")
}

// write appends records from a producer, which is transactional unless it is 0.
func (w *world) write(p *embedded.Partition, producer int64, records int) {
	for range records / batchRecords {
		b := batchtest.Batch{BaseOffset: p.State().End, ProducerID: producer, Transactional: producer != 0}
		for offset := b.BaseOffset; offset < b.BaseOffset+batchRecords; offset++ {
			b.Records = append(b.Records, batchtest.Record{Timestamp: firstMillis + offset*60_000, Value: fmt.Append(nil, offset, padding)})
		}
		must(w.t, p.Append(b.Bytes()))
	}
}

func (w *world) committed(group string) int64 { return w.committedIn(group, 0) }

func (w *world) committedIn(group string, partition int32) int64 {
	cl, err := kgo.NewClient(w.ClientOpts()...)
	must(w.t, err)
	defer cl.Close()
	commits, err := kadm.NewClient(cl).FetchOffsets(w.t.Context(), group)
	must(w.t, err)
	commit, _ := commits.Lookup("events", partition)
	return commit.At
}

// wantOffsets checks that the records are those of the runs [from, until), which
// are given in pairs.
func wantOffsets(t *testing.T, records []*kgo.Record, runs ...int64) {
	t.Helper()
	var got []int64
	for i, r := range records {
		if string(r.Value) != fmt.Sprint(r.Offset, padding) {
			t.Fatalf("offset %d has the value %.20q", r.Offset, r.Value)
		}
		if i == 0 || r.Offset != got[len(got)-1] {
			got = append(got, r.Offset, 0)
		}
		got[len(got)-1] = r.Offset + 1
	}
	if fmt.Sprint(got) != fmt.Sprint(runs) {
		t.Fatalf("got the runs of offsets %v, want %v", got, runs)
	}
}
