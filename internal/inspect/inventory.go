// Package inspect looks at a tier for the command: it lists a topic's segments,
// scans them for damage, and compares samples with what a broker serves.
package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/internal/locate"
	"github.com/ktier/ktier/internal/logdata"
	"github.com/ktier/ktier/internal/objectname"
	"github.com/ktier/ktier/internal/transforms"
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

	// Bucket is the one under Reader, and Folder where it keeps a partition.
	Bucket *remotereader.Bucket
	Folder func(remotereader.Partition) string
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
	transforms.Set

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
			shelves[p] = &shelf{SegmentLister: t.Reader, partition: p, segments: make(map[name]*Segment)}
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

	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(partitionsAtOnce)
	for _, s := range shelves {
		group.Go(func() error { return s.stock(groupCtx, t, t.Cluster == nil && !sidecar) })
	}
	if err := group.Wait(); err != nil {
		return Inventory{}, err
	}
	inventory := Inventory{Segments: []Segment{}, Notes: []string{}}
	if t.Cluster != nil && !sidecar {
		if err := addStates(ctx, t.Cluster, shelves); err != nil {
			inventory.Notes = append(inventory.Notes, fmt.Sprintf("states are as the listing shows, since the metadata topic cannot be read: %v", err))
		}
	}
	for _, s := range slices.SortedFunc(maps.Values(shelves), func(a, b *shelf) int {
		return cmp.Or(cmp.Compare(a.partition.TopicID.String(), b.partition.TopicID.String()), cmp.Compare(a.partition.Index, b.partition.Index))
	}) {
		if inventory.Segments = append(inventory.Segments, s.sorted()...); s.note != "" {
			inventory.Notes = append(inventory.Notes, s.note)
		}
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
			if views[i], err = t.Cluster.View(ctx, key, nil); err != nil {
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

// A shelf is the segments of one partition. It is also a lister of only that
// partition, which keeps what a survey describes and lets it go past damage.
type shelf struct {
	remotereader.SegmentLister
	partition remotereader.Partition
	other     bool
	lineage   leader.Lineage
	note      string

	mu       sync.Mutex // guards segments during a survey
	segments map[name]*Segment
}

// entry returns a segment's entry, adding one with these objects if there is none.
func (s *shelf) entry(of remotereader.Segment, objects string) *Segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := name{of.StartOffset, of.ID}
	if s.segments[key] == nil {
		s.segments[key] = &Segment{
			TopicID: s.partition.TopicID, Partition: s.partition.Index, ID: of.ID, StartOffset: of.StartOffset,
			EndOffset: -1, MaxTimestamp: -1, Size: -1, Epochs: []Epoch{}, State: objects, Objects: objects, OtherTopic: s.other,
		}
	}
	return s.segments[key]
}

func (s *shelf) ListTopic(context.Context, string) ([]remotereader.StoredTopic, error) {
	return []remotereader.StoredTopic{{ID: s.partition.TopicID, Partitions: []int32{s.partition.Index}}}, nil
}

func (s *shelf) Describe(ctx context.Context, listed remotereader.Segment) (remotereader.Segment, error) {
	var applied transforms.Set
	described, err := s.SegmentLister.Describe(transforms.Into(ctx, &applied), listed)
	switch {
	case err == nil:
		entry := s.entry(listed, Complete)
		entry.fill(described)
		entry.Set = applied
	case logdata.IsDamage(err):
		s.entry(listed, Damaged).Damage = err.Error()
		err = remotereader.ErrMissing
	}
	return described, err
}

// stock describes the whole segments, then adds those that lack an object.
func (s *shelf) stock(ctx context.Context, t Topic, findLineage bool) error {
	if err := s.survey(ctx, findLineage); err != nil {
		return err
	}
	folder := t.Folder(s.partition)
	for page, err := range t.Bucket.List(ctx, remotereader.ListQuery{Prefix: folder}) {
		if err != nil {
			return err
		}
		for _, object := range page.Objects {
			stem, _, _ := strings.Cut(strings.TrimPrefix(object.Key, folder), ".")
			if segment, ok := objectname.ParseStem(stem); ok {
				s.entry(segment, Incomplete)
			} else if segment, ok := objectname.ParseOffset(stem); ok {
				s.entry(segment, Incomplete)
			}
		}
	}
	return nil
}

// survey finds the lineage, if asked to, as a consumer with no broker does.
func (s *shelf) survey(ctx context.Context, findLineage bool) error {
	if findLineage {
		finder, err := locate.New(locate.Config{Reader: s})
		if err != nil {
			return err
		}
		locator := finder.Track(leader.Key{Topic: s.partition.Topic, Partition: s.partition.Index})
		defer locator.Close()
		v, _, err := locator.Refresh(ctx)
		if err == nil {
			s.lineage = v.Lineage
			return nil
		}
		// If the fault is not just in the lineage, the second survey meets it too.
		s.note = fmt.Sprintf("dead branches of %s are not marked: %v", s.partition, err)
		clear(s.segments)
	}
	_, err := locate.Survey(ctx, s, s.partition)
	return err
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
