package topiccopy

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/recordbatch"
)

const (
	// fullBatchBytes is the size, before compression, at which a new batch is closed.
	fullBatchBytes = 1 << 20

	tinyBatchBytes = 2 << 10
)

// A builder turns consecutive batches of one partition into batches for the target. It passes
// them whole where it can, and otherwise puts their records into new ones. It leaves it to a
// writer to number them, so builders can work ahead on any core.
type builder struct {
	target     *target
	cores      *cores
	batchLimit int
	now        int64 // in milliseconds

	// sendCost is the processor time that is worth spending to save sending a batch by itself.
	sendCost time.Duration

	// rivals are the batches that earlier runs may still have on their way, in place of the next one.
	rivals []pendingBatch

	open   *batch // nil if there is none
	buffer *[fullBatchBytes]byte

	// These are of the stored batch that the open one's last record came from.
	epoch int32
	codec kgo.CompressionCodecType

	// newest is the latest timestamp so far that is not in the future, and newestAtOpen was
	// that once the open batch had its first record.
	newest, newestAtOpen int64

	closed      []*batch
	closedBytes int // of those that are not borrowed
}

func newBuilder(t *target, c *cores, sendCost time.Duration, rivals []pendingBatch) *builder {
	return &builder{target: t, cores: c, batchLimit: int(t.batchLimit()), now: time.Now().UnixMilli(), sendCost: sendCost, rivals: rivals}
}

// addStored adds a batch of the source. If the target cannot take one of its records, it adds those
// before it. It calls drain whenever it has closed a batch, since a small one can inflate to many.
func (u *builder) addStored(stored input.Batch, drain func() error) error {
	codec := kgo.CompressionCodecType(stored.Attributes & codecBits)
	switch {
	case !u.canSendWhole(stored, codec):
	case !u.betterJoined(stored.Size, codec):
		u.close()
		u.emit(wholeBatch(stored))
		return drain()
	case u.join(stored, codec):
		return drain()
	}
	records, err := stored.Records()
	for _, r := range records {
		closed := len(u.closed)
		if err := u.add(r, codec); err != nil {
			return refusalOf(r.Topic, r.Partition, r.Offset, err)
		}
		if len(u.closed) > closed {
			if err := drain(); err != nil {
				return err
			}
		}
	}
	return err
}

func refusalOf(topic string, partition int32, offset int64, why error) error {
	return fmt.Errorf("cannot copy offset %d of %s-%d: %w, and run the copy again", offset, topic, partition, why)
}

// canSendWhole reports whether a stored batch needs only a new header. Under LogAppendTime, its records
// have other timestamps than readers see. A compacted target needs each record's key checked.
func (u *builder) canSendWhole(b input.Batch, codec kgo.CompressionCodecType) bool {
	return b.Size <= u.batchLimit && !b.Cut && !b.Aborted && !b.Control() &&
		int64(b.Count) == b.LastOffset+1-b.BaseOffset && b.Attributes&(logAppendTime|deleteHorizon) == 0 &&
		u.target.codecFor(codec) == codec && !u.target.compacted && len(u.rivals) == 0 &&
		u.target.timeRefusal(b.BaseTimestamp, u.now) == nil && u.target.timeRefusal(b.MaxTimestamp, u.now) == nil
}

// rebuildCosts is about the time that a stored byte takes to decode and encode again, by codec.
var rebuildCosts = [...]time.Duration{kgo.CodecNone: 1, kgo.CodecGzip: 60, kgo.CodecSnappy: 6, kgo.CodecLz4: 6, kgo.CodecZstd: 25}

// betterJoined weighs that against sending a batch by itself. A broker's own work for each batch
// settles it for the smallest.
func (u *builder) betterJoined(size int, codec kgo.CompressionCodecType) bool {
	full := u.full()
	return size < min(tinyBatchBytes, full/4) || size < full/4 && time.Duration(size)*rebuildCosts[codec] < u.sendCost
}

// add puts a record into the open batch, or says why it fits none.
func (u *builder) add(r *kgo.Record, codec kgo.CompressionCodecType) error {
	if err := u.target.refusal(r, u.now); err != nil {
		return err
	}
	stamp := r.Timestamp.UnixMilli()
	if u.makeRoom(maxSize(r), stamp, r.Offset); u.open == nil {
		u.open = u.draft(stamp)
	}
	u.open.add(r)
	if u.epoch, u.codec = r.LeaderEpoch, codec; len(u.open.data) > u.batchLimit { // so the record is alone
		b := u.seal()
		if len(b.data) > u.batchLimit {
			return u.target.sizeRefusal(len(b.data))
		}
		u.emit(b)
	}
	return nil
}

// full returns the size at which a new batch is closed.
func (u *builder) full() int { return min(u.batchLimit, fullBatchBytes) }

// makeRoom closes the open batch, unless so many more bytes can go in it, from an offset and up to a timestamp.
func (u *builder) makeRoom(size int, stamp, offset int64) {
	if stamp <= u.now {
		u.newest = max(u.newest, stamp)
	}
	switch b := u.open; {
	case b == nil:
	case len(b.data)+size > u.full():
		u.close()
	case (u.newest-u.newestAtOpen > u.target.batchMillis || u.mistaken(b.Records+1, offset+1)) && !u.mustGrow():
		u.close()
	}
}

// draft returns a batch with no records yet.
func (u *builder) draft(stamp int64) *batch {
	if u.buffer == nil {
		u.buffer = draftBuffers.Get().(*[fullBatchBytes]byte)
	}
	u.newestAtOpen = u.newest
	return &batch{data: u.buffer[:recordbatch.HeaderSize], baseTimestamp: stamp, maxTimestamp: stamp}
}

// mistaken reports whether a next batch of so many records, which ends before the source's offset
// from, would look like a rival that holds other records. That happens where the source has been
// compacted or trimmed since the rival's run.
func (u *builder) mistaken(records int32, from int64) bool {
	return slices.ContainsFunc(u.rivals, func(b pendingBatch) bool { return b.Records == records && b.From != from })
}

// mustGrow reports whether the open batch should wait for another record.
func (u *builder) mustGrow() bool { return u.open != nil && u.mistaken(u.open.Records, u.open.From) }

// close ends the open batch, if there is one.
func (u *builder) close() {
	if u.open != nil {
		u.emit(u.seal())
	}
}

func (u *builder) seal() *batch {
	b := u.open
	b.LeaderEpoch, b.size = knownEpoch(u.epoch), int64(len(b.data))
	defer u.cores.compress()()
	b.compress(u.target.codecFor(u.codec), u.batchLimit)
	draftBuffers.Put(u.buffer)
	u.open, u.buffer = nil, nil
	return b
}

func (u *builder) emit(b *batch) {
	if u.closed, u.rivals = append(u.closed, b), nil; !b.borrowed {
		u.closedBytes += len(b.data)
	}
}

// takeClosed returns the batches that have been closed since the last call.
func (u *builder) takeClosed() (closed []*batch) {
	closed, u.closed, u.closedBytes = u.closed, nil, 0
	return closed
}
