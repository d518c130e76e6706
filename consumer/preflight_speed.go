package consumer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/iostats"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/remotereader"
)

const (
	// The sample ends with the first records after sampleTime, or at samplePatience.
	sampleTime       = 2 * time.Second
	samplePatience   = 10 * time.Second
	samplePartitions = 32 // at a time
)

type speed struct{ bytesPerSecond, requestsPerByte float64 }

// measure reads the start of some healthy partitions, as the run would.
func (f *preflight) measure(ctx context.Context) speed {
	var counters iostats.Counters
	var read, delivered atomic.Int64
	ctx, cancel := context.WithTimeout(iostats.With(ctx, &counters), samplePatience)
	defer cancel()
	f.c.engine.Reader = meteredReader{f.reader, &read}

	healthy := slices.DeleteFunc(slices.Clone(f.surveys), func(s *survey) bool {
		return len(s.marks) == 0 || len(s.problems) > 0 || s.failure != nil
	})
	began := time.Now()
	var group errgroup.Group
	group.SetLimit(samplePartitions)
	for _, s := range healthy {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			next := s.From
			err := f.c.engine.Read(ctx, s.locator, s.From, s.TierEnd, func(chunk *pipeline.Chunk) {
				next = chunk.Next
				delivered.Add(int64(mark{chunk.Location.Segment, chunk.From, chunk.Next}.bytes()))
				chunk.Discard()
				if time.Since(began) >= sampleTime {
					cancel()
				}
			})
			if err != nil && ctx.Err() == nil && !errors.Is(err, locate.ErrNotTiered) {
				s.note(storageError(s.Topic, s.Partition, next, err))
			}
			return nil
		})
	}
	_ = group.Wait() // each failure has been noted
	if read.Load() == 0 {
		return speed{}
	}
	return speed{
		bytesPerSecond:  float64(delivered.Load()) / max(time.Since(began), time.Microsecond).Seconds(),
		requestsPerByte: float64(counters.Requests.Load()) / float64(read.Load()),
	}
}

// A meteredReader counts the bytes of log that are asked for, which run ahead of
// those delivered.
type meteredReader struct {
	remotereader.RemoteStorageReader
	bytes *atomic.Int64
}

type meteredSegment struct {
	remotereader.SegmentReader
	bytes *atomic.Int64
}

func (r meteredReader) Open(ctx context.Context, segment remotereader.Segment) (remotereader.SegmentReader, error) {
	opened, err := r.RemoteStorageReader.Open(ctx, segment)
	return meteredSegment{opened, r.bytes}, err
}

func (s meteredSegment) ReadLog(ctx context.Context, p []byte, pos int64) error {
	s.bytes.Add(int64(len(p)))
	return s.SegmentReader.ReadLog(ctx, p, pos)
}
