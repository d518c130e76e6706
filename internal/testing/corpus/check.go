package corpus

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/corpus/internal/digest"
)

// Expected describes a record that Kafka's Java consumer returned.
type Expected struct {
	Offset      int64
	Timestamp   int64 // in milliseconds
	LeaderEpoch int32

	short [digest.ShortLen]byte
}

// Expected returns a partition's records in offset order, under read_committed
// or read_uncommitted. It returns nil for a partition that was not recorded.
func (c *Cluster) Expected(topic string, partition int32, committed bool) []Expected {
	p := c.digests[topic][partition]
	var (
		out []Expected
		e   Expected
	)
	for i := range p.OffsetDeltas {
		e.Offset += p.OffsetDeltas[i]
		e.Timestamp += p.TimestampDeltas[i]
		e.LeaderEpoch = p.LeaderEpochs[i]
		e.short = [digest.ShortLen]byte(p.Short[i*digest.ShortLen:])
		if p.Committed[i] || !committed {
			out = append(out, e)
		}
	}
	return out
}

// ExpectedRange returns the part of Expected with from <= Offset < until.
func (c *Cluster) ExpectedRange(topic string, partition int32, committed bool, from, until int64) []Expected {
	return slices.DeleteFunc(c.Expected(topic, partition, committed), func(e Expected) bool {
		return e.Offset < from || e.Offset >= until
	})
}

// Check returns nil if got is exactly the partition's records with
// from <= Offset < until, in order. Otherwise it names the first record that is
// missing, extra, repeated or different. The bounds may lie outside the log.
//
// As in franz-go, a null key, value or header value must be nil, and an empty
// one must not. A record with no headers may have a nil or an empty list.
func (c *Cluster) Check(topic string, partition int32, committed bool, from, until int64, got []*kgo.Record) error {
	if err := c.CheckParsed(topic, partition, committed, from, until, got); err != nil {
		return err
	}
	want := c.TimestampType(topic, partition)
	for _, r := range got {
		if t := r.Attrs.TimestampType(); t != want {
			return fmt.Errorf("%s: offset %d has timestamp type %d, want %d", c.describe(topic, partition, committed), r.Offset, t, want)
		}
	}
	return nil
}

// CheckParsed is Check without the timestamp type, for records that were not
// decoded from a batch by franz-go, such as those of ParseJSON.
func (c *Cluster) CheckParsed(topic string, partition int32, committed bool, from, until int64, got []*kgo.Record) error {
	where := c.describe(topic, partition, committed)
	p, ok := c.digests[topic][partition]
	if !ok {
		return fmt.Errorf("%s: no such partition was recorded", where)
	}
	for _, r := range got {
		if r.Topic != topic || r.Partition != partition {
			return fmt.Errorf("%s: extra record at offset %d, of topic %q partition %d", where, r.Offset, r.Topic, r.Partition)
		}
	}
	want := c.ExpectedRange(topic, partition, committed, from, until)
	if err := compare(want, got); err != nil {
		return fmt.Errorf("%s, offsets [%d, %d): %w (got %d records, want %d)", where, from, until, err, len(got), len(want))
	}
	if len(want) == len(c.Expected(topic, partition, committed)) {
		sum := p.UncommittedSum
		if committed {
			sum = p.CommittedSum
		}
		if !bytes.Equal(digest.Sum(got), sum) {
			return fmt.Errorf("%s: the SHA-256 of the whole partition differs", where)
		}
	}
	return nil
}

func (c *Cluster) describe(topic string, partition int32, committed bool) string {
	isolation := "read_uncommitted"
	if committed {
		isolation = "read_committed"
	}
	return fmt.Sprintf("corpus %s, %s/%d, %s", c.Name, topic, partition, isolation)
}

func compare(want []Expected, got []*kgo.Record) error {
	for i, r := range got {
		if i == len(want) || r.Offset < want[i].Offset {
			_, seen := slices.BinarySearchFunc(want[:i], r.Offset, func(e Expected, offset int64) int { return cmp.Compare(e.Offset, offset) })
			if seen {
				return fmt.Errorf("repeated record at offset %d", r.Offset)
			}
			return fmt.Errorf("extra record at offset %d", r.Offset)
		}
		switch w, d := want[i], digest.Record(r); {
		case r.Offset > w.Offset:
			return fmt.Errorf("missing record at offset %d, got offset %d in its place", w.Offset, r.Offset)
		case r.Timestamp.UnixMilli() != w.Timestamp:
			return fmt.Errorf("different record at offset %d: timestamp %d, want %d", r.Offset, r.Timestamp.UnixMilli(), w.Timestamp)
		case r.LeaderEpoch != w.LeaderEpoch:
			return fmt.Errorf("different record at offset %d: leader epoch %d, want %d", r.Offset, r.LeaderEpoch, w.LeaderEpoch)
		case !bytes.HasPrefix(d[:], w.short[:]):
			return fmt.Errorf("different record at offset %d: key %s, value %s or its %d headers", r.Offset, preview(r.Key), preview(r.Value), len(r.Headers))
		}
	}
	if len(got) < len(want) {
		return fmt.Errorf("missing record at offset %d, and all after it", want[len(got)].Offset)
	}
	return nil
}

func preview(b []byte) string {
	if b == nil {
		return "null"
	}
	return fmt.Sprintf("%.40q", b)
}

// TimestampType returns that of a partition's records: 0 for CreateTime, 1 for LogAppendTime.
func (c *Cluster) TimestampType(topic string, partition int32) int8 {
	if c.digests[topic][partition].LogAppendTime {
		return 1
	}
	return 0
}
