package target

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

const (
	scanFetchBytes = 4 << 20
	scanWaitMillis = 500

	baseSequenceAt = 53 // in a batch's header
)

// A Log looks at the target's partitions: who leads them, where they end, and who
// wrote their batches.
type Log struct {
	Cluster   *Cluster
	Name      string
	ID        remotereader.UUID
	Compacted bool

	// These are as of the last Refresh.
	Leaders map[int32]leader
	Spans   map[int32]Span
}

// A leader is the broker that leads a partition.
type leader struct {
	ID, epoch int32

	// LogEnd is past the high watermark while the followers lack some batch.
	LogEnd int64
}

// Describe returns the target's metadata, and fails if it has been deleted.
func (l *Log) Describe(ctx context.Context) (Topic, error) {
	now, err := l.Cluster.metadata(ctx, l.Name)
	if err == nil && now.ID != l.ID {
		err = fmt.Errorf("%s was deleted during the copy", l.Name)
	} else if errors.Is(err, kerr.UnknownTopicOrPartition) { // a broker that lags behind says the same of a new topic
		err = fmt.Errorf("%s may have been deleted during the copy: %w", l.Name, err)
	}
	return now, err
}

// CheckSameTopic notices a target that has been deleted and created again. Before Kafka 4.1
// records are produced by the topic's name, so the new one would take the rest of them.
func (l *Log) CheckSameTopic(ctx context.Context) error {
	return l.Cluster.Retry(ctx, "describing "+l.Name, func(ctx context.Context) error {
		_, err := l.Describe(ctx)
		return err
	})
}

// Refresh looks up the leaders and the spans.
func (l *Log) Refresh(ctx context.Context) error {
	return l.Cluster.Retry(ctx, "finding the ends of "+l.Name, l.tryRefresh)
}

func (l *Log) tryRefresh(ctx context.Context) error {
	now, err := l.Describe(ctx)
	if err != nil {
		return err
	}
	spans, err := l.Cluster.listOffsets(ctx, l.Name)
	if err != nil {
		return err
	}
	// ListOffsets gives the high watermark. The end of the current epoch is that of the leader's log.
	ask := kmsg.OffsetForLeaderEpochRequestTopic{Topic: l.Name}
	for partition, leader := range now.leaders {
		ask.Partitions = append(ask.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: leader.epoch, LeaderEpoch: leader.epoch})
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID, req.Topics = -1, []kmsg.OffsetForLeaderEpochRequestTopic{ask}
	resp, err := req.RequestWith(ctx, l.Cluster.client)
	if err != nil {
		return err
	}
	leaders := make(map[int32]leader)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			if span, ok := spans[p.Partition]; ok {
				leaders[p.Partition] = leader{now.leaders[p.Partition].ID, now.leaders[p.Partition].epoch, max(p.EndOffset, span.End)}
			}
		}
	}
	if err != nil || len(leaders) < len(now.leaders) {
		return cmp.Or[error](err, kerr.LeaderNotAvailable)
	}
	l.Leaders, l.Spans = leaders, spans
	return nil
}

// NextSequences returns the sequence that each partition's leader expects of a producer. It
// leaves out the leaders that have forgotten the producer, or do not say.
func (l *Log) NextSequences(ctx context.Context, partitions []int32, producer int64) map[int32]Sequence {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	var set kadm.TopicsSet
	set.Add(l.Name, partitions...)
	described, _ := l.Cluster.Admin.DescribeProducers(ctx, set)
	next := make(map[int32]Sequence)
	described.EachProducer(func(p kadm.DescribedProducer) {
		if p.ProducerID == producer {
			next[p.Partition] = Sequence(p.LastSequence).Plus(1)
		}
	})
	return next
}

// A WrittenBatch is one of the job's in the target. Compaction keeps all of these fields.
type WrittenBatch struct {
	Offset   int64
	Sequence Sequence
	Records  int32
}

// A ScanResult is what a partition holds up to the offset End.
type ScanResult struct {
	Ours    []WrittenBatch
	Others  bool   // there is a batch of another producer
	Deleted []Span // offsets that are in no batch
	End     int64
}

// Scan reads the headers of a partition's batches, from the start of a span to its end or
// beyond. It waits for the followers to have them. After an election it reads to the new leader's end.
func (l *Log) Scan(ctx context.Context, partition int32, producer int64, span Span) (ScanResult, error) {
	found, stale := ScanResult{End: span.Start}, false
	for found.End < span.End {
		err := l.Cluster.Retry(ctx, fmt.Sprintf("reading %s-%d", l.Name, partition), func(ctx context.Context) error {
			if stale {
				if err := l.tryRefresh(ctx); err != nil {
					return err
				}
				span.End = l.Leaders[partition].LogEnd
			}
			if found.skipTo(l.Spans[partition].Start); found.End >= span.End {
				return nil
			}
			err := l.scanNext(ctx, partition, producer, &found)
			stale = err != nil
			return err
		})
		if err != nil {
			return found, ExplainDenial(err, "Read on the topic "+l.Name)
		}
	}
	return found, nil
}

