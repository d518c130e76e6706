package locate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/remotereader"
)

// proofsAtOnce bounds the segments of a partition that are compared with the
// broker in parallel.
const proofsAtOnce = 16

// A sidecar's keys have no topic ID, so a topic that is created again shares its
// folders with the old one. sidecarChecks keeps what is known of whose the
// segments are.
//
// A segment that the broker also has is read only if its batches equal the
// broker's. The history below the broker's log start has no such proof. It is
// read unless the broker, or one of the bucket's own segments, contradicts it.
type sidecarChecks struct {
	compared map[storedLog]likeness

	// otherTopic is the first proof that the folder holds another topic's records.
	// It is kept, since retention will take the broker's side of the proof.
	otherTopic error

	historyChecked bool
	seams          seams
}

// A storedLog names a log's contents, as a later upload can take over its key.
type storedLog struct{ start, end, size int64 }

func logOf(s remotereader.Segment) storedLog { return storedLog{s.StartOffset, s.EndOffset, s.Size} }

// fromSidecar lists, and lets through only what belongs to the leader's log.
func (p *Partition) fromSidecar(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	loc, err := p.fromListing(ctx, v, offset)
	if err != nil {
		return loc, p.measureHole(ctx, v, offset, err)
	}
	checked, err := p.checkOwner(ctx, v, loc)
	if errors.Is(err, errAskingLeader) { // its log start, or the leader itself, may have moved
		if v, err = p.currentView(ctx, v); err == nil {
			checked, err = p.checkOwner(ctx, v, loc)
		}
	}
	return checked, err
}

// measureHole makes a miss that the broker cannot fill into a hole.
func (p *Partition) measureHole(ctx context.Context, v *leader.View, offset int64, miss error) error {
	if offset >= v.BrokerStart {
		return miss
	}
	if unreadable, ok := errors.AsType[*UnreadableError](miss); ok {
		return unavailable(offset, min(unreadable.Until, v.BrokerStart), unreadable.Err)
	}
	if !errors.Is(miss, errUncovered) {
		return miss
	}
	next, err := p.finder.firstStart(ctx, v.Partition, offset+1)
	if err != nil {
		return err
	}
	return &HoleError{From: offset, Until: min(next, v.BrokerStart)}
}

// currentView asks the leader again, and leaves the partition's own view alone.
func (p *Partition) currentView(ctx context.Context, old *leader.View) (*leader.View, error) {
	v, err := p.finder.Cluster.View(ctx, p.key, old)
	if err == nil && v.Partition != old.Partition {
		err = ErrRecreated
	}
	return v, err
}

// checkOwner returns the part of loc that may be read.
func (p *Partition) checkOwner(ctx context.Context, v *leader.View, loc Location) (Location, error) {
	s := &p.sidecar
	proof, err := p.prove(ctx, v, loc.Segment, p.nextInWalk(loc.Segment)...)
	switch {
	case err != nil || proof == same:
		return loc, err
	case loc.From >= v.BrokerStart && proof == unknown:
		return loc, ErrNotTiered
	case loc.From >= v.BrokerStart:
		return loc, fmt.Errorf("%w: %w", ErrNotTiered, differsFromBroker(loc.Segment))
	case proof != unknown:
		return loc, &HoleError{From: loc.From, Until: v.BrokerStart, Cause: differsFromBroker(loc.Segment)}
	}
	if !s.historyChecked && s.otherTopic == nil {
		if err = p.checkHistory(ctx, v); err != nil && !errors.Is(err, ErrOtherLog) {
			return loc, err
		}
		s.historyChecked = err == nil
	}
	if s.otherTopic != nil {
		err = s.otherTopic
	}
	if err != nil {
		return loc, &HoleError{From: loc.From, Until: v.BrokerStart, Cause: err}
	}
	loc.Until = min(loc.Until, v.BrokerStart)
	return loc, s.seams.check(ctx, p.pager.catalog, loc, v.BrokerStart)
}

func differsFromBroker(s remotereader.Segment) error {
	return fmt.Errorf("%w: the segment of offsets %d to %d differs from the broker's log", ErrOtherLog, s.StartOffset, s.EndOffset)
}

// nextInWalk returns the described segments that a walk is about to need.
func (p *Partition) nextInWalk(s remotereader.Segment) (next []remotereader.Segment) {
	known := &p.pager.readable
	after := known.segments[known.after(s.StartOffset):]
	for _, later := range after[:min(len(after), p.pager.inARow, proofsAtOnce-1)] {
		next = append(next, *later)
	}
	return next
}

