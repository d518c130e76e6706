package main

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// A copyRig is an embedded cluster with records in "in", and an empty "out".
type copyRig struct {
	*embedded.Cluster
	admin *kadm.Client
	args  []string
}

func newCopyRig(t *testing.T) copyRig {
	cluster, err := embedded.Start(embedded.Options{})
	must(t, err)
	t.Cleanup(cluster.Close)
	must(t, errors.Join(cluster.Kafka().CreateTopic("in", 3, nil), cluster.Kafka().CreateTopic("out", 3, nil)))
	client, err := kgo.NewClient(append(cluster.ClientOpts(), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	must(t, err)
	t.Cleanup(client.Close)
	var input []*kgo.Record
	for i := range 30 {
		r := &kgo.Record{Topic: "in", Partition: int32(i % 3), Timestamp: time.Date(2020, 1, 30-i, 0, 0, 0, 0, time.UTC)}
		if i%2 == 0 { // the rest have a null key and value
			r.Key, r.Value, r.Headers = []byte("key"), fmt.Append(nil, i), []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}
		}
		input = append(input, r)
	}
	must(t, client.ProduceSync(t.Context(), input...).FirstErr())
	return copyRig{cluster, kadm.NewClient(client), []string{"-brokers", cluster.Addrs()[0], "-dir", t.TempDir(), "-from", "in", "-to", "out", "-id", "a"}}
}

func TestCopiesEqualTheirOriginals(t *testing.T) {
	rig := newCopyRig(t)
	must(t, run(polltest.Context(t), rig.args))
	describe := func(topic string) string {
		all := make(map[int32][]string)
		for partition, records := range polltest.Oracle(t, rig.ClientOpts(), topic, true) {
			for _, r := range records {
				all[partition] = append(all[partition], fmt.Sprintf("%#v %#v %v %d\n", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
			}
		}
		return fmt.Sprint(all)
	}
	if in, out := describe("in"), describe("out"); in != out {
		t.Errorf("the input is\n%s\nand the output\n%s", in, out)
	}
}

func TestDeletedInputFailsTheCopy(t *testing.T) {
	rig := newCopyRig(t)
	at := func(offset int64) (offsets kadm.Offsets) {
		offsets.AddOffset("in", 0, offset, -1)
		return offsets
	}
	must(t, rig.admin.CommitAllOffsets(t.Context(), "copy-in-to-out", at(2)))
	deleted, err := rig.admin.DeleteRecords(t.Context(), at(5))
	must(t, errors.Join(err, deleted.Error()))
	for range 2 { // the first run must not have committed past the loss
		err := run(polltest.Context(t), rig.args)
		if lost, ok := errors.AsType[*consumer.LostError](err); !ok || lost.From != 2 || lost.Until != 5 {
			t.Fatalf("got %v, want the loss of offsets 2 to 4", err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
