package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
)

const (
	// commitPeriod is how long a transaction takes records for.
	commitPeriod = time.Second

	// These are the most bytes that Kafka adds to a record, to a header and to a batch.
	recordOverhead = 32
	headerOverhead = 10
	batchOverhead  = 128
)

// A Writer produces the source's records to the target, and commits them with the job's
// progress. It is not safe for concurrent use.
type Writer struct {
	*producer
	target        target
	bytesOfOthers map[int32]int64 // what other jobs have copied to each partition

	// progress counts all that has been produced, and committed is what has been stored.
	progress, committed progress
	changed             bool
	committedAt         time.Time
}

// begin stores the progress of a job that has none.
func (w *Writer) begin(ctx context.Context, p progress) error {
	w.resume(p)
	w.changed = true
	return w.commit(ctx)
}

func (w *Writer) resume(p progress) {
	w.progress, w.committed, w.committedAt = p.clone(), p, time.Now()
}

// Write produces records, and keeps no reference to them. If the target cannot take one,
// it commits those before it. The Writer must not be used after an error.
func (w *Writer) Write(ctx context.Context, fetches kgo.Fetches) (err error) {
	defer w.watch(ctx)()
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if err == nil && len(p.Records) > 0 {
			err = w.writePartition(ctx, w.progress.find(p.Partition), p.Records)
		}
	})
	return err
}

func (w *Writer) writePartition(ctx context.Context, part *partitionProgress, records []*kgo.Record) error {
	others := w.bytesOfOthers[part.Partition]
	var now time.Time
	for i, r := range records {
		if i%16 == 0 {
			// A slow target can make one poll take longer than a transaction may last.
			if now = time.Now(); w.inTransaction() && now.Sub(w.began) > commitPeriod {
				if err := w.commit(ctx); err != nil {
					return err
				}
			}
		}
		payload := payloadSize(r)
		size := int64(payload + recordOverhead + len(r.Headers)*headerOverhead)
		refusal := w.target.refusal(r, others+part.Bytes+size, now.UnixMilli())
		clone, produce := cloneRecord(r, w.target.name, payload), w.produce
		if refusal == nil && size+batchOverhead > w.batchLimit {
			clone, refusal = w.compress(clone)
			produce = w.produceAlone
		}
		if refusal != nil {
			refusal = fmt.Errorf("cannot copy offset %d of %s-%d: %w, and run the copy again", r.Offset, r.Topic, r.Partition, refusal)
			return errors.Join(refusal, w.commit(ctx))
		}
		if err := produce(clone, origin{r.Topic, r.Partition, r.Offset}); err != nil {
			return err
		}
		if part.LeaderEpoch == nil || *part.LeaderEpoch != r.LeaderEpoch {
			if part.LeaderEpoch = nil; r.LeaderEpoch >= 0 {
				part.LeaderEpoch = new(r.LeaderEpoch)
			}
		}
		part.From, part.Bytes = r.Offset+1, part.Bytes+size
		w.progress.Records, w.changed = w.progress.Records+1, true
	}
	return nil
}

// compress returns the stand-in for a record that may not fit a batch as it is, or why the
// target cannot take it.
func (w *Writer) compress(r *kgo.Record) (*kgo.Record, error) {
	standIn, size := w.large.StandIn(r, w.batchLimit)
	switch {
	case standIn != nil:
		return standIn, nil
	case size > maxBatchBytes:
		return nil, fmt.Errorf("it takes %d bytes when compressed, and a copy can write at most %d: leave it out with a plan and --append", size, maxBatchBytes)
	}
	limit, key := w.target.maxBatch()
	return nil, fmt.Errorf("it takes %d bytes when compressed, and %s has %s=%d, which leaves room for %d: raise that",
		size, w.target.name, key, limit, w.batchLimit)
}

// Advance commits what has been written, if that is due or last is set. Every record before
// each range's From must have been given to Write. It must be called while the source
// stalls too, so that no transaction stays open.
func (w *Writer) Advance(ctx context.Context, rest []consumer.Range, last bool) error {
	for _, r := range rest {
		if part := w.progress.find(r.Partition); r.From > part.From {
			part.From, part.LeaderEpoch, w.changed = r.From, r.LeaderEpoch, true
		}
		w.progress.SourceTopicID = cmp.Or(w.progress.SourceTopicID, r.TopicID) // a plan need not have it
	}
	if !last && time.Since(w.committedAt) < commitPeriod {
		return nil
	}
	return w.commit(ctx)
}

// finish notes that ranges have been read to their ends. With no broker, that can be
// before their Until.
//
// It always commits. Kafka writes a transaction's markers after it has answered the commit,
// but before it starts the next, so readers can see every record once this one has ended.
func (w *Writer) finish(ctx context.Context, ranges []consumer.Range) error {
	for _, r := range ranges {
		if part := w.progress.find(r.Partition); part.unfinished() {
			part.Until = part.From
		}
	}
	w.changed = true
	return w.commit(ctx)
}

func (w *Writer) commit(ctx context.Context) error {
	if !w.changed {
		return nil
	}
	defer w.watch(ctx)()
	if err := w.commitWith(w.progress); err != nil {
		return err
	}
	w.committed, w.committedAt, w.changed = w.progress.clone(), time.Now(), false
	return nil
}

func payloadSize(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// cloneRecord returns a record to produce, which shares no bytes with r. Null bytes stay
// nil, and empty ones stay empty.
func cloneRecord(r *kgo.Record, topic string, payload int) *kgo.Record {
	buffer := make([]byte, 0, payload)
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		buffer = append(buffer, b...)
		return buffer[len(buffer)-len(b):]
	}
	clone := &kgo.Record{Topic: topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: keep(r.Key), Value: keep(r.Value)}
	if len(r.Headers) > 0 {
		clone.Headers = make([]kgo.RecordHeader, len(r.Headers))
		for i, h := range r.Headers {
			clone.Headers[i] = kgo.RecordHeader{Key: h.Key, Value: keep(h.Value)}
		}
	}
	return clone
}
