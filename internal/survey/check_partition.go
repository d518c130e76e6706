package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

// What one Check may spend, over all partitions.
const (
	describedSegments = 1024     // found by listing, before it starts to skip
	listedSegments    = 30_000   // compared with what the metadata topic names
	probedSegments    = 512      // opened
	probedBytes       = 64 << 20 // a compressed or encrypted log is read a chunk at a time
	probesAtOnce      = 64
	tailSamples       = 8
)

// A partitionCheck is the part of a preflight that concerns one partition.
type partitionCheck struct {
	*preflight
	PartitionReport
	log  tier.Log
	part Part

	marks     []mark
	bytesEach float64 // for each offset; 0 if it is not known
	problems  []Problem

	holeSearches    int
	unexplainedHole bool  // the bucket has nothing at all for some offsets
	failure         error // what kept it from looking
}

// A mark is a segment, standing for the offsets [from, until). Those go past its
// end if the segments after it were skipped.
type mark struct {
	segment     remotereader.Segment
	from, until int64
}

func (m mark) bytes() float64 {
	return float64(m.segment.Size) * float64(m.until-m.from) / float64(m.segment.EndOffset-m.segment.StartOffset+1)
}

func (s *partitionCheck) note(err error) {
	if problem, ok := diagnose(err); ok {
		s.add(problem)
	} else if err != nil {
		s.failure = err
	}
}

func (s *partitionCheck) add(p Problem) {
	if !slices.ContainsFunc(s.problems, p.sameFix) {
		s.problems = append(s.problems, p)
	}
}

func (s *partitionCheck) run(ctx context.Context) error {
	if _, err := s.log.FirstView(ctx); err != nil {
		return fmt.Errorf("%s-%d: %w", s.Topic, s.Partition, err)
	}
	from, until, err := s.part.Bounds(ctx, s.log)
	if err != nil {
		return err
	}
	s.From, s.TierEnd, s.Until = from, from, max(from, until)
	if err := s.walkInTurn(ctx); err != nil {
		return tier.NewStorageError(s.part.Key, s.TierEnd, err)
	}
	if s.Until == locate.OpenEnd && len(s.Holes) > 0 { // the last hole is reported as far as it is known
		last := &s.Holes[len(s.Holes)-1]
		last.Until = max(s.log.View().HighWatermark, last.From+1)
		s.TierEnd, s.Until = last.Until, last.Until
	}
	if len(s.Holes) > 0 && s.unexplainedHole {
		s.add(holeProblem(s.PartitionReport, len(s.marks) == 0))
	}
	s.findMissing(ctx)
	s.probeAlong(ctx)

	var bytes, offsets float64
	for _, m := range s.marks {
		bytes, offsets = bytes+m.bytes(), offsets+float64(m.until-m.from)
	}
	if s.StorageBytes = int64(math.Round(bytes)); offsets > 0 {
		s.bytesEach = bytes / offsets
	} else if s.TierEnd < s.Until && s.tailSamples.Add(1) <= tailSamples {
		s.bytesEach, err = sampleTail(ctx, s.log, s.TierEnd)
	}
	return err
}

// walkInTurn keeps many partitions from listing the bucket at once. With the
// metadata topic they go together, to share one reading of it.
func (s *partitionCheck) walkInTurn(ctx context.Context) error {
	if s.From == s.Until {
		return nil
	}
	s.scout.Do(func() {
		loc, _ := s.log.Locate(ctx, s.From) // the walk meets any error again
		s.byMetadata = loc.Origin.Locator == locate.ByMetadata
	})
	if !s.byMetadata {
		if err := s.requests.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.requests.Release(1)
	}
	return s.walk(ctx)
}

// walk moves TierEnd to the end of the tier. Where each segment costs a request,
// it takes the first few one by one, and the rest in strides.
func (s *partitionCheck) walk(ctx context.Context) error {
	steps, stride := s.share(describedSegments, 2, 128), int64(0)
	for walk := s.log.Walk(s.TierEnd, s.Until); ; s.TierEnd = walk.Until {
		switch stepped := walk.Next(ctx); {
		case walk.Gap != nil:
			s.explainHole(walk.Gap)
			s.addHole(walk.From, walk.Until)
			continue
		case stepped:
		case walk.Err == nil || errors.Is(walk.Err, locate.ErrNotTiered):
			if errors.Is(walk.Err, locate.ErrOtherLog) {
				s.explainHole(walk.Err)
			}
			return nil
		case tier.ReasonFor(walk.Err) == fallback.Unlocated:
			s.explainHole(walk.Err)
			walk.Until = s.holeEnd(ctx)
			s.addHole(walk.From, walk.Until)
			continue
		default:
			return walk.Err
		}
		if s.Locator = walk.Location.Origin.Locator; s.Locator == locate.ByListing && len(s.marks) >= steps {
			if stride == 0 {
				stride = (s.Until - walk.From) / int64(min(steps, 16))
			}
			// One short, so that the newest segment, with the newest key, is never skipped.
			if next := s.skip(ctx, walk.Until, min(walk.From+stride, s.Until)) - 1; next > walk.Until {
				walk.Until, s.Estimated = next, true
			}
		}
		s.marks = append(s.marks, mark{walk.Location.Segment, walk.From, walk.Until})
	}
}

