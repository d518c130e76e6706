package pipeline

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

const batchesPerSegment = 256

// endless is a log, made as it is read, that holds one transaction of one-record
// batches, and then a segment with its marker. It has no indexes.
type endless struct {
	Source
	batch    []byte
	segments int64
	commit   bool
}

func (l *endless) marker() []byte {
	return batchtest.Marker(l.segments*batchesPerSegment, 0, 1, 0, l.commit)
}

func (l *endless) Locate(_ context.Context, offset int64) (locate.Location, error) {
	start := offset - offset%batchesPerSegment
	s := remotereader.Segment{StartOffset: start, EndOffset: start + batchesPerSegment - 1, Size: batchesPerSegment * int64(len(l.batch))}
	if start == l.segments*batchesPerSegment {
		s.EndOffset, s.Size = start, int64(len(l.marker()))
	}
	if offset > s.EndOffset {
		return locate.Location{}, locate.ErrNotTiered
	}
	return locate.Location{Segment: s, From: offset, Until: s.EndOffset + 1, Position: -1}, nil
}

func (l *endless) Open(_ context.Context, s remotereader.Segment) (remotereader.SegmentReader, error) {
	return endlessSegment{l, s}, nil
}

type endlessSegment struct {
	log *endless
	remotereader.Segment
}

func (endlessSegment) Name() string     { return "endless" }
func (endlessSegment) ChunkSize() int64 { return 1 }

func (endlessSegment) ReadIndex(context.Context, remotereader.Index) ([]byte, error) {
	return nil, remotereader.ErrMissing
}

func (s endlessSegment) ReadLog(_ context.Context, p []byte, pos int64) error {
	if s.StartOffset == s.EndOffset {
		copy(p, s.log.marker()[pos:])
		return nil
	}
	for size := int64(len(s.log.batch)); len(p) > 0; {
		n := copy(p, s.log.batch[pos%size:])
		if pos%size < 8 {
			copy(p, binary.BigEndian.AppendUint64(nil, uint64(s.StartOffset+pos/size))[pos%size:])
		}
		p, pos = p[n:], pos+int64(n)
	}
	return nil
}

func TestBudgetHoldsAcrossAHugeTransaction(t *testing.T) {
	const budget = 32 << 20
	size := int64(300e6)
	if os.Getenv("CI") == "true" && !testing.Short() {
		size = 10e9
	}
	batch := batchtest.Batch{ProducerID: 1, Transactional: true, Records: []batchtest.Record{{Value: make([]byte, 100_000)}}}.Bytes()
	for _, commit := range []bool{true, false} {
		log := &endless{batch: batch, segments: 1 + size/(batchesPerSegment*int64(len(batch))), commit: commit}
		e := New(Config{Reader: log, Memory: budget, Reuse: true})
		var records, aborted, peak int64
		err := e.Read(t.Context(), log, Request{Until: 1 << 62, Committed: true}, func(c *Chunk) {
			records, aborted, peak = records+int64(len(c.Records)), aborted+c.Skipped.Aborted, max(peak, e.InUse())
			c.Discard()
		})
		if !commit {
			records, aborted = aborted, records
		}
		if !errors.Is(err, locate.ErrNotTiered) || records != log.segments*batchesPerSegment || aborted != 0 || peak > budget || e.InUse() != 0 {
			t.Errorf("commit=%v: %v after %d and %d offsets, with up to %d bytes in use and %d left", commit, err, records, aborted, peak, e.InUse())
		}
	}
}

func TestHeaderCannotSizeAnAllocation(t *testing.T) {
	for name, edit := range map[string]func(batch []byte){
		"length": func(batch []byte) { binary.BigEndian.PutUint32(batch[8:], wire.MaxBatchSize-100) },
		"count":  func(batch []byte) { binary.BigEndian.PutUint32(batch[57:], wire.MaxRecords) },
	} {
		log := &endless{batch: batchtest.Batch{Records: make([]batchtest.Record, 1)}.Bytes(), segments: 1}
		edit(log.batch)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := New(Config{Reader: log, Memory: 32 << 20}).Read(t.Context(), log, Request{Until: 1 << 62}, (*Chunk).Discard)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, recordbatch.ErrCorrupt) || allocated > 8<<20 {
			t.Errorf("a huge %s: %v, after allocating %d bytes", name, err, allocated)
		}
	}
}

func TestQuotaServesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuota(10)
		q.add(6)
		granted := make(chan int64, 3)
		impatient, giveUp := context.WithCancel(t.Context())
		for i, n := range []int64{8, 25, 1} {
			go func() {
				if q.acquire([]context.Context{impatient, t.Context(), t.Context()}[i], n) == nil {
					granted <- n
				}
			}()
			synctest.Wait()
		}
		giveUp()
		if synctest.Wait(); len(granted) > 0 || q.try(1) {
			t.Fatal("a small request overtook a large one")
		}
		q.add(-6)
		if synctest.Wait(); len(granted) != 1 || <-granted != 25 {
			t.Fatal("a request larger than the quota was not granted alone")
		}
		if q.add(-25); <-granted != 1 || q.inUse() != 1 {
			t.Errorf("%d in use", q.inUse())
		}
	})
}

// shrunken is a log whose tier a locator no longer names.
type shrunken struct {
	*endless
	asked int
}

func (*shrunken) Locate(context.Context, int64) (locate.Location, error) {
	return locate.Location{}, locate.ErrNotTiered
}

func (s *shrunken) AbortedAcross(ctx context.Context, _ int64) ([]recordbatch.AbortedTxn, bool, error) {
	if s.asked++; s.asked > 10 {
		return nil, false, errors.New("asked in a loop")
	}
	return nil, true, ctx.Err()
}

func (s *shrunken) ReadLocal(context.Context, int64) ([]byte, error) {
	return slices.Concat(s.batch, s.marker()), nil
}

func TestProofWhenTheTierEndsBeforeTheHeldBatches(t *testing.T) {
	log := &shrunken{endless: &endless{segments: 1}}
	log.batch = batchtest.Batch{ProducerID: 1, Transactional: true, Records: make([]batchtest.Record, 5)}.Bytes()
	p := newProver(New(Config{Reader: log, Memory: 1 << 20}), log)
	if aborted, stable, err := p.prove(t.Context(), 0, 5); err != nil || stable < 5 || len(aborted) != 1 {
		t.Errorf("%v aborted below %d: %v", aborted, stable, err)
	}
}