// skipTo notes that there is no batch before an offset.
func (r *ScanResult) skipTo(offset int64) {
	if offset <= r.End {
		return
	}
	if last := len(r.Deleted) - 1; last >= 0 && r.Deleted[last].End == r.End {
		r.Deleted[last].End = offset
	} else {
		r.Deleted = append(r.Deleted, Span{r.End, offset})
	}
	r.End = offset
}

// scanNext adds the batches of one fetch.
func (l *Log) scanNext(ctx context.Context, partition int32, producer int64, found *ScanResult) error {
	from := found.End
	p, err := l.fetch(ctx, partition, from)
	if err != nil {
		return err
	}
	for data := p.RecordBatches; len(data) > 0; {
		h, err := recordbatch.ParseHeader(data)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return err
		}
		if h.LastOffset >= from {
			found.skipTo(h.BaseOffset)
			if found.End = h.LastOffset + 1; h.ProducerID == producer {
				at := Sequence(binary.BigEndian.Uint32(data[baseSequenceAt:]))
				found.Ours = append(found.Ours, WrittenBatch{h.BaseOffset, at, int32(found.End - h.BaseOffset)})
			} else {
				found.Others = true
			}
		}
		data = data[min(h.Size, len(data)):] // the last batch can be cut short
	}
	if l.Compacted && len(p.RecordBatches) == 0 { // the cleaner has removed the log's last batches
		found.skipTo(p.HighWatermark)
	}
	if found.End == from {
		return temporary{fmt.Errorf("offset %d cannot be read yet, and the high watermark is %d", from, p.HighWatermark)}
	}
	return nil
}

// fetch reads uncommitted, so that no open transaction holds it up.
func (l *Log) fetch(ctx context.Context, partition int32, offset int64) (p kmsg.FetchResponseTopicPartition, err error) {
	ask := kmsg.NewFetchRequestTopicPartition()
	ask.Partition, ask.FetchOffset, ask.PartitionMaxBytes, ask.CurrentLeaderEpoch = partition, offset, scanFetchBytes, l.Leaders[partition].epoch
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.MinBytes, req.MaxBytes, req.MaxWaitMillis = -1, 1, scanFetchBytes, scanWaitMillis
	req.Topics = []kmsg.FetchRequestTopic{{Topic: l.Name, TopicID: l.ID, Partitions: []kmsg.FetchRequestTopicPartition{ask}}}
	resp, err := req.RequestWith(ctx, l.Cluster.client.Broker(int(l.Leaders[partition].ID)))
	switch {
	case err != nil:
		return p, temporary{err}
	case len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1: // as when a fetch is throttled
		return p, cmp.Or[error](kerr.ErrorForCode(resp.ErrorCode), temporary{errors.New("the broker's answer is empty")})
	}
	p = resp.Topics[0].Partitions[0]
	if p.ErrorCode == kerr.OffsetOutOfRange.Code { // the log's start has just moved
		return p, temporary{kerr.OffsetOutOfRange}
	}
	return p, kerr.ErrorForCode(p.ErrorCode)
}

// EachRecord yields in order the records that a partition still has in a span.
func (l *Log) EachRecord(ctx context.Context, partition int32, span Span, yield func(*kgo.Record) bool) error {
	var slab logformat.Slab
	for stale := false; span.Start < min(span.End, l.Spans[partition].End); {
		var data []byte
		err := l.Cluster.Retry(ctx, fmt.Sprintf("reading %s-%d", l.Name, partition), func(ctx context.Context) error {
			if stale {
				if err := l.tryRefresh(ctx); err != nil {
					return err
				}
			}
			span.Start = max(span.Start, l.Spans[partition].Start)
			p, err := l.fetch(ctx, partition, span.Start)
			if err == nil && len(p.RecordBatches) == 0 && !l.Compacted && span.Start < p.HighWatermark {
				err = temporary{fmt.Errorf("offset %d cannot be read yet", span.Start)}
			}
			data, stale = p.RecordBatches, err != nil
			return err
		})
		if err != nil || len(data) == 0 {
			return ExplainDenial(err, "Read on the topic "+l.Name)
		}
		for h, err := recordbatch.ParseHeader(data); err == nil && h.Size <= len(data); h, err = recordbatch.ParseHeader(data) {
			slab.Reset()
			if err := new(logformat.Decoder).Decode(&slab, data[:h.Size], span.Start, span.End); err != nil {
				return err
			}
			if slices.ContainsFunc(slab.Records, func(r *kgo.Record) bool { return !yield(r) }) {
				return nil
			}
			data, span.Start = data[h.Size:], max(span.Start, h.LastOffset+1)
		}
	}
	return nil
}
