// Package survey looks at a tier for the command: it lists a topic's segments,
// scans them for damage, and compares samples with what a broker serves.
package survey

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

const partitionsAtOnce = 8

// A Topic says what to inspect.
type Topic struct {
	Name       string
	ID         remotereader.UUID // with no Cluster, the incarnation that counts; zero for all
	Partitions []int32           // nil for all, which needs no Cluster

	Cluster *leader.Cluster // nil for the bucket alone
	Reader  remotereader.SegmentLister
}

// What a listing can show of a segment's objects.
const (
	Complete   = "complete"
	Incomplete = "incomplete" // half uploaded or half deleted
	Damaged    = "damaged"    // it cannot be described
	Absent     = "absent"     // only the metadata topic names it
)

// A Segment is one upload. What is not known of its end, size and time is -1.
type Segment struct {
	TopicID      remotereader.UUID `json:"topic_id"`
	Partition    int32             `json:"partition"`
	ID           remotereader.UUID `json:"id"`
	StartOffset  int64             `json:"start_offset"`
	EndOffset    int64             `json:"end_offset"`
	MaxTimestamp int64             `json:"max_timestamp"`
	Size         int64             `json:"size"`
	Epochs       []Epoch           `json:"epochs"`
	remotereader.Transforms

	// State is "started", "finished" or "deleting" if the metadata topic says,
	// and else the same as Objects.
	State   string `json:"state"`
	Objects string `json:"objects"`
	Damage  string `json:"damage,omitempty"`

	// DeadFrom is the offset at which it leaves the log's lineage, if it does.
	DeadFrom *int64 `json:"dead_from"`

	// OtherTopic means that it belongs to another topic of the same name.
	OtherTopic bool `json:"other_topic"`

	described remotereader.Segment
	readable  bool
	fault     error
}

// An Epoch is a leader epoch's first offset in a segment.
type Epoch struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

func (s *Segment) fill(from remotereader.Segment) {
	s.described, s.EndOffset, s.MaxTimestamp, s.Size = from, from.EndOffset, from.MaxTimestamp, from.Size
	for _, e := range from.Epochs {
		s.Epochs = append(s.Epochs, Epoch(e))
	}
}

// An Inventory is every segment of a topic's name, by topic ID, partition and offset.
type Inventory struct {
	Segments []Segment `json:"segments"`

	// Holes are where a reader with no broker would stop. There are none with a Cluster.
	Holes []Finding `json:"holes"`

	// Notes say what could not be found out.
	Notes []string `json:"notes"`
}

