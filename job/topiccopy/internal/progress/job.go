// Package progress is how far each copy has come, and how that is stored in the target's cluster.
package progress

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/landmark"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// Version is the version that is written. Version 1 wrote the records in the same
// transactions as the progress, so it has no producer, sequences or pending batches.
const Version = 2

// A Job is how far the copy of one topic, or a shard of it, has come. Its JSON form is stored in Topic, and
// every later release must read it.
type Job struct {
	Version  int             `json:"version"`
	Settings input.Selection `json:"settings"`

	SourceTopic   string            `json:"source_topic"`
	SourceTopicID remotereader.UUID `json:"source_topic_id,omitzero"`
	TargetTopicID remotereader.UUID `json:"target_topic_id"`
	Isolation     string            `json:"isolation"`
	Stamped       consumer.Window   `json:"stamped,omitzero"`

	// KeepOffsets says that each record gets the offset that it has in the source.
	KeepOffsets bool `json:"keep_offsets,omitempty"`

	// HoldsSettings says that the target has settings for the copy's sake, which are to be replaced.
	HoldsSettings bool `json:"holds_settings,omitempty"`

	// Uncounted says that version 1 began the copy, and did not count each partition's records.
	Uncounted bool `json:"uncounted,omitempty"`

	// Producer is who every run of the job writes as.
	Producer *target.ProducerID `json:"producer,omitempty"`

	// Records is how many are known to have been copied.
	Records    int64       `json:"records"`
	Partitions []Partition `json:"partitions"` // in rising order
}

// A Partition has the source's offsets [From, Until) that are not known to have been copied.
type Partition struct {
	Partition   int32  `json:"partition"`
	From        int64  `json:"from"`
	Until       int64  `json:"until"`
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`

	// Start is where the range began. If the target is Padded, From begins below it, in the padding.
	Start  int64 `json:"start,omitempty"`
	Padded bool  `json:"padded,omitempty"`

	// These are of the copied records: how many they are, about how large, and their latest timestamp.
	Records int64 `json:"records,omitempty"`
	Bytes   int64 `json:"bytes,omitempty"`
	Newest  int64 `json:"newest,omitempty"`

	// TargetStart is where the target ended before the first record.
	TargetStart int64 `json:"target_start,omitempty"`

	Landmarks landmark.List `json:"landmarks,omitempty"`
	Lost      []LostSpan    `json:"lost,omitempty"`

	// Sequence is that of the next record. Those before it are below TargetOffset in the
	// target, and no later one is.
	Sequence     target.Sequence `json:"sequence,omitempty"`
	TargetOffset int64           `json:"target_offset,omitempty"`

	// Pending has the batches that may have been sent, with the newest last. Several runs
	// can each have one for the same sequence, of which the broker takes the first to arrive.
	Pending []PendingBatch `json:"pending,omitempty"`
}

// A LostSpan is offsets [From, Until) that the copy has gone past, although they may have had records.
type LostSpan struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`

	// Producer, unless nil, had a transaction there that was taken for aborted, for want of a marker.
	Producer *int64 `json:"producer,omitempty"`
}

