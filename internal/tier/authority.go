package tier

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
)

// An authority has the last word on what exists: the partitions' leaders, or the
// bucket alone when the cluster is lost. A Tier has its exported methods.
type authority interface {
	// Ping fails at once if no seed broker can be reached.
	Ping(ctx context.Context) error

	// Topics looks up the named topics, or with no names all that are not internal.
	Topics(ctx context.Context, names []string) (map[string]Topic, error)

	// TopicConfigs returns the settings of those topics that it may describe.
	TopicConfigs(ctx context.Context, names []string) map[string]map[string]string

	// Fetch makes one fetch from a partition's leader. With none, the reply is empty.
	Fetch(ctx context.Context, v *leader.View, f leader.Fetch) (*kmsg.FetchResponseTopicPartition, error)

	// OffsetAfter and NewestTimestamp answer as ListOffsets does, or with -1 for none.
	OffsetAfter(ctx context.Context, v *leader.View, millis int64, committed bool) (int64, error)
	NewestTimestamp(ctx context.Context, v *leader.View, committed bool) (int64, error)

	close()
}

// A Topic is the outcome of looking one up.
type Topic struct {
	Partitions []int32 // rising
	Err        error
}

// leaders is the authority of a cluster that is running.
type leaders struct {
	*leader.Cluster
	client     *kgo.Client
	autoCreate bool
}

func (l leaders) close() { l.Close() }

// Ping tries each seed once, where a request would go round them for half a minute.
func (l leaders) Ping(ctx context.Context) error {
	err := l.client.Ping(ctx)
	if err != nil {
		seeds, _ := l.client.OptValue(kgo.SeedBrokers).([]string)
		err = fmt.Errorf("connecting to %s: %w", strings.Join(seeds, ", "), err)
	}
	return err
}

func (l leaders) Topics(ctx context.Context, names []string) (map[string]Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = l.autoCreate
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, l.client)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	found := make(map[string]Topic)
	for _, topic := range resp.Topics {
		if topic.Topic == nil || topic.IsInternal && len(names) == 0 {
			continue
		}
		t := Topic{Err: kerr.ErrorForCode(topic.ErrorCode)}
		for _, p := range topic.Partitions {
			t.Partitions = append(t.Partitions, p.Partition)
		}
		if slices.Sort(t.Partitions); t.Err == nil && len(t.Partitions) == 0 {
			t.Err = kerr.LeaderNotAvailable
		}
		found[*topic.Topic] = t
	}
	return found, nil
}

func (l leaders) TopicConfigs(ctx context.Context, names []string) map[string]map[string]string {
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	resp, err := req.RequestWith(ctx, l.client)
	if err != nil {
		return nil
	}
	configs := make(map[string]map[string]string)
	for _, topic := range resp.Resources {
		if topic.ErrorCode != 0 {
			continue
		}
		configs[topic.ResourceName] = make(map[string]string)
		for _, c := range topic.Configs {
			if c.Value != nil {
				configs[topic.ResourceName][c.Name] = *c.Value
			}
		}
	}
	return configs
}

// bucketAlone is the authority when there is no broker: the log is what the bucket holds.
type bucketAlone struct{ finder *locate.Finder }

func (bucketAlone) close() {}

func (bucketAlone) Ping(context.Context) error { return nil }

func (b bucketAlone) Topics(ctx context.Context, names []string) (map[string]Topic, error) {
	found := make(map[string]Topic)
	for _, name := range names {
		stored, err := b.finder.StoredTopic(ctx, name)
		found[name] = Topic{stored.Partitions, err}
	}
	return found, nil
}

func (bucketAlone) TopicConfigs(context.Context, []string) map[string]map[string]string { return nil }

func (bucketAlone) Fetch(context.Context, *leader.View, leader.Fetch) (*kmsg.FetchResponseTopicPartition, error) {
	return new(kmsg.FetchResponseTopicPartition), nil
}

func (bucketAlone) OffsetAfter(context.Context, *leader.View, int64, bool) (int64, error) {
	return -1, nil
}

func (bucketAlone) NewestTimestamp(context.Context, *leader.View, bool) (int64, error) {
	return -1, nil
}
