package topiccopy

import (
	"context"
	"errors"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/job/topiccopy/internal/produce"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const (
	// paddingRate is the offsets a second that docs/performance.md gives for one broker.
	paddingRate = 7_000_000

	// Before a copy begins, it looks for gaps in about the first sampleBytes of the topic, and in each
	// partition's last sampleOffsets.
	sampleBytes   = 256 << 20
	sampleOffsets = 1000
	samplesAtOnce = 16
)

// refuseGaps names each partition in which a sample shows a gap. It reads all of a compacted topic.
func (r *run) refuseGaps(ctx context.Context) error {
	ranges := r.planned.RangesLeft()
	if !r.KeepOffsets || r.resumed || len(ranges) == 0 {
		return nil
	}
	if err := r.Source.Begin(ctx, ranges); err != nil {
		return err
	}
	limit := sampleBytes / int64(len(ranges))
	if r.source.Configs.HasPolicy("compact") {
		limit = tier.Unbounded
	}
	var samples errgroup.Group
	samples.SetLimit(samplesAtOnce)
	failures := make([]error, len(ranges))
	for i, rg := range ranges {
		samples.Go(func() error {
			read, err := findGap(ctx, r.Source, rg, limit)
			if rg.From, rg.LeaderEpoch = max(read, *rg.Until-sampleOffsets), nil; err == nil && rg.From < *rg.Until && *rg.Until != tier.OpenEnd {
				_, err = findGap(ctx, r.Source, rg, limit)
			}
			failures[i] = err
			return nil
		})
	}
	_ = samples.Wait()
	return errors.Join(failures...)
}

var errEnough = errors.New("enough has been read")

// findGap reads about limit bytes of a range, and returns the offset that it reached.
func findGap(ctx context.Context, source input.Reader, r consumer.Range, limit int64) (next int64, err error) {
	next = r.From
	err = source.Read(ctx, r, func(c input.Chunk) error {
		if err := c.Await(); err != nil {
			return err
		}
		for b := range c.Batches {
			if limit -= int64(b.Size); !b.Cut && !b.Aborted && !b.Control() && b.BaseOffset == next && int64(b.Count) == b.LastOffset+1-next {
				next = b.LastOffset + 1
				continue
			}
			records, err := b.Records()
			if err != nil {
				return err
			}
			for _, record := range records {
				if record.Offset == next {
					next++
				}
			}
		}
		switch {
		case next < min(c.Next.Offset, *r.Until):
			return produce.GapError(r.Topic, r.Partition, next)
		case limit <= 0:
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return next, err
}

// placeRanges says where each range of a new job begins in the target. To keep offsets, it moves an
// empty partition back to the target's end, from where it is padded.
func (r *run) placeRanges(spans map[int32]target.Span) {
	for i := range r.planned.Partitions {
		part := &r.planned.Partitions[i]
		span := spans[part.Partition]
		part.TargetStart, part.TargetOffset = span.End, span.End
		ours := r.Shards == nil || part.Unfinished() && len(r.shardsBefore(part.Partition)) == 0
		if r.KeepOffsets && ours && span.Start == span.End && span.End < part.Start {
			part.From, part.TargetStart, part.Padded = span.End, part.Start, true
		}
	}
}

// paddingLeft returns about how many offsets the run is to pad.
func (r *run) paddingLeft() (offsets int64) {
	for _, part := range r.planned.Partitions {
		if r.resumed {
			offsets += max(part.Start-part.From, 0)
		} else if r.KeepOffsets && r.Append == "" && len(r.shardsBefore(part.Partition)) == 0 && !r.onlyCreates() {
			offsets += part.Start
		}
	}
	return offsets
}

func announcePadding(log input.Log, offsets int64) {
	if offsets > 0 {
		log.Infof("to keep offsets, the target is first padded with %s of them: %s that no reader is given, and that is then deleted; "+
			"this takes about %v, at %d million offsets a second", humanize.Comma(offsets), humanize.IBytes(uint64(offsets)*rebatch.PaddingBytes),
			time.Duration(offsets/paddingRate+1)*time.Second, paddingRate/1_000_000)
	}
}