// skip returns an offset, up to next, that does not pass the end of the tier.
func (s *partitionCheck) skip(ctx context.Context, from, next int64) int64 {
	for ; next > max(from, s.log.View().LocalStart); next = from + (next-from)/2 {
		if _, err := s.log.Locate(ctx, next-1); err == nil {
			break
		}
	}
	return next
}

// explainHole adds the problem that keeps the segments at TierEnd from being read.
func (s *partitionCheck) explainHole(err error) {
	hole, isHole := errors.AsType[*locate.HoleError](err)
	_, unreadable := errors.AsType[*locate.UnreadableError](err)
	p, _ := diagnose(tier.NewStorageError(s.part.Key, s.TierEnd, err))
	switch {
	case errors.Is(err, locate.ErrOtherLog):
		p.Kind, p.Fix = "other-topic", "move the objects of the deleted topic or dead branch out of the partition's folder"
	case !unreadable && (!isHole || hole.Cause == nil):
		s.unexplainedHole = true
		return
	case p.Kind == string(fallback.Unlocated):
		p.Kind, p.Fix = "hole", fixHole
	}
	s.add(p)
}

// holeEnd returns where the offsets from TierEnd on, which no locator could place, may end.
func (s *partitionCheck) holeEnd(ctx context.Context) int64 {
	v, end := s.log.View(), s.Until
	if v.LocalStart > s.TierEnd {
		end = min(end, v.LocalStart)
	}
	// Past a few, finding the end of each would take too long.
	if lister, ok := s.reader.(remotereader.SegmentLister); ok && s.holeSearches < 64 {
		s.holeSearches++
		for next, err := range lister.ListSegments(ctx, v.Partition, s.TierEnd+1) {
			if err == nil {
				end = min(end, next.StartOffset)
			}
			break
		}
	}
	return end
}

func (s *partitionCheck) addHole(from, until int64) {
	if last := len(s.Holes) - 1; last >= 0 && s.Holes[last].Until == from {
		s.Holes[last].Until = until
	} else {
		s.Holes = append(s.Holes, Hole{from, until})
	}
}

// findMissing makes holes of the segments that the metadata topic names and the
// start of a listing lacks. A listing that fails proves nothing: the run needs none.
func (s *partitionCheck) findMissing(ctx context.Context) {
	lister, ok := s.reader.(remotereader.SegmentLister)
	if !ok || s.Locator != locate.ByMetadata || s.requests.Acquire(ctx, 1) != nil {
		return
	}
	defer s.requests.Release(1)
	listed, end := make(map[remotereader.UUID]bool), s.TierEnd
	for segment, err := range lister.ListSegments(ctx, s.log.View().Partition, s.marks[0].segment.StartOffset) {
		if err != nil {
			return
		}
		if segment.StartOffset >= end || len(listed) == s.share(listedSegments, 100, 6000) {
			end = segment.StartOffset
			break
		}
		listed[segment.ID] = true
	}
	unlisted := func(m mark) bool { return m.segment.StartOffset < end && !listed[m.segment.ID] }
	first := slices.IndexFunc(s.marks, unlisted)
	if first < 0 {
		return
	}
	// Its custom metadata may lead to another prefix.
	problem, failed := s.probe(ctx, s.marks[first])
	if !failed || problem.Kind != string(fallback.Missing) {
		return
	}
	s.add(problem)
	holes := s.Holes
	for _, m := range s.marks {
		if unlisted(m) {
			holes = append(holes, Hole{m.from, m.until})
		}
	}
	slices.SortFunc(holes, func(a, b Hole) int { return cmp.Compare(a.From, b.From) })
	s.Holes, s.marks = nil, slices.DeleteFunc(s.marks, unlisted)
	for _, hole := range holes {
		s.addHole(hole.From, hole.Until)
	}
}

// probeAlong opens segments from the first to the last, since keys rotate and
// old objects are archived.
func (s *partitionCheck) probeAlong(ctx context.Context) {
	n := min(s.share(probedSegments, 2, 64), len(s.marks))
	problems := make([]Problem, n)
	var wg sync.WaitGroup
	for i := 0; i < n && s.requests.Acquire(ctx, 1) == nil; i++ {
		wg.Go(func() {
			defer s.requests.Release(1)
			problems[i], _ = s.probe(ctx, s.marks[i*(len(s.marks)-1)/max(n-1, 1)])
		})
	}
	wg.Wait()
	for _, p := range problems {
		if p.Kind != "" {
			s.add(p)
		}
	}
}

func (s *partitionCheck) probe(ctx context.Context, m mark) (p Problem, failed bool) {
	opened, err := s.reader.Open(ctx, m.segment)
	missingKey, locked := errors.AsType[*remotereader.KeyError](err)
	if err == nil && m.segment.Size > 0 && s.probedBytes.Add(max(opened.ChunkSize(), probedBytes/probedSegments)) <= probedBytes {
		err = opened.ReadLog(ctx, make([]byte, 1), 0)
	}
	if err == nil {
		return Problem{}, false
	}
	if p, _ = diagnose(tier.NewStorageError(s.part.Key, m.from, err)); locked {
		p.Kind, p.Fix = "key", fmt.Sprintf("give the private key that the brokers know as %.200q (--key ID=FILE, or aiven.Options.Keys)", missingKey.KeyID)
	}
	return p, true
}

// bytesAfter estimates the size of the log from TierEnd to its end.
func (s *partitionCheck) bytesAfter() float64 {
	return float64(s.log.View().HighWatermark-s.TierEnd) * s.bytesEach
}
