package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// A source is the topic that is copied.
type source interface {
	// Describe looks at the topic, and fails if it is not the one with this ID, unless that is zero.
	// It comes first.
	Describe(ctx context.Context, id remotereader.UUID) (sourceTopic, error)

	// Ranges resolves the job's bounds, each with an end. Only a job's first run needs it.
	Ranges(ctx context.Context, isolation string) ([]consumer.Range, error)

	input.Reader
}

// A sourceTopic is what a new target is modelled on.
type sourceTopic struct {
	ID   remotereader.UUID // zero if unknown
	Live bool              // a broker has it

	// Partitions is how many the topic has or, with AtLeast, the fewest that it can have had.
	Partitions int32
	AtLeast    bool

	// Configs are all the settings that apply to the topic, if a broker or a snapshot told them.
	Configs settings.Values

	// Recorded is the topic in the snapshot, if there is one and it has the topic. The rest need it.
	Recorded *snapshot.Topic

	// Untiered says that the bucket has nothing of it.
	Untiered bool

	// Outlives says that the bucket keeps what the brokers delete, as a sidecar's does. The snapshot's
	// starts are then only where their disks began.
	Outlives bool

	// Later are the IDs under which the bucket has records of this name from after the snapshot.
	Later []remotereader.UUID

	// PastTier has the partitions whose bounds reach past the bucket's end.
	PastTier func(partition int32) bool
}

// A tieredSource reads one topic of a job.Source, through a scan that other topics share.
type tieredSource struct {
	*input.Input
	scan    *input.Scan
	admin   *kadm.Client      // nil with no broker
	planned remotereader.UUID // the topic's ID in the plan, if it has one
}

func (s *tieredSource) Begin(ctx context.Context, ranges []consumer.Range) error {
	if err := s.LookUpRanges(ctx, ranges); err != nil {
		return err
	}
	return s.scan.Expect(ranges)
}

func (s *tieredSource) Read(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
	return s.scan.Read(ctx, r, take)
}

func (s *tieredSource) Ranges(ctx context.Context, isolation string) ([]consumer.Range, error) {
	if s.Plan != nil {
		return s.Plan.Shards[s.Shard].Ranges, nil
	}
	return resolve(ctx, s.Input, isolation)
}

// resolve returns a range for each partition, even an empty one.
func resolve(ctx context.Context, in *input.Input, isolation string) ([]consumer.Range, error) {
	ranges, err := in.Resolve(ctx, isolation)
	for i, r := range ranges {
		ranges[i].From = min(r.From, *r.Until)
	}
	return ranges, explainNoTopic(err)
}

func explainNoTopic(err error) error {
	if errors.Is(err, tier.ErrNoTopic) {
		return fmt.Errorf("%w; a compacted topic, such as _schemas, is never in the bucket", err)
	}
	return err
}

func (s *tieredSource) Describe(ctx context.Context, id remotereader.UUID) (sourceTopic, error) {
	t := sourceTopic{ID: cmp.Or(s.TopicIDs[s.Topic], s.planned), AtLeast: s.NoBroker, Live: !s.NoBroker}
	id = cmp.Or(id, s.planned)
	found, err := s.LookUp(ctx, input.Wanted{Topic: s.Topic, ID: cmp.Or(id, t.ID)})
	if err != nil {
		return t, explainNoTopic(err)
	}
	if t.Partitions = slices.Max(found.Partitions) + 1; t.Live {
		if t.ID, t.Configs, err = s.askBrokers(ctx); err != nil {
			return t, fmt.Errorf("describing the source topic %q: %w", s.Topic, err)
		}
	}
	if none := (remotereader.UUID{}); id != none && t.ID != none && t.ID != id {
		return t, fmt.Errorf("this copy is of the topic %q that had the ID %s, and the source has the ID %s, so it was deleted and created again: "+
			"choose another topiccopy.Options.Topic, or give topiccopy.Options.Append", s.Topic, id, t.ID)
	}
	return t, nil
}

// askBrokers returns the topic's ID, and its settings if the user may see them.
func (s *tieredSource) askBrokers(ctx context.Context) (id remotereader.UUID, configs settings.Values, err error) {
	topics, err := s.admin.ListTopicsWithInternal(kadm.WithAuthorizedOps(ctx), s.Topic) // which is never cached
	if err = cmp.Or(err, topics[s.Topic].Err); err != nil {
		return id, nil, err
	}
	configs, err = target.TopicConfigs(ctx, s.admin, s.Topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		s.Log.Warnf("a new target will not take the settings of %s, since the source's user lacks DescribeConfigs on it", s.Topic)
		configs, err = nil, nil
	}
	return remotereader.UUID(topics[s.Topic].ID), configs, err
}
