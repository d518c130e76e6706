package endtoend

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// liveID returns the ID that a recorded topic had last.
func liveID(t *testing.T, c *corpus.Cluster, topic string) (id remotereader.UUID) {
	var newest int64
	for _, r := range c.MetadataRecords {
		record, err := segmeta.Decode(r.Value)
		if err != nil {
			t.Fatal(err)
		}
		if p := record.Segment.Partition; p.Topic == topic && record.State == segmeta.CopyFinished && r.Timestamp > newest {
			id, newest = p.TopicID, r.Timestamp
		}
	}
	return id
}

func TestCorpusWithNoBroker(t *testing.T) {
	for _, name := range corpus.Names {
		t.Run(name, func(t *testing.T) {
			c := corpus.Load(t, name)
			run := corpusRun{Cluster: c, reader: polltest.CorpusReader(t, c, nil)}
			run.eachTopic(t, func(t *testing.T, topic corpus.Topic, committed bool) {
				for _, p := range topic.Partitions {
					cl := polltest.NewClient(t, run.reader, nil, consumer.NoBroker(), polltest.Isolation(committed),
						consumer.TopicID(topic.Name, liveID(t, c, topic.Name)),
						// The bucket cannot know that DeleteRecords moved the log start.
						kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic.Name: {p.ID: kgo.NewOffset().At(p.LogStart)}}))
					got, err := polltest.UntilError(t, cl)
					until := p.LocalStart
					if failure, ok := errors.AsType[*consumer.StorageError](err); ok && committed && failure.Reason == fallback.Undecided {
						until = failure.Offset
					} else if !errors.Is(err, consumer.ErrDone) || committed && topic.Name == "txn-local-marker" {
						t.Fatalf("after %d records: %v", got.Count(), err)
					}
					if err := c.Check(topic.Name, p.ID, committed, 0, until, got[p.ID]); err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
}
