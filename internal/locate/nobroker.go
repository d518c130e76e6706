package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// StoredTopic returns the one incarnation of a topic that is to be read with no
// broker.
func (f *Finder) StoredTopic(ctx context.Context, name string) (remotereader.StoredTopic, error) {
	f.mu.Lock()
	topic, ok := f.stored[name]
	f.mu.Unlock()
	if ok {
		return topic, nil
	}
	all, err := f.lister.ListTopic(ctx, name)
	if err != nil {
		return topic, fmt.Errorf("%w: %w", ErrBucket, err)
	}
	ids := make([]string, len(all))
	for i, t := range all {
		ids[i] = t.ID.String()
	}
	want, chosen := f.TopicIDs[name]
	i := slices.IndexFunc(all, func(t remotereader.StoredTopic) bool {
		return !chosen || t.ID == want || t.ID == remotereader.UUID{}
	})
	switch {
	case len(all) == 0:
		return topic, fmt.Errorf("%w: it holds no topic %q: check the name, the key prefix and the layout", ErrBucket, name)
	case i < 0:
		return topic, fmt.Errorf("%w: topic %q has no ID %s there, only %s", ErrBucket, name, want, strings.Join(ids, ", "))
	case len(all) > 1 && !chosen:
		return topic, fmt.Errorf("%w: topic %q was deleted and created again, and is there under the IDs %s: "+
			"choose one with --topic-id or consumer.TopicID", ErrBucket, name, strings.Join(ids, " and "))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stored[name] = all[i]
	return all[i], nil
}

// Survey describes every complete segment of a partition in the bucket.
func Survey(ctx context.Context, lister remotereader.SegmentLister, p remotereader.Partition) ([]*remotereader.Segment, error) {
	var listed []remotereader.Segment
	for s, err := range lister.ListSegments(ctx, p, 0) {
		if err != nil {
			return nil, err
		}
		listed = append(listed, s)
	}
	var all []*remotereader.Segment
	for some := range slices.Chunk(listed, pageSegments) {
		segments, errs := describeAll(ctx, lister, some)
		if err := cmp.Or(errs...); err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(segments, func(s *remotereader.Segment) bool { return s == nil })...)
	}
	return all, nil
}

// viewFromBucket stands in for the leader. An election can branch off anywhere,
// so every segment is described to find the one with the highest leader epoch;
// its epoch index is the lineage, and its end is the log's.
func (p *Partition) viewFromBucket(ctx context.Context) (*leader.View, error) {
	topic, err := p.finder.StoredTopic(ctx, p.key.Topic)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(topic.Partitions, p.key.Partition) {
		return nil, fmt.Errorf("%w: it holds no partition %d of %q, only %v", ErrBucket, p.key.Partition, p.key.Topic, topic.Partitions)
	}
	v := &leader.View{
		Partition: remotereader.Partition{Topic: p.key.Topic, TopicID: topic.ID, Index: p.key.Partition},
		Taken:     time.Now(), Leader: -1, LeaderEpoch: -1,
		BrokerStart: leader.Unbounded,
	}
	// A survey reads many manifests at once, so few run together.
	if err := p.finder.listings.Acquire(ctx, listingsAtOnce/8); err != nil {
		return nil, err
	}
	defer p.finder.listings.Release(listingsAtOnce / 8)
	segments, err := Survey(ctx, p.finder.lister, v.Partition)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBucket, err)
	}
	p.known = sortSegments(segments)
	if len(segments) == 0 {
		return v, nil
	}
	v.LogStart, v.HighWatermark = segments[0].StartOffset, p.known.reach[len(segments)-1]+1
	if !p.finder.sidecar {
		newest := slices.MaxFunc(segments, func(a, b *remotereader.Segment) int {
			return cmp.Or(cmp.Compare(lastEpoch(a), lastEpoch(b)), cmp.Compare(a.EndOffset, b.EndOffset))
		})
		if v.Lineage, err = readLineage(ctx, p.finder.lister, *newest); err != nil {
			return nil, fmt.Errorf("%w: the lineage in segment %s: %w", ErrBucket, newest.ID, err)
		}
		v.LogStart, v.HighWatermark = max(v.LogStart, v.Lineage[0].Offset), newest.EndOffset+1
	}
	v.LocalStart, v.LastStable = v.HighWatermark, v.HighWatermark
	return v, nil
}

func lastEpoch(s *remotereader.Segment) int32 { return leader.Lineage(s.Epochs).At(leader.Unbounded) }

func readLineage(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment) (leader.Lineage, error) {
	opened, err := reader.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	raw, err := opened.ReadIndex(ctx, remotereader.LeaderEpochIndex)
	if err != nil {
		return nil, err
	}
	entries, err := recordbatch.ParseEpochIndex(raw)
	if err != nil {
		return nil, err
	}
	lineage := make(leader.Lineage, len(entries))
	for i, e := range entries {
		lineage[i] = remotereader.EpochStart(e)
	}
	if len(lineage) == 0 || lineage.AgreesUntil(s.Epochs, max(s.StartOffset, lineage[0].Offset)) <= s.EndOffset {
		return nil, errors.New("its epoch index contradicts its metadata")
	}
	return lineage, nil
}

// fromSurvey locates offset among the segments that viewFromBucket found.
func (p *Partition) fromSurvey(v *leader.View, offset int64) (Location, error) {
	loc, err := choose(p.known.covering(offset), v, offset)
	if err == nil {
		return loc, nil
	}
	hole := &HoleError{From: offset, Until: v.HighWatermark}
	for _, s := range p.known.segments[p.known.after(offset):] {
		if liveUntil(*s, v, s.StartOffset) > s.StartOffset {
			hole.Until = min(hole.Until, s.StartOffset)
			break
		}
	}
	return loc, hole
}
