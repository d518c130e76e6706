// Package rebatch turns the source's batches into the target's. It passes them whole, joins small ones, or
// encodes their records again.
package rebatch

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/recordbatch"
)

const (
	// fullBatchBytes is the size, before compression, at which a new batch is closed.
	fullBatchBytes = 1 << 20

	tinyBatchBytes = 2 << 10
)

// A Builder turns consecutive batches of one partition into batches for the target. It leaves it to its
// caller to number them, so builders can work ahead on any core.
type Builder struct {
	target     *target.Limits
	cores      *Cores
	batchLimit int
	now        int64 // in milliseconds

	// sendCost is the processor time that is worth spending to save sending a batch by itself.
	sendCost time.Duration

	// Rivals are the batches that earlier runs may still have on their way, in place of the next one.
	Rivals []progress.PendingBatch

	Open   *Batch // nil if there is none
	buffer *[fullBatchBytes]byte

	// These are of the stored batch that the open one's last record came from.
	epoch int32
	codec kgo.CompressionCodecType

	// newest is the latest timestamp so far that is not in the future, and newestAtOpen was
	// that once the open batch had its first record.
	newest, newestAtOpen int64

	closed      []*Batch
	ClosedBytes int // of those that are not borrowed
}

// NewBuilder returns one that joins batches where that takes less processor time than sendCost.
func NewBuilder(t *target.Limits, c *Cores, sendCost time.Duration, rivals []progress.PendingBatch) *Builder {
	return &Builder{target: t, cores: c, batchLimit: int(t.BatchLimit()), now: time.Now().UnixMilli(), sendCost: sendCost, Rivals: rivals}
}

// AddStored adds a batch of the source. If the target cannot take one of its records, it adds those
// before it. It calls drain whenever it has closed a batch, since a small one can inflate to many.
func (u *Builder) AddStored(stored input.Batch, drain func() error) error {
	codec := kgo.CompressionCodecType(stored.Attributes & codecBits)
	switch {
	case !u.canSendWhole(stored, codec):
	case !u.betterJoined(stored.Size, codec):
		u.Close()
		u.emit(wholeBatch(stored))
		return drain()
	case u.join(stored, codec):
		return drain()
	}
	records, err := stored.Records()
	for _, r := range records {
		closed := len(u.closed)
		if err := u.add(r, codec); err != nil {
			return RefusalOf(r.Topic, r.Partition, r.Offset, err)
		}
		if len(u.closed) > closed {
			if err := drain(); err != nil {
				return err
			}
		}
	}
	return err
}

// RefusalOf names the record that the target cannot take.
func RefusalOf(topic string, partition int32, offset int64, why error) error {
	return fmt.Errorf("cannot copy offset %d of %s-%d: %w, and run the copy again", offset, topic, partition, why)
}

// canSendWhole reports whether a stored batch needs only a new header. Under LogAppendTime, its records
// have other timestamps than readers see. A compacted target needs each record's key checked.
func (u *Builder) canSendWhole(b input.Batch, codec kgo.CompressionCodecType) bool {
	return b.Size <= u.batchLimit && !b.Cut && !b.Aborted && !b.Control() &&
		int64(b.Count) == b.LastOffset+1-b.BaseOffset && b.Attributes&(logAppendTime|deleteHorizon) == 0 &&
		u.target.CodecFor(codec) == codec && !u.target.Compacted && len(u.Rivals) == 0 &&
		u.target.TimeRefusal(b.BaseTimestamp, u.now) == nil && u.target.TimeRefusal(b.MaxTimestamp, u.now) == nil
}

// rebuildCosts is about the time that a stored byte takes to decode and encode again, by codec.
var rebuildCosts = [...]time.Duration{kgo.CodecNone: 1, kgo.CodecGzip: 60, kgo.CodecSnappy: 6, kgo.CodecLz4: 6, kgo.CodecZstd: 25}

// betterJoined weighs that against sending a batch by itself. A broker's own work for each batch
// settles it for the smallest.
func (u *Builder) betterJoined(size int, codec kgo.CompressionCodecType) bool {
	full := u.full()
	return size < min(tinyBatchBytes, full/4) || size < full/4 && time.Duration(size)*rebuildCosts[codec] < u.sendCost
}

// add puts a record into the open batch, or says why it fits none.
func (u *Builder) add(r *kgo.Record, codec kgo.CompressionCodecType) error {
	if err := u.target.Refusal(r, u.now); err != nil {
		return err
	}
	stamp := r.Timestamp.UnixMilli()
	if u.makeRoom(maxSize(r), stamp, r.Offset); u.Open == nil {
		u.Open = u.draft(stamp)
	}
	u.Open.add(r)
	if u.epoch, u.codec = r.LeaderEpoch, codec; len(u.Open.Data) > u.batchLimit { // so the record is alone
		b := u.seal()
		if len(b.Data) > u.batchLimit {
			return u.target.SizeRefusal(len(b.Data))
		}
		u.emit(b)
	}
	return nil
}

// full returns the size at which a new batch is closed.
func (u *Builder) full() int { return min(u.batchLimit, fullBatchBytes) }

// makeRoom closes the open batch, unless so many more bytes can go in it, from an offset and up to a timestamp.
func (u *Builder) makeRoom(size int, stamp, offset int64) {
	if stamp <= u.now {
		u.newest = max(u.newest, stamp)
	}
	switch b := u.Open; {
	case b == nil:
	case len(b.Data)+size > u.full():
		u.Close()
	case (u.newest-u.newestAtOpen > u.target.BatchMillis || u.mistaken(b.Records+1, offset+1)) && !u.MustGrow():
		u.Close()
	}
}

// draft returns a batch with no records yet.
func (u *Builder) draft(stamp int64) *Batch {
	if u.buffer == nil {
		u.buffer = draftBuffers.Get().(*[fullBatchBytes]byte)
	}
	u.newestAtOpen = u.newest
	return &Batch{Data: u.buffer[:recordbatch.HeaderSize], baseTimestamp: stamp, MaxTimestamp: stamp}
}

// mistaken reports whether a next batch of so many records, which ends before the source's offset
// from, would look like a rival that holds other records. That happens where the source has been
// compacted or trimmed since the rival's run.
func (u *Builder) mistaken(records int32, from int64) bool {
	return slices.ContainsFunc(u.Rivals, func(b progress.PendingBatch) bool { return b.Records == records && b.From != from })
}

// MustGrow reports whether the open batch should wait for another record.
func (u *Builder) MustGrow() bool { return u.Open != nil && u.mistaken(u.Open.Records, u.Open.From) }

// Close ends the open batch, if there is one.
func (u *Builder) Close() {
	if u.Open != nil {
		u.emit(u.seal())
	}
}

func (u *Builder) seal() *Batch {
	b := u.Open
	b.LeaderEpoch, b.Size = KnownEpoch(u.epoch), int64(len(b.Data))
	defer u.cores.compress()()
	b.compress(u.target.CodecFor(u.codec), u.batchLimit)
	draftBuffers.Put(u.buffer)
	u.Open, u.buffer = nil, nil
	return b
}

func (u *Builder) emit(b *Batch) {
	if u.closed, u.Rivals = append(u.closed, b), nil; !b.borrowed {
		u.ClosedBytes += len(b.Data)
	}
}

// TakeClosed returns the batches that have been closed since the last call.
func (u *Builder) TakeClosed() (closed []*Batch) {
	closed, u.closed, u.ClosedBytes = u.closed, nil, 0
	return closed
}
