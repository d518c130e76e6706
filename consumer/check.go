package consumer

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/survey"
	"github.com/ktier/ktier/remotereader"
)

// A Report is what [Check] found. Its Err method returns the problems as one error, or
// nil if there are none. Its fields are:
//
//	Problems   []Problem         // why the run would fall back to the brokers, or stop; one for each fix
//	Partitions []PartitionReport
//	Requests   int64             // estimated requests to read the tiered part, from a short sample
//	Duration   time.Duration     // estimated time for that; both are 0 if no sample could be read
type Report = survey.Report

// A PartitionReport covers the offsets [From, Until) of one partition. Its fields are:
//
//	Topic                string
//	Partition            int32
//	From, TierEnd, Until int64  // the bucket serves [From, TierEnd); only a broker has the rest
//	Holes                []Hole // what the bucket lacks of its part
//	StorageBytes         int64  // of Kafka's log, before any plugin's compression
//	BrokerBytes          int64  // an estimate for the offsets from TierEnd on
//	Estimated            bool   // only a sample of the segments was examined, so a hole can be missed
//	Locator              string // as in PartitionStats
//	Retention            string // "overtakes" if retention may delete records before they are read, "safe" or "unknown"
type PartitionReport = survey.PartitionReport

// A Hole is the offsets [From, Until), both int64, that the bucket should have and lacks.
type Hole = survey.Hole

// A Problem is a fault and its fix. Detail describes its first occurrence. Its fields are:
//
//	Kind        string // "acl", "credentials", "region", "key", "not-tiered", "hole",
//	                   // "other-topic", "empty", or one of the reasons of package fallback
//	Detail, Fix string
//	Partitions  int    // how many have it, or 0 if it concerns none in particular
type Problem = survey.Problem

// Check says whether a client with these options could read the tier without
// falling back to the brokers, and at what cost. The options are those of [NewPlan].
// Faults are in the report, and its Err method returns them; an error from Check
// itself means that the check could not be made.
//
// It opens a sample of the segments, reads records for about two seconds, and
// sends no broker a fetch of a tiered offset. So it does not use KIP-1248.
func Check(ctx context.Context, reader remotereader.RemoteStorageReader, opts ...kgo.Opt) (Report, error) {
	p, err := newPlanner("consumer.Check", reader, opts)
	if err != nil {
		return Report{}, err
	}
	defer p.close()
	ctx = p.tier.Counted(ctx)
	parts, err := p.parts(ctx)
	if err != nil {
		return survey.CheckFailed(ctx, reader, slices.Min(p.namedTopics()), err)
	}
	return survey.Check(ctx, p.tier, p.opts.Committed, parts)
}
