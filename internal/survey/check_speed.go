package survey

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier"
)

const (
	// The sample ends with the first records after sampleTime, or at sampleTimeout.
	sampleTime       = 2 * time.Second
	sampleTimeout    = 10 * time.Second
	samplePartitions = 32 // at a time
)

type speed struct{ bytesPerSecond, requestsPerByte float64 }

// measure reads the start of some healthy partitions, as the run would.
func (f *preflight) measure(ctx context.Context) speed {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	healthy := slices.DeleteFunc(slices.Clone(f.checks), func(s *partitionCheck) bool {
		return len(s.runs) == 0 || len(s.problems) > 0 || s.failure != nil
	})
	before, began := f.tier.Stats(), time.Now()
	var delivered atomic.Int64
	var group errgroup.Group
	group.SetLimit(samplePartitions)
	for _, s := range healthy {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			s.sample(ctx, func(bytes float64) {
				if delivered.Add(int64(bytes)); time.Since(began) >= sampleTime {
					cancel()
				}
			})
			return nil
		})
	}
	_ = group.Wait() // each failure has been noted
	after := f.tier.Stats()
	if after.Requested == before.Requested {
		return speed{}
	}
	return speed{
		bytesPerSecond:  float64(delivered.Load()) / max(time.Since(began), time.Microsecond).Seconds(),
		requestsPerByte: float64(after.Requests-before.Requests) / float64(after.Requested-before.Requested),
	}
}

// sample reads the partition's tiered part until ctx ends, and counts the bytes of log.
func (s *partitionCheck) sample(ctx context.Context, count func(bytes float64)) {
	cursor := s.tier.Open(s.log.Partition, tier.Request{From: kgo.EpochOffset{Epoch: -1, Offset: s.From}, Until: s.TierEnd, Committed: s.log.Committed})
	defer cursor.Close()
	for ctx.Err() == nil {
		step, err := cursor.Next(ctx)
		if chunk := step.Chunk; chunk != nil {
			count(segmentRun{chunk.Location.Segment, chunk.From, chunk.Next}.bytes())
			chunk.Discard()
			continue
		}
		if step.Undecided != nil {
			s.addError(step.Undecided)
		} else if ctx.Err() == nil && !errors.Is(err, io.EOF) && !errors.Is(err, tier.ErrLeftLog) {
			s.addError(err)
		}
		return
	}
}
