package remotereader

import (
	"encoding/base64"
	"fmt"
)

// A UUID is a Kafka topic ID or segment ID.
type UUID [16]byte

// ParseUUID reads Kafka's text form: 22 characters of URL-safe base64.
func ParseUUID(text string) (UUID, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(UUID{}) {
		return UUID{}, fmt.Errorf("%q is not a Kafka ID: want 22 characters of URL-safe base64", text)
	}
	return UUID(raw), nil
}

// String returns Kafka's text form.
func (u UUID) String() string { return base64.RawURLEncoding.EncodeToString(u[:]) }

// MarshalText returns Kafka's text form.
func (u UUID) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText reads Kafka's text form.
func (u *UUID) UnmarshalText(text []byte) (err error) {
	*u, err = ParseUUID(string(text))
	return err
}

// A Partition is one partition of the topic with a given ID.
type Partition struct {
	Topic   string
	TopicID UUID
	Index   int32
}

// String returns the usual topic-partition form.
func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// A Segment describes one uploaded log segment.
type Segment struct {
	Partition Partition
	ID        UUID

	// StartOffset and EndOffset are both inclusive. After compaction, neither
	// need hold a record.
	StartOffset, EndOffset int64

	// Size is the length of Kafka's log file, before any plugin transform.
	Size int64

	// MaxTimestamp is the largest record timestamp, in milliseconds.
	MaxTimestamp int64

	// Epochs gives, by rising epoch, each leader epoch's first offset within
	// the segment. It is empty if the segment's source does not say.
	Epochs []EpochStart

	// CustomMetadata is what the plugin returned to the broker on upload.
	CustomMetadata []byte

	// TxnIndexEmpty is true if the segment is known to hold no abort marker. If it is
	// false, the segment may or may not hold one.
	TxnIndexEmpty bool

	// Transforms is for display only, and only [SegmentLister.Describe] sets it.
	Transforms Transforms
}

// Transforms are what a plugin did to a segment's bytes.
type Transforms struct {
	Zstd bool `json:"zstd"`

	// KeyID names the key, if the segment is encrypted.
	KeyID string `json:"key_id,omitempty"`
}

// An EpochStart is the first offset written in a leader epoch.
type EpochStart struct {
	Epoch  int32
	Offset int64
}
