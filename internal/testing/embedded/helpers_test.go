package embedded_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/wire/kip1248"
	"github.com/ktier/ktier/internal/wire/segmeta"
)

type rig struct {
	*embedded.Cluster
	t      *testing.T
	client *kgo.Client
}

func start(t *testing.T, opts embedded.Options) *rig {
	t.Helper()
	cluster, err := embedded.Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	r := &rig{Cluster: cluster, t: t}
	r.client = r.newClient()
	return r
}

// inBubble runs a test on an in-memory cluster and a fake clock.
func inBubble(t *testing.T, opts embedded.Options, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		opts.InMemory = true
		test(start(t, opts))
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// equal compares printed forms, so that integer types need not match.
func equal[G, W any](r *rig, what string, got G, want W) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func (r *rig) newClient(opts ...kgo.Opt) *kgo.Client {
	r.t.Helper()
	client, err := kgo.NewClient(slices.Concat(r.ClientOpts(), []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)}, opts)...)
	r.check(err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *rig) produce(client *kgo.Client, topic string, values ...string) {
	r.t.Helper()
	for _, value := range values {
		r.check(client.ProduceSync(r.t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

func (r *rig) poll(client *kgo.Client, n int) (records []*kgo.Record) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 30*time.Second)
	defer cancel()
	for len(records) < n {
		fetches := client.PollFetches(ctx)
		r.check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func values(records []*kgo.Record) (values []string) {
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return values
}

// data returns a batch of n records, each with its offset as value and 1000
// times that as timestamp. A producer other than 0 makes it transactional.
func data(base int64, n int, producer int64) []byte {
	b := batchtest.Batch{BaseOffset: base, ProducerID: producer, Transactional: producer != 0}
	for offset := base; offset < base+int64(n); offset++ {
		b.Records = append(b.Records, batchtest.Record{Timestamp: offset * 1000, Key: make([]byte, 500), Value: fmt.Append(nil, offset)})
	}
	return b.Bytes()
}

func marker(offset, producer int64, commit bool) []byte {
	return batchtest.Marker(offset, 0, producer, offset*1000, commit)
}

// script creates a scripted topic of one partition with so many batches of 10.
func (r *rig) script(name string, batches int64) *embedded.Partition {
	r.t.Helper()
	topic, err := r.ScriptTopic(name, embedded.TopicOptions{})
	r.check(err)
	for i := range batches {
		r.check(topic.Partition(0).Append(data(i*10, 10, 0)))
	}
	return topic.Partition(0)
}

func (r *rig) live(name string, values ...string) *embedded.Partition {
	r.t.Helper()
	topic, err := r.CreateTopic(name, 1)
	r.check(err)
	r.produce(r.client, name, values...)
	return topic.Partition(0)
}

func (r *rig) upload(p *embedded.Partition, first, last int64) embedded.Segment {
	r.t.Helper()
	s, err := p.Upload(first, last, embedded.UploadOptions{})
	r.check(err)
	return s
}

type fetchOpt = func(*kmsg.FetchRequest)

func committed(req *kmsg.FetchRequest) { req.IsolationLevel = 1 }
func tagged(req *kmsg.FetchRequest)    { kip1248.SetRequest(req, kip1248.FormatApacheKafkaV1) }

func fetchTopic(p *embedded.Partition, offset int64) kmsg.FetchRequestTopic {
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.ID().Index, offset, 1<<20
	return kmsg.FetchRequestTopic{Topic: p.ID().Topic, TopicID: p.ID().TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}
}

func (r *rig) fetchFrom(broker int32, p *embedded.Partition, offset int64, opts ...fetchOpt) *kmsg.FetchResponse {
	r.t.Helper()
	req := kmsg.NewPtrFetchRequest()
	req.Topics = append(req.Topics, fetchTopic(p, offset))
	for _, opt := range opts {
		opt(req)
	}
	resp, err := req.RequestWith(r.t.Context(), r.client.Broker(int(broker)))
	r.check(err)
	return resp
}

func (r *rig) fetch(p *embedded.Partition, offset int64, opts ...fetchOpt) *kmsg.FetchResponseTopicPartition {
	r.t.Helper()
	return &r.fetchFrom(p.State().Leader, p, offset, opts...).Topics[0].Partitions[0]
}

func (r *rig) list(p *embedded.Partition, timestamp int64, isolation int8) kmsg.ListOffsetsResponseTopicPartition {
	r.t.Helper()
	part := kmsg.NewListOffsetsRequestTopicPartition()
	part.Partition, part.Timestamp = p.ID().Index, timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.ID().Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	resp, err := req.RequestWith(r.t.Context(), r.client.Broker(int(p.State().Leader)))
	r.check(err)
	return resp.Topics[0].Partitions[0]
}

// endOfEpoch returns OffsetForLeaderEpoch's epoch, end offset and error code.
func (r *rig) endOfEpoch(p *embedded.Partition, epoch, current int32) []int64 {
	r.t.Helper()
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: p.ID().Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: p.ID().Index, LeaderEpoch: epoch, CurrentLeaderEpoch: current},
	}}}
	resp, err := req.RequestWith(r.t.Context(), r.client.Broker(int(p.State().Leader)))
	r.check(err)
	out := resp.Topics[0].Partitions[0]
	return []int64{int64(out.LeaderEpoch), out.EndOffset, int64(out.ErrorCode)}
}

// published consumes p's partition of the metadata topic.
func (r *rig) published(p *embedded.Partition) []*kgo.Record {
	r.t.Helper()
	index := segmeta.PartitionFor(p.ID().TopicID, p.ID().Index, int32(len(r.Topic(segmeta.Topic).Partitions())))
	client := r.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{segmeta.Topic: {index: kgo.NewOffset().AtStart()}}))
	return r.poll(client, int(p.MetadataPartition().State().End))
}

func abortedFirsts(out *kmsg.FetchResponseTopicPartition) (firsts []int64) {
	for _, txn := range out.AbortedTransactions {
		firsts = append(firsts, txn.FirstOffset)
	}
	return firsts
}
