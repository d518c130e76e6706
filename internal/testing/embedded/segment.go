package embedded

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A Segment is one upload, as the broker knows it.
type Segment struct {
	remotereader.Segment
	State segmeta.State

	// Keys names its objects in the order of upload, the log first. It is empty
	// for an adopted segment.
	Keys []string
}

type segment struct {
	Segment
	offsetIndex []byte
	uploadEpoch int32
	liveEnd     int64 // the first offset that is past it or off the lineage
}

// UploadOptions vary an upload. The zero value is a healthy one.
type UploadOptions struct {
	// Layout replaces Options.Layout, for example to change the encryption key.
	Layout upload.Layout

	// CustomMetadata is published with the finished copy.
	CustomMetadata []byte

	// Unfinished writes the objects but leaves the copy at started, until
	// FinishSegment.
	Unfinished bool

	// NoTxnIndexEmpty never sets that flag, like a broker before 4.0.
	NoTxnIndexEmpty bool

	// Edit may damage the files on their way to the bucket. The published
	// metadata and the broker's log stay as they were, but location hints come
	// from the edited offset index.
	Edit func(*upload.Files)
}

// Upload copies the offsets from first to last, inclusive, to the bucket as one
// segment, and publishes it. The range must hold a batch and divide none. It
// may overlap other segments and reach past the last stable offset. No log
// start moves.
func (p *Partition) Upload(first, last int64, opts UploadOptions) (Segment, error) {
	if err := p.mirror(); err != nil {
		return Segment{}, err
	}
	return p.upload(first, last, opts)
}

func (p *Partition) upload(first, last int64, opts UploadOptions) (Segment, error) {
	s, files, err := p.cut(first, last)
	if err != nil {
		return Segment{}, err
	}
	files.Log = bytes.Clone(files.Log)
	files.OffsetIndex, files.TimeIndex, s.MaxTimestamp = upload.Index(files.Log, first)
	s.TxnIndexEmpty = files.TxnIndex == nil && !opts.NoTxnIndexEmpty
	if opts.Edit != nil {
		opts.Edit(&files)
	}
	objects := cmp.Or(opts.Layout, p.c.opts.Layout).Objects(s.Segment.Segment, files)

	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	s.offsetIndex = files.OffsetIndex
	s.liveEnd = p.lineage.liveEnd(s.Segment.Segment)
	p.segments = append(p.segments, s)
	p.c.publish(segmeta.Record{Kind: segmeta.KindSegment, Segment: s.Segment.Segment}, s.uploadEpoch)
	for _, object := range objects {
		p.c.bucket.store.Put(object.Key, object.Data)
		s.Keys = append(s.Keys, object.Key)
	}
	s.CustomMetadata = opts.CustomMetadata
	if !opts.Unfinished {
		p.move(s, segmeta.CopyFinished)
	}
	return s.Segment, nil
}

// cut gathers what an upload needs from under the lock.
func (p *Partition) cut(first, last int64) (*segment, upload.Files, error) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	data := p.log.bytes(first, last+1)
	switch {
	case first < 0 || last >= p.log.end || len(data) == 0:
		return nil, upload.Files{}, fmt.Errorf("uploading %s: offsets %d to %d are not batches of a log that ends at %d", p.id, first, last, p.log.end)
	case p.log.splits(first) || p.log.splits(last+1):
		return nil, upload.Files{}, fmt.Errorf("uploading %s: offsets %d to %d divide a batch", p.id, first, last)
	}
	s := &segment{uploadEpoch: p.lineage.current()}
	s.Segment.Segment = remotereader.Segment{
		Partition: p.id, ID: p.c.newID(), StartOffset: first, EndOffset: last,
		Size: int64(len(data)), Epochs: p.lineage.between(first, last),
	}
	aborts := p.log.abortsFrom(first)
	if n := slices.IndexFunc(aborts, func(txn recordbatch.TxnEntry) bool { return txn.LastOffset > last }); n >= 0 {
		aborts = aborts[:n]
	}
	return s, upload.Files{
		Log:        data,
		TxnIndex:   upload.TxnIndex(aborts),
		EpochIndex: upload.EpochIndex(p.lineage.between(min(first, p.logStart), last)),
		Snapshot:   emptySnapshot(),
	}, nil
}

// emptySnapshot is a producer snapshot of no producers, which is what a broker
// that lost its snapshots uploads.
func emptySnapshot() []byte {
	count := make([]byte, 4)
	sum := crc32.Checksum(count, crc32.MakeTable(crc32.Castagnoli))
	return append(binary.BigEndian.AppendUint32([]byte{0, 1}, sum), count...)
}

// Adopt tells the broker of a finished segment that someone else uploaded and
// published. Adopt segments after building the log, since the lineage decides
// how much of each is live.
func (p *Partition) Adopt(s remotereader.Segment, offsetIndex []byte) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.segments = append(p.segments, &segment{
		Segment:     Segment{Segment: s, State: segmeta.CopyFinished},
		offsetIndex: offsetIndex, uploadEpoch: p.lineage.current(), liveEnd: p.lineage.liveEnd(s),
	})
	p.updateTieredEnd()
}

// FinishSegment completes an Unfinished upload.
func (p *Partition) FinishSegment(id remotereader.UUID) error {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for _, s := range p.segments {
		if s.ID == id && s.State == segmeta.CopyStarted {
			p.move(s, segmeta.CopyFinished)
			return nil
		}
	}
	return fmt.Errorf("%s has no unfinished segment %s", p.id, id)
}

// DeleteSegment publishes a segment's deletion and removes its objects. To act
// as retention does, move the log start past the segment first.
func (p *Partition) DeleteSegment(id remotereader.UUID) error {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for _, s := range p.segments {
		if s.ID == id && s.State != segmeta.DeleteFinished {
			p.move(s, segmeta.DeleteStarted)
			for _, key := range s.Keys {
				p.c.bucket.store.Delete(key)
			}
			p.move(s, segmeta.DeleteFinished)
			p.updateTieredEnd()
			return nil
		}
	}
	return fmt.Errorf("%s has no segment %s", p.id, id)
}

// Segments returns every segment in the order of upload, deleted ones included.
func (p *Partition) Segments() []Segment {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	segments := make([]Segment, len(p.segments))
	for i, s := range p.segments {
		segments[i] = s.Segment
	}
	return segments
}

// The callers of the remaining methods hold mu.

func (p *Partition) move(s *segment, state segmeta.State) {
	s.State = state
	p.c.publish(segmeta.Record{Kind: segmeta.KindUpdate, Segment: s.Segment.Segment, State: state}, s.uploadEpoch)
	if s.readable() {
		p.tieredEnd = max(p.tieredEnd, s.liveEnd)
	}
}

func (p *Partition) updateTieredEnd() {
	p.tieredEnd = 0
	for _, s := range p.segments {
		if s.readable() {
			p.tieredEnd = max(p.tieredEnd, s.liveEnd)
		}
	}
}

// segmentAt returns the segment in a given state that holds offset on the
// lineage and reaches furthest, or nil.
func (p *Partition) segmentAt(offset int64, state segmeta.State) (best *segment) {
	if p.c.opts.Metadata == Sidecar || state == segmeta.CopyFinished && offset >= p.tieredEnd {
		return nil
	}
	for _, s := range p.segments {
		if s.State == state && s.StartOffset <= offset && offset < s.liveEnd && (best == nil || s.liveEnd >= best.liveEnd) {
			best = s
		}
	}
	return best
}

func (s *segment) readable() bool {
	return s.State == segmeta.CopyFinished && s.liveEnd > s.StartOffset
}