// prove compares a segment with the broker's log. If that takes requests, it
// compares the others at the same time, for later calls.
func (p *Partition) prove(ctx context.Context, v *leader.View, segment remotereader.Segment, others ...remotereader.Segment) (likeness, error) {
	s := &p.sidecar
	if proof, ok := s.compared[logOf(segment)]; ok || segment.EndOffset < v.BrokerStart {
		return proof, nil
	}
	all := append([]remotereader.Segment{segment}, others...)
	proofs, errs := make([]likeness, len(all)), make([]error, len(all))
	var group errgroup.Group
	for i, each := range all {
		if _, ok := s.compared[logOf(each)]; !ok {
			group.Go(func() error {
				proofs[i], errs[i] = p.finder.compareWithBroker(ctx, v, each)
				return nil
			})
		}
	}
	_ = group.Wait() // each error is in errs
	if s.compared == nil {
		s.compared = make(map[storedLog]likeness)
	}
	for i, each := range all {
		if proofs[i] != unknown {
			s.compared[logOf(each)] = proofs[i]
		}
		if proofs[i] == foreign && s.otherTopic == nil {
			s.otherTopic = differsFromBroker(each)
		}
	}
	return proofs[0], errs[0]
}

// checkHistory returns an ErrOtherLog if the broker contradicts the segments
// around its log start, or the last segment.
func (p *Partition) checkHistory(ctx context.Context, stale *leader.View) error {
	v, err := p.currentView(ctx, stale) // a segment may have been uploaded since that was taken
	if err != nil {
		return err
	}
	edge, last, err := p.witnesses(ctx, v)
	if err != nil {
		return err
	}
	startEpoch := v.Lineage.At(v.BrokerStart)
	if startEpoch < 0 {
		startEpoch = v.LeaderEpoch
	}
	anchored := false
	for _, s := range edge {
		proof, err := p.prove(ctx, v, s)
		switch {
		case err != nil:
			return err
		case proof == branched || proof == foreign:
			return differsFromBroker(s)
		case s.StartOffset < v.BrokerStart && len(s.Epochs) > 0 && s.Epochs[0].Epoch > startEpoch:
			return fmt.Errorf("%w: it has leader epoch %d at offset %d, and the broker only %d at offset %d",
				ErrOtherLog, s.Epochs[0].Epoch, s.StartOffset, startEpoch, v.BrokerStart)
		}
		anchored = anchored || proof == same
	}
	if last == nil {
		return nil
	}
	if last.EndOffset >= v.HighWatermark { // or since the view just above was
		if v, err = p.currentView(ctx, v); err != nil {
			return err
		}
	}
	proof, err := p.prove(ctx, v, *last)
	switch {
	case err != nil || proof == same:
		return err
	case anchored && proof != foreign && leader.Lineage(last.Epochs).At(leader.Unbounded) < v.LeaderEpoch:
		return nil // an unclean election has cut off the end, which leaves the history as it was
	case proof != unknown:
		return differsFromBroker(*last)
	case last.StartOffset >= v.HighWatermark || last.EndOffset >= v.HighWatermark && v.BrokerStart == v.HighWatermark:
		return fmt.Errorf("%w: it reaches offset %d, and the broker's log ends before offset %d", ErrOtherLog, last.EndOffset, v.HighWatermark)
	}
	return nil
}

// witnesses returns the readable segments that are nearest to the broker's log
// start, on both sides, and the last one, which is nil if there is none.
func (p *Partition) witnesses(ctx context.Context, v *leader.View) (edge []remotereader.Segment, last *remotereader.Segment, err error) {
	l := &pager{catalog: p.pager.catalog} // with no page yet, so that it lists afresh
	for s, err := range l.covering(ctx, v.BrokerStart, lookBackLocal) {
		if err != nil {
			return nil, nil, err
		}
		edge = append(edge, s)
	}
	later, err := l.listAll(ctx, v.BrokerStart+1)
	if err != nil {
		return nil, nil, err
	}
	ends := slices.Concat(later[:min(len(later), 1)], later[max(len(later)-lookBackLocal, min(len(later), 1)):])
	if err := l.describe(ctx, ends); err != nil {
		return nil, nil, err
	}
	if len(edge) > 0 {
		last = &edge[0]
	}
	for i, e := range ends {
		if !e.Readable() {
			continue
		}
		if last = e.Described; i == 0 && !slices.ContainsFunc(edge, func(s remotereader.Segment) bool { return s.EndOffset > last.StartOffset }) {
			edge = append(edge, *last)
		}
	}
	return edge, last, nil
}
