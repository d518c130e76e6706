package pipeline

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
)

// A FetchDecoder turns what a broker returned for one partition into records, a
// slice at a time, so that a reply may inflate to any size. It keeps control
// records and drops aborted ones. It is not safe for concurrent use.
type FetchDecoder struct {
	engine    *Engine
	decoder   logformat.Decoder
	estimator estimator

	committed   bool
	next, until int64
	replies     []*reply
	stored      int64     // bytes of the batches in replies
	needed      footprint // by the first of them, if it did not fit a slab
}

type reply struct {
	batches []byte                   // those not yet decoded
	filter  *recordbatch.AbortFilter // nil if no transaction is listed
	front   struct{ decided, aborted bool }
}

// Fetched is the outcome of decoding a broker's batches up to offset Next.
type Fetched struct {
	Records []*kgo.Record
	Batches []kgo.FetchBatchMetrics
	Next    int64 // 0 if no batch was passed
	Epoch   int32 // the leader epoch of the last batch

	// Err is why the batch at Next cannot be read. Nothing follows it.
	Err error
}

// NewFetchDecoder returns a decoder of a partition's offsets [r.From, r.Until).
func (e *Engine) NewFetchDecoder(topic string, partition int32, r Request) *FetchDecoder {
	return &FetchDecoder{
		engine: e, next: r.From, until: r.Until, committed: r.Committed,
		decoder: logformat.Decoder{Topic: topic, Partition: partition, Decompressor: e.Decompressor},
	}
}

// Add queues a reply behind those that are not yet decoded.
func (d *FetchDecoder) Add(r rawfetch.Reply) {
	if len(r.Batches) == 0 {
		return
	}
	added := &reply{batches: r.Batches}
	if len(r.Aborted) > 0 && d.committed {
		added.filter = recordbatch.NewAbortFilter(r.Aborted)
	}
	d.replies, d.stored = append(d.replies, added), d.stored+int64(len(r.Batches))
}

// Stored returns the bytes of the batches that are not yet decoded.
func (d *FetchDecoder) Stored() int64 { return d.stored }

// A Slice is the batches that one call of Decode is to take.
type Slice struct {
	batches   int
	stored    int64
	footprint footprint
}

// Size returns an estimate of the memory that the slice's records will hold.
// Decode keeps within a quarter more.
func (s Slice) Size() int64 { return s.stored + s.footprint.size() }

// Plan returns the next batches that fit in room bytes, and at least one. Stored
// must not be zero.
func (d *FetchDecoder) Plan(room int64) (s Slice) {
	for rest := d.replies[0].batches; len(rest) > 0; {
		var batch []byte
		batch, rest = framing.Cut(rest)
		f := d.needed
		if h, err := recordbatch.ParseHeader(batch); err == nil && (s.batches > 0 || f == footprint{}) {
			f = d.estimator.guess(h)
		}
		more := Slice{s.batches + 1, s.stored + int64(len(batch)), s.footprint.plus(f)}
		if s.batches > 0 && more.Size() > room {
			break
		}
		s = more
	}
	return s
}

// Decode decodes the slice that Plan last returned. It stops early, perhaps
// before the first batch, if the estimate was too low; the next plan is then better.
func (d *FetchDecoder) Decode(s Slice) (out Fetched) {
	var (
		slab logformat.Slab
		seen sample
		r    = d.replies[0]
	)
	s.footprint.reserve(&slab, s.Size()/4)
	for n, refused := 0, false; n < s.batches && d.next < d.until && !refused; n++ {
		batch, rest := framing.Cut(r.batches)
		err := d.decodeBatch(&out, &slab, &seen, batch)
		if full, ok := errors.AsType[*logformat.SlabFullError](err); ok {
			d.needed = d.needed.corrected(full)
			break
		}
		if refused = err != nil; refused {
			out.Err = d.decodeAsFranzGo(&out, &slab, batch, err)
		}
		r.batches, r.front.decided = rest, false
		d.stored, d.needed = d.stored-int64(len(batch)), footprint{}
	}
	switch {
	case out.Err != nil || d.next >= d.until:
		d.replies, d.stored = nil, 0
	case len(r.batches) == 0:
		d.replies[0], d.replies = nil, d.replies[1:]
	}
	seen.addRecords(slab.Records)
	d.estimator.learn(seen)
	out.Records = slab.Records
	return out
}

func (d *FetchDecoder) decodeBatch(out *Fetched, slab *logformat.Slab, seen *sample, batch []byte) error {
	h, err := recordbatch.ParseHeader(batch)
	if err != nil {
		return err
	}
	if d.engine.SkipBrokerCRC {
		rawfetch.SetCRC(batch)
	}
	aborted, err := d.replies[0].frontAborted(h, batch)
	switch {
	case err != nil:
		return err
	case aborted || h.LastOffset < d.next:
		err = recordbatch.Verify(batch)
	default:
		records, inflated := len(slab.Records), slab.Decompressed()
		if err = d.decoder.Decode(slab, batch, d.next, d.until); err != nil {
			return err
		}
		inflated = slab.Decompressed() - inflated
		seen.add(h, inflated)
		if d.engine.BatchMetrics {
			out.Batches = append(out.Batches, batchMetrics(h, len(slab.Records)-records, inflated))
		}
	}
	if err == nil {
		d.advance(out, h.LastOffset+1, h.LeaderEpoch)
	}
	return err
}

func (d *FetchDecoder) advance(out *Fetched, next int64, epoch int32) {
	if next = min(next, d.until); next > d.next {
		d.next, out.Next, out.Epoch = next, next, epoch
	}
}

// frontAborted reports whether the reply's first remaining batch was aborted. It
// remembers the answer, because decoding may be retried and the filter must see each
// batch only once.
func (r *reply) frontAborted(h recordbatch.Header, batch []byte) (_ bool, err error) {
	if r.filter != nil && !r.front.decided {
		marker := recordbatch.NoMarker
		if h.Control() {
			if marker, err = recordbatch.ParseMarker(batch); err != nil {
				return false, err
			}
		}
		r.front.decided, r.front.aborted = true, r.filter.Drop(h, marker)
	}
	return r.front.aborted, nil
}

// decodeAsFranzGo lets franz-go judge a batch that recordbatch has refused, since
// the broker is the last resort and franz-go is more lenient. The refusal stands
// if the batch may be aborted, or if franz-go would drop some of it in silence.
func (d *FetchDecoder) decodeAsFranzGo(out *Fetched, slab *logformat.Slab, batch []byte, refusal error) error {
	if r := d.replies[0]; r.filter != nil && (!r.front.decided || r.front.aborted) {
		return refusal
	}
	part, next := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: d.next, Topic: d.decoder.Topic, Partition: d.decoder.Partition},
		&kmsg.FetchResponseTopicPartition{Partition: d.decoder.Partition, RecordBatches: batch},
		cmp.Or[kgo.Decompressor](d.decoder.Decompressor, logformat.Codecs{Limit: wire.MaxDecompressedSize}), nil)
	last, epoch := rawfetch.End(batch)
	if part.Err != nil || next <= max(last, d.next) {
		return cmp.Or(part.Err, refusal)
	}
	for _, r := range part.Records {
		if r.Offset < d.until {
			slab.Records = append(slab.Records, r)
		}
	}
	d.advance(out, next, epoch)
	return nil
}