// List describes every segment.
func (t Topic) List(ctx context.Context) (Inventory, error) {
	stored, err := t.Reader.ListTopic(ctx, t.Name)
	if err != nil {
		return Inventory{}, err
	}
	shelves := make(map[remotereader.Partition]*shelf)
	shelve := func(p remotereader.Partition) *shelf {
		if shelves[p] == nil {
			shelves[p] = &shelf{partition: p, segments: make(map[name]*Segment)}
		}
		return shelves[p]
	}
	for _, topic := range stored {
		for _, index := range topic.Partitions {
			if t.Partitions == nil || slices.Contains(t.Partitions, index) {
				other := t.Cluster != nil || t.ID != (remotereader.UUID{}) && t.ID != topic.ID
				shelve(remotereader.Partition{Topic: t.Name, TopicID: topic.ID, Index: index}).other = other
			}
		}
	}
	_, sidecar := t.Reader.(remotereader.Sidecar)
	if t.Cluster != nil {
		views, err := t.views(ctx)
		if err != nil {
			return Inventory{}, err
		}
		for _, v := range views {
			p := v.Partition
			if sidecar {
				p.TopicID = remotereader.UUID{}
			}
			shelve(p).other, shelve(p).lineage = false, v.Lineage
		}
	}

	finder, err := locate.New(locate.Config{Cluster: t.Cluster, Reader: t.Reader})
	if err != nil {
		return Inventory{}, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(partitionsAtOnce)
	for _, s := range shelves {
		group.Go(func() error { return s.stock(groupCtx, finder) })
	}
	if err := group.Wait(); err != nil {
		return Inventory{}, err
	}
	inventory := Inventory{Segments: []Segment{}, Holes: []Finding{}, Notes: []string{}}
	if t.Cluster != nil && !sidecar {
		if err := addStates(ctx, t.Cluster, shelves); err != nil {
			inventory.Notes = append(inventory.Notes, fmt.Sprintf("states are as the listing shows, since the metadata topic cannot be read: %v", err))
		}
	}
	for _, s := range slices.SortedFunc(maps.Values(shelves), func(a, b *shelf) int {
		return cmp.Or(cmp.Compare(a.partition.TopicID.String(), b.partition.TopicID.String()), cmp.Compare(a.partition.Index, b.partition.Index))
	}) {
		inventory.Segments, inventory.Holes = append(inventory.Segments, s.sorted()...), append(inventory.Holes, s.holes...)
	}
	return inventory, ctx.Err()
}

// views asks for all at once, so that they share requests.
func (t Topic) views(ctx context.Context) ([]*leader.View, error) {
	views := make([]*leader.View, len(t.Partitions))
	group, ctx := errgroup.WithContext(ctx)
	for i, index := range t.Partitions {
		group.Go(func() (err error) {
			key := leader.Key{Topic: t.Name, Partition: index}
			if views[i], err = t.Cluster.AwaitView(ctx, key); err != nil {
				return fmt.Errorf("asking the leader of %s: %w", key, err)
			}
			return nil
		})
	}
	return views, group.Wait()
}

type name struct {
	start int64
	id    remotereader.UUID
}

// A shelf is the segments of one partition.
type shelf struct {
	partition remotereader.Partition
	other     bool
	lineage   leader.Lineage
	segments  map[name]*Segment
	holes     []Finding
}

// entry returns a segment's entry, adding one with these objects if there is none.
func (s *shelf) entry(of remotereader.Segment, objects string) *Segment {
	key := name{of.StartOffset, of.ID}
	if s.segments[key] == nil {
		s.segments[key] = &Segment{
			TopicID: s.partition.TopicID, Partition: s.partition.Index, ID: of.ID, StartOffset: of.StartOffset,
			EndOffset: -1, MaxTimestamp: -1, Size: -1, Epochs: []Epoch{}, State: objects, Objects: objects, OtherTopic: s.other,
		}
	}
	return s.segments[key]
}

// stock fills the shelf with what a consumer's own locator sees in the bucket.
func (s *shelf) stock(ctx context.Context, finder *locate.Finder) error {
	survey, err := finder.Survey(ctx, s.partition)
	if err != nil {
		return err
	}
	if survey.Lineage != nil {
		s.lineage = survey.Lineage
	}
	for _, e := range survey.Entries {
		objects := Complete
		switch {
		case faultKind(e.Fault) != "":
			objects = Damaged
		case e.Lacks != nil || e.Fault != nil:
			objects = Incomplete
		}
		entry := s.entry(e.Segment, objects)
		if entry.readable, entry.fault = e.Readable(), e.Fault; e.Described != nil {
			entry.Transforms = e.Described.Transforms
			entry.fill(*e.Described)
		}
		if objects == Damaged {
			entry.Damage = e.Fault.Error()
		}
	}
	for _, hole := range survey.Holes {
		if !s.other {
			s.holes = append(s.holes, Finding{"hole", s.partition.TopicID, s.partition.Index, hole.From, hole.Error()})
		}
	}
	return nil
}

func (s *shelf) sorted() (all []Segment) {
	for _, segment := range s.segments {
		if len(s.lineage) > 0 && len(segment.Epochs) > 0 {
			from := max(segment.StartOffset, s.lineage[0].Offset) // the leader has forgotten what came before
			if dead := s.lineage.AgreesUntil(segment.described.Epochs, from); dead <= segment.EndOffset {
				segment.DeadFrom = &dead
			}
		}
		all = append(all, *segment)
	}
	slices.SortFunc(all, func(a, b Segment) int {
		return cmp.Or(cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.EndOffset, b.EndOffset), slices.Compare(a.ID[:], b.ID[:]))
	})
	return all
}
