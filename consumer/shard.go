package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

// maxShards is also the most that a Kubernetes indexed Job can run.
const maxShards = 100_000

// NewPlan divides what a client with these options would consume into shards of
// about equal bytes, at most 100,000. The options are those of [NewClient], with
// no group and no [ConsumeRanges]. [Until] is the end by default, and an offset
// past a partition's end goes to that end. Bounds that would give less than was
// asked for are refused, with the errors of [Client.CheckBounds].
//
// The shards together hold each offset once, whatever is produced or tiered
// later. Sizes come from the segments' metadata, and no broker is made to read
// from the tier. A shard is empty if there are too few offsets to go round.
func NewPlan(ctx context.Context, reader remotereader.RemoteStorageReader, shards int, opts ...kgo.Opt) (Plan, error) {
	if shards < 1 || shards > maxShards {
		return Plan{}, fmt.Errorf("a plan has from 1 to %d shards, not %d", maxShards, shards)
	}
	c, err := newPlanner("consumer.NewPlan", reader, opts)
	if err != nil {
		return Plan{}, err
	}
	defer c.Close()

	starts, err := c.planStarts(ctx)
	if err != nil {
		return Plan{}, err
	}
	keys := slices.SortedFunc(maps.Keys(starts), compareKeys)
	stretches := make([][]stretch, len(keys))
	losses := make([]error, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	for i, key := range keys {
		// All stay open to the end, so that they share what is read of the metadata topic.
		locator := c.finder.Track(key)
		defer locator.Close()
		group.Go(func() (err error) {
			stretches[i], err = c.weigh(ctx, locator, starts[key])
			if _, lost := errors.AsType[*LostError](err); lost {
				losses[i] = err
			} else if err != nil {
				return fmt.Errorf("planning %s: %w", key, err)
			}
			return nil
		})
	}
	if err := cmp.Or(group.Wait(), errors.Join(losses...)); err != nil {
		return Plan{}, err
	}
	plan := Plan{Shards: divide(slices.Concat(stretches...), shards)}
	for _, shard := range plan.Shards {
		for i := range shard.Ranges {
			shard.Ranges[i].Isolation, shard.Ranges[i].Stamped = c.isolation(), c.cfg.stamped
		}
	}
	return plan, nil
}

// A stretch is offsets [from, until) of a partition, taken to be of equal size.
type stretch struct {
	partition   remotereader.Partition
	from, until int64
	bytesEach   float64
}

func (s stretch) bytes() float64 { return float64(s.until-s.from) * s.bytesEach }

// weigh returns stretches that cover a partition from start to its bound.
func (c *Client) weigh(ctx context.Context, locator *locate.Partition, start place) ([]stretch, error) {
	v, err := locator.AwaitView(ctx)
	if err != nil {
		return nil, err
	}
	from, until, err := c.walkBounds(ctx, locator, start)
	if err != nil {
		return nil, err
	}

	var stretches []stretch
	var tieredBytes, tieredOffsets float64
	for from < until {
		s := stretch{partition: v.Partition, from: from, until: until}
		loc, err := locator.Locate(ctx, from)
		holeEnd, isHole := locate.ResumeAt(err)
		switch segment := loc.Segment; {
		case err == nil && c.cfg.stamped.startsAfter(loc):
			s.until = min(until, loc.Until) // its shard will not download it
		case err == nil:
			s.until, s.bytesEach = min(until, loc.Until), float64(segment.Size)/float64(segment.EndOffset-segment.StartOffset+1)
			tieredBytes, tieredOffsets = tieredBytes+s.bytes(), tieredOffsets+float64(s.until-s.from)
		case isHole:
			s.until = min(until, holeEnd) // it stays in the plan, for its shard to report or to read from a broker
		case !errors.Is(err, locate.ErrNotTiered):
			return nil, err
		case tieredOffsets > 0:
			s.bytesEach = tieredBytes / tieredOffsets
		default:
			if s.bytesEach, err = sampleTail(ctx, locator, from); err != nil {
				return nil, err
			}
		}
		stretches, from = append(stretches, s), s.until
	}
	return stretches, nil
}

// walkBounds is planBounds under a final view. If the log goes on in segments that
// cannot be read, the bounds take them in, up to locate.OpenEnd.
func (c *Client) walkBounds(ctx context.Context, locator *locate.Partition, start place) (from, until int64, err error) {
	openEnd, err := locator.Confirm(ctx)
	if err != nil {
		return 0, 0, err
	}
	if from, until, err = c.planBounds(ctx, locator, start); err == nil && openEnd != nil {
		until, err = c.endOf(ctx, locator)
		until = min(until, locate.OpenEnd)
	}
	return from, until, err
}

// divide lays the stretches end to end and cuts them into n parts of equal bytes.
// A part is unbroken, so it has at most one range in a partition.
func divide(stretches []stretch, n int) []Shard {
	var total float64
	for _, s := range stretches {
		total += s.bytes()
	}
	shards := make([]Shard, n)
	for i := range shards {
		shards[i].Ranges = []Range{}
	}
	i, passed := 0, 0.0
	for _, s := range stretches {
		for s.from < s.until {
			part := s
			room := total*float64(i+1)/float64(n) - passed
			full := i < n-1 && s.bytes() > max(room, 0)
			if full {
				part.until = s.from + int64(math.Round(max(room, 0)/s.bytesEach))
			}
			shards[i].add(part)
			if s.from, passed = part.until, passed+part.bytes(); full {
				i++
			}
		}
	}
	return shards
}

func (s *Shard) add(part stretch) {
	if part.from == part.until {
		return
	}
	s.Bytes += int64(math.Round(part.bytes()))
	p := part.partition
	r := Range{Topic: p.Topic, TopicID: p.TopicID, Partition: p.Index, From: part.from, Until: &part.until}
	if last := len(s.Ranges) - 1; last >= 0 && s.Ranges[last].key() == r.key() {
		s.Ranges[last].Until = r.Until
	} else {
		s.Ranges = append(s.Ranges, r)
	}
}
