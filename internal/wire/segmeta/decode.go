package segmeta

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ktier/ktier/remotereader"
)

var errTruncated = errors.New("segment metadata record is cut short or malformed")

// Peek returns the partition that a record is about, without allocating. It
// checks nothing that follows.
func Peek(value []byte) (topicID remotereader.UUID, partition int32, err error) {
	r := kbin.Reader{Src: value}
	if _, err := readFrame(&r); err != nil {
		return remotereader.UUID{}, 0, err
	}
	readName(&r)
	topicID, partition = r.Uuid(), r.Int32()
	if !r.Ok() {
		return remotereader.UUID{}, 0, errTruncated
	}
	return topicID, partition, nil
}

// Decode reads a record of version 0 or 1. It skips unknown tags; an unknown
// frame, kind, version or state is an error, as is a tombstone's empty value.
// The result does not alias value.
func Decode(value []byte) (Record, error) {
	r := kbin.Reader{Src: value}
	kind, err := readFrame(&r)
	if err != nil {
		return Record{}, err
	}
	rec := Record{Kind: kind}
	s := &rec.Segment
	s.Partition = remotereader.Partition{Topic: string(readName(&r)), TopicID: r.Uuid(), Index: r.Int32()}
	skipTags(&r)
	if kind != KindPartitionDelete {
		s.ID = r.Uuid()
		skipTags(&r)
	}
	if kind == KindSegment {
		s.StartOffset, s.EndOffset = r.Int64(), r.Int64()
		r.Int32() // broker
		s.MaxTimestamp = r.Int64()
		r.Int64() // event time
		s.Epochs = readEpochs(&r)
		s.Size = int64(r.Int32())
	} else {
		r.Int32() // broker
		r.Int64() // event time
	}
	if kind != KindPartitionDelete {
		s.CustomMetadata = bytes.Clone(r.CompactNullableBytes())
	}
	rec.State = State(r.Int8())
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag, data := r.Uvarint(), r.Span(int(r.Uvarint()))
		if kind == KindSegment && tag == tagSegmentTxnIndexEmpty {
			if len(data) != 1 {
				return Record{}, errTruncated
			}
			s.TxnIndexEmpty = data[0] != 0
		}
	}
	if !r.Ok() {
		return Record{}, errTruncated
	}
	if len(r.Src) > 0 {
		return Record{}, fmt.Errorf("segment metadata record has %d bytes left over", len(r.Src))
	}
	if err := rec.check(); err != nil {
		return Record{}, err
	}
	return rec, nil
}

// check refuses what a broker would never write.
func (r Record) check() error {
	last := DeleteFinished
	if r.Kind == KindPartitionDelete {
		last = partitionDeleteFinished
	}
	s := r.Segment
	switch {
	case r.State < 0 || r.State > last:
		return fmt.Errorf("segment metadata record for %s has unknown state %d", s.Partition, r.State)
	case r.Kind != KindSegment:
		return nil
	case s.StartOffset < 0 || s.EndOffset < s.StartOffset:
		return fmt.Errorf("segment %s of %s has offsets %d to %d", s.ID, s.Partition, s.StartOffset, s.EndOffset)
	case s.Size < 0:
		return fmt.Errorf("segment %s of %s has size %d", s.ID, s.Partition, s.Size)
	case len(s.Epochs) == 0:
		return fmt.Errorf("segment %s of %s has no leader epoch", s.ID, s.Partition)
	}
	return nil
}

func readFrame(r *kbin.Reader) (Kind, error) {
	frame, kind, version := r.Uvarint(), r.Uvarint(), r.Uvarint()
	switch {
	case !r.Ok():
		return 0, errTruncated
	case frame != frameVersion:
		return 0, fmt.Errorf("segment metadata record has unknown frame version %d", frame)
	case kind > uint32(KindPartitionDelete):
		return 0, fmt.Errorf("segment metadata record has unknown type %d", kind)
	case version > keyedVersion:
		return 0, fmt.Errorf("segment metadata record of type %d has unknown version %d", kind, version)
	}
	return Kind(kind), nil
}

// readName fails the reader on a null name, whose length is -1.
func readName(r *kbin.Reader) []byte { return r.Span(int(r.Uvarint()) - 1) }

func readEpochs(r *kbin.Reader) []remotereader.EpochStart {
	var epochs []remotereader.EpochStart
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		epochs = append(epochs, remotereader.EpochStart{Epoch: r.Int32(), Offset: r.Int64()})
		skipTags(r)
	}
	slices.SortStableFunc(epochs, func(a, b remotereader.EpochStart) int { return cmp.Compare(a.Epoch, b.Epoch) })
	return epochs
}

func skipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}
