package clients

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
)

var isolations = map[bool]string{false: "read_uncommitted", true: "read_committed"}

// A seek is how a client finds its first offset.
type seek string

const (
	toStart  seek = "start"
	toOffset seek = "offset"
	toTime   seek = "time"
)

type partitionKey struct {
	topic     string
	partition int32
}

// A span is what a client is to read of one partition: from a seek to the end.
type span struct {
	partitionKey
	seek  seek
	value int64 // the offset, or the time in milliseconds

	// The client must return the records of [from, until).
	from, until int64

	// A client that cannot see its position stops at the last thing that it is due: a record
	// that Java returns, that or a marker, or any of these or an aborted record.
	lastRecord, lastOrMarker, last int64
}

// ends gives the offset at which each partition ends for a client.
type ends map[partitionKey]int64

func logEnds(c *corpus.Cluster) ends {
	all := make(ends)
	for _, topic := range c.Topics {
		for _, p := range topic.Partitions {
			all[partitionKey{topic.Name, p.ID}] = p.End
		}
	}
	return all
}

// hasTransactions relies on each recorded partition with transactions having aborted some.
func hasTransactions(c *corpus.Cluster, key partitionKey) bool {
	return len(c.Expected(key.topic, key.partition, true)) < len(c.Expected(key.topic, key.partition, false))
}

// wholeSpans covers every partition that has a record before its end.
func wholeSpans(c *corpus.Cluster, committed bool, ends ends) (spans []span) {
	for _, topic := range c.Topics {
		for _, p := range topic.Partitions {
			key := partitionKey{topic.Name, p.ID}
			s := span{partitionKey: key, seek: toStart, from: p.LogStart, until: ends[key], lastOrMarker: p.End - 1, last: p.End - 1}
			due := c.ExpectedRange(s.topic, s.partition, committed, s.from, s.until)
			if len(due) == 0 {
				continue
			}
			if s.lastRecord = due[len(due)-1].Offset; s.until < p.End {
				written := c.ExpectedRange(s.topic, s.partition, false, s.from, s.until)
				s.lastOrMarker, s.last = s.lastRecord, written[len(written)-1].Offset
			}
			spans = append(spans, s)
		}
	}
	return spans
}

// seekSpans start two thirds of the way through each partition's tiered records, by time.
// Transactional topics go by offset, since the times of their markers are not recorded.
func seekSpans(t *testing.T, c *corpus.Cluster, committed bool) []span {
	spans := wholeSpans(c, committed, logEnds(c))
	for i := range spans {
		s := &spans[i]
		tiered := c.ExpectedRange(s.topic, s.partition, false, s.from, c.Topic(t, s.topic).Partitions[s.partition].LocalStart)
		target := tiered[len(tiered)*2/3]
		if hasTransactions(c, s.partitionKey) {
			s.seek, s.value, s.from = toOffset, target.Offset, target.Offset
			continue
		}
		first := slices.IndexFunc(tiered, func(e corpus.Expected) bool { return e.Timestamp >= target.Timestamp })
		s.seek, s.value, s.from = toTime, target.Timestamp, tiered[first].Offset
	}
	return spans
}

// readEach reads the spans at the same time.
func readEach(t *testing.T, spans []span, read func(context.Context, span) ([]*kgo.Record, error)) []*kgo.Record {
	group, ctx := errgroup.WithContext(polltest.Context(t))
	records := make([][]*kgo.Record, len(spans))
	for i, s := range spans {
		group.Go(func() (err error) {
			if records[i], err = read(ctx, s); err != nil {
				return fmt.Errorf("%s-%d: %w", s.topic, s.partition, err)
			}
			return nil
		})
	}
	must(t, group.Wait())
	return slices.Concat(records...)
}

func byPartition(records []*kgo.Record) map[partitionKey][]*kgo.Record {
	all := make(map[partitionKey][]*kgo.Record)
	for _, r := range records {
		key := partitionKey{r.Topic, r.Partition}
		all[key] = append(all[key], r)
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
