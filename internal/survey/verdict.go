package survey

import (
	"github.com/ktier/ktier/remotereader"
)

// A Finding is a fault, which would affect a consumer, or an orphan: data in the bucket
// that is not part of the log.
type Finding struct {
	// Kind is "corrupt", "hole", "unreadable" or "difference" for a fault, and
	// "incomplete", "other-topic" or "dead-branch" for an orphan.
	Kind      string            `json:"kind"`
	TopicID   remotereader.UUID `json:"topic_id"`
	Partition int32             `json:"partition"`
	Offset    int64             `json:"offset"`
	Detail    string            `json:"detail"`
}

// A Verdict is the outcome of Scan or Compare.
type Verdict struct {
	OK bool `json:"ok"`

	// Faults are in order of partition and offset. Orphans harm no reader.
	Faults  []Finding `json:"faults"`
	Orphans []Finding `json:"orphans"`
	Notes   []string  `json:"notes"`

	// Scan counts these.
	Segments     int   `json:"segments"`
	StorageBytes int64 `json:"storage_bytes"`

	// Compare counts these.
	Samples     int   `json:"samples"`
	Records     int   `json:"records"`
	BrokerBytes int64 `json:"broker_bytes"`
}