// A PendingBatch says where its partition stands once the target has it.
type PendingBatch struct {
	Sequence target.Sequence `json:"sequence"` // of its first record
	Records  int32           `json:"records"`

	// These replace the partition's.
	From        int64  `json:"from"`
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`
	Bytes       int64  `json:"bytes"`
	Newest      int64  `json:"newest,omitempty"`
}

// End returns the sequence of the record after the batch.
func (b PendingBatch) End() target.Sequence { return b.Sequence.Plus(b.Records) }

// Unfinished reports whether offsets or padding are left.
func (p Partition) Unfinished() bool { return p.From < p.Until }

// Copied returns the offsets of the source that have been copied.
func (p Partition) Copied() landmark.Stretch {
	return landmark.Stretch{From: landmark.Landmark{Offset: p.Start}, Until: landmark.Landmark{Offset: max(p.From, p.Start), Records: p.Records}}
}

// MarkPosition adds a landmark where the partition is.
func (p *Partition) MarkPosition() { p.Landmarks = p.Landmarks.Add(p.Copied().Until) }

// AddPending adds a batch, in place of any that the target's log could not tell from it.
func (p *Partition) AddPending(b PendingBatch) {
	p.DropPending(func(other PendingBatch) bool { return other.Sequence == b.Sequence && other.Records == b.Records })
	p.Pending = append(p.Pending, b)
}

// DropPending removes the batches that match.
func (p *Partition) DropPending(drop func(PendingBatch) bool) {
	p.Pending = slices.DeleteFunc(p.Pending, drop)
}

// FindPending returns the newest batch that matches.
func (p Partition) FindPending(matches func(PendingBatch) bool) (PendingBatch, bool) {
	for _, b := range slices.Backward(p.Pending) {
		if matches(b) {
			return b, true
		}
	}
	return PendingBatch{}, false
}

// NewJob returns the progress of a job that has yet to copy these ranges.
func NewJob(settings input.Selection, ranges []consumer.Range) Job {
	p := Job{Version: Version, Settings: settings, Isolation: settings.Isolation}
	for _, r := range ranges {
		p.SourceTopic, p.SourceTopicID, p.Stamped = r.Topic, cmp.Or(r.TopicID, p.SourceTopicID), cmp.Or(r.Stamped, p.Stamped)
		p.Partitions = append(p.Partitions, Partition{Partition: r.Partition, Start: r.From, From: r.From, Until: *r.Until, LeaderEpoch: r.LeaderEpoch})
	}
	slices.SortFunc(p.Partitions, func(a, b Partition) int { return cmp.Compare(a.Partition, b.Partition) })
	return p
}

func parseProgress(data []byte) (p Job, err error) {
	var head struct{ Version int }
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return p, err
	case head.Version == 0:
		return p, errors.New("it has no version")
	case head.Version == 1:
		return parseVersion1(data)
	case head.Version != Version:
		return p, fmt.Errorf("it has version %d, and this release reads up to version %d", head.Version, Version)
	}
	err = json.Unmarshal(data, &p)
	return p, err
}

func parseVersion1(data []byte) (p Job, err error) {
	var old struct {
		Job
		Settings string `json:"settings"`
	}
	if err := json.Unmarshal(data, &old); err != nil {
		return p, err
	}
	p = old.Job
	p.Uncounted = true
	p.Settings, err = input.ParseVersion1(old.Settings)
	return p, err
}

// Find returns nil for a partition that the job does not copy.
func (p Job) Find(partition int32) *Partition {
	i, found := slices.BinarySearchFunc(p.Partitions, partition, func(part Partition, n int32) int { return cmp.Compare(part.Partition, n) })
	if !found {
		return nil
	}
	return &p.Partitions[i]
}

// Pass moves a partition past a batch, and past any before that.
func (p *Job) Pass(part *Partition, b PendingBatch) {
	if records := int64(b.End().Since(part.Sequence)); b.From > part.Start {
		p.Records, part.Records = p.Records+records, part.Records+records
	}
	part.Sequence, part.Bytes, part.Newest = b.End(), b.Bytes, b.Newest
	laterEpoch := b.LeaderEpoch != nil && part.LeaderEpoch != nil && *b.LeaderEpoch > *part.LeaderEpoch
	if b.From > part.From || laterEpoch { // which goes back after a truncation
		part.From, part.LeaderEpoch = b.From, b.LeaderEpoch
	}
	part.DropPending(func(other PendingBatch) bool { return other.Sequence.Since(part.Sequence) < 0 })
}

// HasPending reports whether a batch of an unfinished partition may be on its way.
func (p Job) HasPending() bool {
	return slices.ContainsFunc(p.Partitions, func(part Partition) bool { return part.Unfinished() && len(part.Pending) > 0 })
}

// Unfinished reports whether any partition is.
func (p Job) Unfinished() bool {
	return slices.ContainsFunc(p.Partitions, Partition.Unfinished)
}

// MayHaveWritten reports whether the target can hold a record of the job, or its padding.
func (p Job) MayHaveWritten() bool {
	return p.Records > 0 || p.HasPending() || slices.ContainsFunc(p.Partitions, func(part Partition) bool { return part.Sequence != 0 })
}

// RangesLeft returns the offsets of the source that are yet to be copied.
func (p Job) RangesLeft() (ranges []consumer.Range) {
	for _, part := range p.Partitions {
		if from := max(part.From, part.Start); from < part.Until {
			left := p.RangeOf(part.Partition, from, part.Until)
			left.LeaderEpoch = part.LeaderEpoch
			ranges = append(ranges, left)
		}
	}
	return ranges
}

// RangeOf returns some offsets of the source, to be read as the job reads them.
func (p Job) RangeOf(partition int32, from, until int64) consumer.Range {
	return consumer.Range{Topic: p.SourceTopic, TopicID: p.SourceTopicID, Isolation: p.Isolation, Stamped: p.Stamped, Partition: partition, From: from, Until: &until}
}

// Clone returns a copy that shares no list with p.
func (p Job) Clone() Job {
	p.Partitions = slices.Clone(p.Partitions)
	for i := range p.Partitions {
		part := &p.Partitions[i]
		part.Pending, part.Landmarks, part.Lost = slices.Clone(part.Pending), slices.Clone(part.Landmarks), slices.Clone(part.Lost)
	}
	return p
}

// StartsPastZero reports whether some range begins above offset 0.
func (p Job) StartsPastZero() bool {
	return slices.ContainsFunc(p.Partitions, func(part Partition) bool { return part.Start > 0 })
}
