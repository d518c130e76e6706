package recorded_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/wire/kip1248"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newClient(t *testing.T, cluster *embedded.Cluster, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(cluster.ClientOpts(), opts...)...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// consume reads a partition with plain franz-go, up to its last offset.
func consume(t *testing.T, cluster *embedded.Cluster, p *embedded.Partition, isolation kgo.IsolationLevel) (records []*kgo.Record) {
	t.Helper()
	client := newClient(t, cluster, kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{p.ID().Topic: {p.ID().Index: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for next := int64(0); next < p.State().End; {
		fetches := client.PollFetches(ctx)
		check(t, fetches.Err())
		for _, r := range fetches.Records() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

func TestFranzGoGetsTheExpectedRecords(t *testing.T) {
	for _, name := range corpus.Names {
		t.Run(name, func(t *testing.T) {
			recording := corpus.Load(t, name)
			cluster := recorded.Start(t, recording, embedded.Options{Brokers: 2})
			for _, topic := range recording.Topics {
				for _, p := range cluster.Topic(topic.Name).Partitions() {
					for committed, isolation := range map[bool]kgo.IsolationLevel{false: kgo.ReadUncommitted(), true: kgo.ReadCommitted()} {
						got := consume(t, cluster, p, isolation)
						if err := recording.Check(topic.Name, p.ID().Index, committed, 0, math.MaxInt64, got); err != nil {
							t.Error(err)
						}
					}
				}
			}
			if remote, _ := cluster.TieredBytesServed(); remote == 0 || cluster.Store().Reads() != 0 {
				t.Errorf("%d remote bytes served and %d bucket reads, want some and none", remote, cluster.Store().Reads())
			}
		})
	}
}

func TestMetadataTopicHoldsKafkasRecords(t *testing.T) {
	recording := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, recording, embedded.Options{})
	got := map[int32][]*kgo.Record{}
	for _, want := range recording.MetadataRecords {
		if got[want.Partition] == nil {
			got[want.Partition] = consume(t, cluster, cluster.Topic(segmeta.Topic).Partition(want.Partition), kgo.ReadUncommitted())
		}
		if r := got[want.Partition][want.Offset]; !bytes.Equal(r.Value, want.Value) {
			t.Fatalf("partition %d, offset %d: got %x, want %x", want.Partition, want.Offset, r.Value, want.Value)
		}
	}
}

// Every location is compared with what Kafka wrote: the segment's metadata
// records, its offset index, and the transaction indexes of the bucket and the
// broker's disk. The records that the locations lead to are the expected ones.
func TestLocationsAgreeWithTheRecording(t *testing.T) {
	recording := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, recording, embedded.Options{KIP1248: embedded.KIP1248On})
	cluster.FailRemoteReads(kerr.UnknownServerError)
	client, reader := newClient(t, cluster), cluster.Reader()

	published := map[remotereader.UUID]remotereader.Segment{}
	for _, m := range recording.MetadataRecords {
		r, err := segmeta.Decode(m.Value)
		check(t, err)
		if s := published[r.Segment.ID]; r.Kind == segmeta.KindUpdate {
			s.CustomMetadata = r.Segment.CustomMetadata
			r.Segment = s
		}
		published[r.Segment.ID] = r.Segment
	}

	var hints, aborts int
	for _, topic := range recording.Topics {
		for _, p := range cluster.Topic(topic.Name).Partitions() {
			state, txns := p.State(), recordedAborts(t, recording, reader, p)
			var got []*kgo.Record
			for offset := state.LogStart; offset < state.TieredEnd; {
				reply := fetchLocation(t, client, p.ID(), offset)
				l, ok, err := kip1248.ParseLocation(&reply)
				if !ok || len(reply.RecordBatches) > 0 {
					t.Fatalf("%s at %d: no location, or records too: %v, code %d", p.ID(), offset, err, reply.ErrorCode)
				}
				s := published[l.SegmentID]
				if s.Partition != p.ID() || l.StartOffset != s.StartOffset || l.EndOffset != s.EndOffset || l.Size != s.Size ||
					l.MaxTimestamp != s.MaxTimestamp || !bytes.Equal(l.CustomMetadata, s.CustomMetadata) {
					t.Fatalf("%s at %d: location %+v, published %+v", p.ID(), offset, l, s)
				}

				segment, err := reader.Open(t.Context(), s)
				check(t, err)
				raw, err := segment.ReadIndex(t.Context(), remotereader.OffsetIndex)
				check(t, err)
				index, err := recordbatch.ParseOffsetIndex(raw, s.StartOffset)
				check(t, err)
				var position int64
				for _, e := range index {
					if e.Offset <= offset {
						position = e.Position
					}
				}
				if l.Position != position {
					t.Fatalf("%s at %d: position %d, the index says %d", p.ID(), offset, l.Position, position)
				}

				var want, listed []recordbatch.AbortedTxn
				for _, txn := range txns {
					if txn.LastOffset >= offset && txn.FirstOffset <= l.LastOffset {
						want = append(want, txn.AbortedTxn)
					}
				}
				for _, txn := range reply.AbortedTransactions {
					listed = append(listed, recordbatch.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
				}
				if !slices.Equal(listed, want) {
					t.Fatalf("%s at %d: aborted %v, the indexes say %v", p.ID(), offset, listed, want)
				}

				// Stopping early makes the next request land inside the segment.
				until := min(l.LastOffset+1, offset+137)
				reply.RecordBatches = make([]byte, l.Size-l.Position)
				check(t, segment.ReadLog(t.Context(), reply.RecordBatches, l.Position))
				decoded, _ := kgo.ProcessFetchPartition(
					kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: topic.Name, Partition: p.ID().Index},
					&reply, kgo.DefaultDecompressor(), nil)
				check(t, decoded.Err)
				got = append(got, slices.DeleteFunc(decoded.Records, func(r *kgo.Record) bool { return r.Offset >= until })...)

				offset, hints, aborts = until, hints+min(1, int(position)), aborts+len(want)
			}
			check(t, recording.Check(topic.Name, p.ID().Index, true, 0, state.TieredEnd, got))
		}
	}
	if hints == 0 || aborts == 0 {
		t.Errorf("saw %d position hints and %d aborted transactions, want some of each", hints, aborts)
	}
}

// recordedAborts returns, in marker order, the entries of Kafka's transaction
// indexes whose marker is on the lineage.
func recordedAborts(t *testing.T, recording *corpus.Cluster, reader remotereader.RemoteStorageReader, p *embedded.Partition) (txns []recordbatch.TxnEntry) {
	t.Helper()
	folder := "node1/" + p.ID().String() + "/"
	lineage, err := recordbatch.ParseEpochIndex(recording.BrokerFiles[folder+"leader-epoch-checkpoint"])
	check(t, err)
	for _, s := range p.Segments() {
		segment, err := reader.Open(t.Context(), s.Segment)
		check(t, err)
		raw, err := segment.ReadIndex(t.Context(), remotereader.TransactionIndex)
		if !errors.Is(err, remotereader.ErrMissing) {
			check(t, err)
		}
		entries, err := recordbatch.ParseTxnIndex(raw)
		check(t, err)
		for _, txn := range entries {
			var written, live int32
			for _, e := range s.Epochs {
				if e.Offset <= txn.LastOffset {
					written = e.Epoch
				}
			}
			for _, e := range lineage {
				if e.Offset <= txn.LastOffset {
					live = e.Epoch
				}
			}
			if written == live {
				txns = append(txns, txn)
			}
		}
	}
	for name, raw := range recording.BrokerFiles {
		if strings.HasPrefix(name, folder) && strings.HasSuffix(name, ".txnindex") {
			entries, err := recordbatch.ParseTxnIndex(raw)
			check(t, err)
			txns = append(txns, entries...)
		}
	}
	slices.SortFunc(txns, func(a, b recordbatch.TxnEntry) int { return cmp.Compare(a.LastOffset, b.LastOffset) })
	return slices.Compact(txns)
}

func fetchLocation(t *testing.T, client *kgo.Client, p remotereader.Partition, offset int64) kmsg.FetchResponseTopicPartition {
	t.Helper()
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.Index, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = 1
	req.Topics = []kmsg.FetchRequestTopic{{TopicID: p.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	kip1248.SetRequest(req, kip1248.FormatApacheKafkaV1)
	resp, err := req.RequestWith(t.Context(), client.SeedBrokers()[0])
	check(t, err)
	return resp.Topics[0].Partitions[0]
}

// Uploading a recorded segment's range again must give the transaction index
// that Kafka built, last stable offsets included.
func TestUploadBuildsKafkasTransactionIndex(t *testing.T) {
	cluster := recorded.Start(t, corpus.Load(t, corpus.Aiven), embedded.Options{InMemory: true})
	p, reader := cluster.Topic("txn").Partition(0), cluster.Reader()
	txnIndex := func(s embedded.Segment) []byte {
		segment, err := reader.Open(t.Context(), s.Segment)
		check(t, err)
		raw, err := segment.ReadIndex(t.Context(), remotereader.TransactionIndex)
		check(t, err)
		return raw
	}
	total := 0
	for _, theirs := range p.Segments() {
		ours, err := p.Upload(theirs.StartOffset, theirs.EndOffset, embedded.UploadOptions{})
		check(t, err)
		got, want := txnIndex(ours), txnIndex(theirs)
		if !bytes.Equal(got, want) || ours.Size != theirs.Size || ours.MaxTimestamp != theirs.MaxTimestamp ||
			ours.TxnIndexEmpty != theirs.TxnIndexEmpty || !slices.Equal(ours.Epochs, theirs.Epochs) {
			t.Errorf("got %+v with index %x\nwant %+v with index %x", ours.Segment, got, theirs.Segment, want)
		}
		total += len(want)
	}
	if total == 0 {
		t.Error("the recording has no aborted transaction")
	}
}
