package pipeline

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

// oneSegment is a log in memory, with no indexes.
type oneSegment struct {
	Source
	endlessSegment
	data    []byte
	lineage leader.Lineage
}

func (l *oneSegment) Locate(_ context.Context, offset int64) (locate.Location, error) {
	if offset > l.EndOffset {
		return locate.Location{}, locate.ErrNotTiered
	}
	return locate.Location{Segment: l.Segment, From: offset, Until: l.EndOffset + 1, Position: -1, Lineage: l.lineage}, nil
}

func (l *oneSegment) Open(context.Context, remotereader.Segment) (remotereader.SegmentReader, error) {
	return l, nil
}

func (l *oneSegment) ReadLog(_ context.Context, p []byte, pos int64) error {
	copy(p, l.data[pos:])
	return nil
}

// smallBatches has gaps, elections, headers, compression and transactions among plain batches.
func smallBatches(random *rand.Rand) (l *oneSegment, starts []int) {
	l = &oneSegment{lineage: leader.Lineage{{}}}
	rarely := func() bool { return random.IntN(40) == 0 }
	var next int64
	var epoch int32
	for range 600 {
		if rarely() {
			next += random.Int64N(3)
		}
		if rarely() {
			epoch++
			l.lineage = append(l.lineage, remotereader.EpochStart{Epoch: epoch, Offset: next})
		}
		b := batchtest.Batch{BaseOffset: next, LeaderEpoch: epoch, ProducerID: 1, Transactional: rarely()}
		if rarely() {
			b.Codec = kgo.CodecLz4
		}
		for range 1 + random.IntN(2) {
			r := batchtest.Record{Timestamp: next, Value: batchtest.JSONValue(random, random.IntN(100))}
			if rarely() {
				r.Headers = make([]kgo.RecordHeader, random.IntN(2000))
			}
			b.Records, next = append(b.Records, r), next+1
		}
		starts, l.data = append(starts, len(l.data)), append(l.data, b.Bytes()...)
		if b.Transactional {
			l.data, next = append(l.data, batchtest.Marker(next, epoch, 1, 0, random.IntN(2) == 0)...), next+1
		}
	}
	l.Segment = remotereader.Segment{EndOffset: next - 1, Size: int64(len(l.data))}
	return l, starts
}

func TestJoinedBatchesGiveWhatTheyWouldApart(t *testing.T) {
	seeds := uint64(300)
	if testing.Short() {
		seeds = 50
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		log, starts := smallBatches(random)
		request := Request{From: random.Int64N(100), Until: log.EndOffset + 10 - random.Int64N(100), Committed: seed%2 == 0}
		if seed%3 != 0 {
			log.data[starts[random.IntN(len(starts))]+random.IntN(68)] ^= 1 << random.IntN(8)
		}
		type outcome struct {
			records []*kgo.Record
			skipped Skipped
			end     string
		}
		read := func(apart bool) (got outcome) {
			e := New(Config{Reader: log, Memory: 1 << 20 << (seed % 5), BatchMetrics: apart})
			next, epoch := request.From, int32(-1)
			err := e.Read(t.Context(), log, request, func(c *Chunk) {
				got.records, next, epoch = append(got.records, c.Records...), c.Next, c.Epoch
				got.skipped = Skipped{got.skipped.Aborted + c.Skipped.Aborted, got.skipped.Control + c.Skipped.Control, got.skipped.Compacted + c.Skipped.Compacted}
				c.Consumed()
			})
			got.end = fmt.Sprintf("offset %d of epoch %d, with %d bytes in use: %v", next, epoch, e.InUse(), err)
			return got
		}
		if got, want := read(false), read(true); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: %d records and %+v to %s, want %d and %+v to %s", seed, len(got.records), got.skipped, got.end, len(want.records), want.skipped, want.end)
		}
	}
}
