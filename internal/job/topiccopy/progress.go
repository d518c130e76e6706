package topiccopy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
)

// progressVersion is the only version of the stored format so far.
const progressVersion = 1

// A progress is how far a job has come. Its JSON form is stored in ProgressTopic, and
// every later release must read it.
type progress struct {
	Version  int    `json:"version"`
	Settings string `json:"settings"`

	SourceTopic   string            `json:"source_topic"`
	SourceTopicID remotereader.UUID `json:"source_topic_id,omitzero"`
	TargetTopicID remotereader.UUID `json:"target_topic_id"`
	Isolation     string            `json:"isolation"`
	Stamped       consumer.Window   `json:"stamped,omitzero"`

	// Records is how many have been copied.
	Records    int64               `json:"records"`
	Partitions []partitionProgress `json:"partitions"` // in rising order
}

// A partitionProgress has the source's offsets [From, Until) that are yet to be copied.
type partitionProgress struct {
	Partition   int32  `json:"partition"`
	From        int64  `json:"from"`
	Until       int64  `json:"until"`
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`

	// Bytes is about the size of the copied records, before compression.
	Bytes int64 `json:"bytes,omitempty"`
}

func (p partitionProgress) unfinished() bool { return p.From < p.Until }

func newProgress(settings string, ranges []consumer.Range) progress {
	p := progress{Version: progressVersion, Settings: settings}
	for _, r := range ranges {
		p.SourceTopic, p.SourceTopicID = r.Topic, cmp.Or(r.TopicID, p.SourceTopicID)
		p.Isolation, p.Stamped = r.Isolation, r.Stamped
		p.Partitions = append(p.Partitions, partitionProgress{Partition: r.Partition, From: r.From, Until: *r.Until, LeaderEpoch: r.LeaderEpoch})
	}
	slices.SortFunc(p.Partitions, func(a, b partitionProgress) int { return cmp.Compare(a.Partition, b.Partition) })
	return p
}

func parseProgress(data []byte) (p progress, err error) {
	var head struct{ Version int }
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return p, err
	case head.Version == 0:
		return p, errors.New("it has no version")
	case head.Version != progressVersion:
		return p, fmt.Errorf("it has version %d, and this release reads version %d", head.Version, progressVersion)
	}
	err = json.Unmarshal(data, &p)
	return p, err
}

// find returns nil for a partition that the job does not copy.
func (p progress) find(partition int32) *partitionProgress {
	i, found := slices.BinarySearchFunc(p.Partitions, partition, func(part partitionProgress, n int32) int { return cmp.Compare(part.Partition, n) })
	if !found {
		return nil
	}
	return &p.Partitions[i]
}

func (p progress) rangesLeft() (ranges []consumer.Range) {
	for _, part := range p.Partitions {
		if part.unfinished() {
			ranges = append(ranges, consumer.Range{
				Topic: p.SourceTopic, TopicID: p.SourceTopicID, Isolation: p.Isolation, Stamped: p.Stamped,
				Partition: part.Partition, From: part.From, Until: &part.Until, LeaderEpoch: part.LeaderEpoch,
			})
		}
	}
	return ranges
}

func (p progress) clone() progress {
	p.Partitions = slices.Clone(p.Partitions)
	return p
}
