package target

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/remotereader"
)

const (
	// retentionMargin is how long a copied record must at least have left to live, unless
	// that is more than half of the retention.
	retentionMargin = time.Hour

	// NoTimestamp is the timestamp of a record that has none.
	NoTimestamp = -1

	// minBatchBytes is the lowest limit that franz-go accepts.
	minBatchBytes = 512

	// maxBatchBytes fits the largest request that franz-go, and by default a broker, allows.
	maxBatchBytes = 100<<20 - 64<<10
)

// Limits are a topic, with those of its settings that can refuse or lose a record.
type Limits struct {
	Topic
	Compacted                       bool
	retentionMillis, retentionBytes int64 // negative for no limit
	MaxBeforeMillis, maxAfterMillis int64

	// BatchMillis is how much time a batch may cover. Kafka rolls a segment between batches,
	// by their timestamps, and retention keeps a segment for as long as its newest record.
	BatchMillis int64
}

// NewLimits reads them from a topic's settings.
func NewLimits(t Topic) Limits {
	difference := t.Configs.Number(settings.DifferenceMax, math.MaxInt64)
	tg := Limits{
		Topic: t, Compacted: t.Configs.HasPolicy("compact"), retentionMillis: -1, retentionBytes: -1,
		MaxBeforeMillis: t.Configs.Number(settings.BeforeMax, difference), maxAfterMillis: t.Configs.Number(settings.AfterMax, difference),
		BatchMillis: max(time.Hour.Milliseconds(), t.Configs.Number("segment.ms", 7*24*time.Hour.Milliseconds())/8),
	}
	if t.Configs.HasPolicy("delete") {
		tg.retentionMillis, tg.retentionBytes = t.Configs.Number("retention.ms", -1), t.Configs.Number("retention.bytes", -1)
	}
	return tg
}

// Check refuses a target that could not hold any copy of so many partitions. One that has all its
// records may stamp later ones as it likes.
func (t Limits) Check(partitions int32, unfinished bool) error {
	switch {
	case t.ID == remotereader.UUID{}:
		return errors.New("the target cluster has no topic IDs, which a copy needs to tell a new topic from a deleted one: use Kafka 2.8 or later")
	case t.Partitions < partitions:
		return fmt.Errorf("%s has %d partitions, and the copy needs %d: add partitions to it, or let ktier create the topic", t.Name, t.Partitions, partitions)
	case unfinished && t.Configs[settings.TimestampType] == "LogAppendTime":
		return fmt.Errorf("%s would replace the records' timestamps: set its message.timestamp.type=CreateTime", t.Name)
	}
	return nil
}

// maxBatch returns the size of the largest batch that the topic takes, and the setting that says so.
func (t Topic) maxBatch() (size int64, key string) {
	size, key = t.Configs.Number("max.message.bytes", 1<<20), "max.message.bytes"
	for _, segmentKey := range []string{"segment.bytes", "internal.segment.bytes"} {
		if segment := t.Configs.Number(segmentKey, size); segment < size {
			size, key = segment, segmentKey
		}
	}
	return size, key
}

// BatchLimit returns the size of the largest batch to send to the topic.
func (t Topic) BatchLimit() int64 {
	size, _ := t.maxBatch()
	switch t.Configs["compression.type"] {
	case "gzip", "snappy", "lz4", "zstd":
		// The broker measures a batch again in this codec, which adds to data that it cannot compress.
		size -= size/128 + 64
	}
	return min(max(size, minBatchBytes), maxBatchBytes)
}

// SizeRefusal says what to change for a record whose compressed batch is past BatchLimit.
func (t Topic) SizeRefusal(size int) error {
	if size > maxBatchBytes {
		return fmt.Errorf("it takes %d bytes when compressed, and a copy can write at most %d: leave it out with a plan and topiccopy.Options.Append", size, maxBatchBytes)
	}
	limit, key := t.maxBatch()
	return fmt.Errorf("it takes %d bytes when compressed, and %s has %s=%d, which leaves room for %d: raise that", size, t.Name, key, limit, t.BatchLimit())
}

// Refusal says why the target would refuse a record or soon delete it, and what to change. now is
// in milliseconds.
func (t *Limits) Refusal(r *kgo.Record, now int64) error {
	if t.Compacted && r.Key == nil {
		return fmt.Errorf("it has no key, and %s is compacted: set its cleanup.policy=delete and retention.ms=-1", t.Name)
	}
	return t.TimeRefusal(r.Timestamp.UnixMilli(), now)
}

// TimeRefusal is the part of Refusal that depends on the timestamp.
func (t *Limits) TimeRefusal(stamp, now int64) error {
	when := func() string { return time.UnixMilli(stamp).UTC().Format(time.RFC3339) }
	switch {
	case stamp == NoTimestamp:
	case t.retentionMillis >= 0 && stamp < SoonDeleted(t.retentionMillis, now):
		return fmt.Errorf("it is stamped %s, so retention.ms=%d of %s would soon delete it: set its retention.ms=-1", when(), t.retentionMillis, t.Name)
	case t.MaxBeforeMillis != math.MaxInt64 && stamp < now-t.MaxBeforeMillis:
		return fmt.Errorf("it is stamped %s, earlier than %s allows: set its %s=%d", when(), t.Name, t.timestampKey(settings.BeforeMax), int64(math.MaxInt64))
	case stamp > now && stamp-now > t.maxAfterMillis:
		return fmt.Errorf("it is stamped %s, later than %s allows: set its %s=%d", when(), t.Name, t.timestampKey(settings.AfterMax), int64(math.MaxInt64))
	}
	return nil
}

// SoonDeleted returns the timestamp below which a retention leaves a record too little time to live.
func SoonDeleted(retentionMillis, now int64) int64 {
	return now - retentionMillis + min(retentionMargin.Milliseconds(), retentionMillis/2)
}

// BytesRefusal says what to change if a partition cannot hold so many bytes.
func (t *Limits) BytesRefusal(bytes int64) error {
	if t.retentionBytes >= 0 && bytes > t.retentionBytes {
		return fmt.Errorf("the partition would outgrow retention.bytes=%d of %s, which would delete the oldest records: set its retention.bytes=-1",
			t.retentionBytes, t.Name)
	}
	return nil
}

var codecNames = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

// CodecFor returns the codec in which the broker would store a batch that came in another.
func (t *Limits) CodecFor(sent kgo.CompressionCodecType) kgo.CompressionCodecType {
	if forced := slices.Index(codecNames, t.Configs[settings.Compression]); forced >= 0 {
		return kgo.CompressionCodecType(forced)
	}
	return min(sent, kgo.CodecZstd)
}

// timestampKey returns the name that a limit on timestamps has in the target's release.
func (t *Limits) timestampKey(key string) string {
	if _, known := t.Configs[key]; known {
		return key
	}
	return settings.DifferenceMax
}
