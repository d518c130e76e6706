package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/remotereader"
)

// DefaultReplicas asks for the cluster's default replication factor.
const DefaultReplicas = -1

// A Topic is one of the target cluster, as it was when it was described.
type Topic struct {
	Name       string
	ID         remotereader.UUID
	Partitions int32
	Replicas   int
	leaders    map[int32]leader // without their logs' ends
	Configs    settings.Values
}

// metadata returns a topic without its settings. It asks a broker, and never franz-go's cache.
func (c *Cluster) metadata(ctx context.Context, name string) (Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	resp, err := req.RequestWith(ctx, c.client)
	switch {
	case err != nil:
		return Topic{}, err
	case len(resp.Topics) != 1:
		return Topic{}, fmt.Errorf("the broker described %d topics", len(resp.Topics))
	}
	found := resp.Topics[0]
	t := Topic{Name: name, ID: found.TopicID, Partitions: int32(len(found.Partitions)), leaders: make(map[int32]leader)}
	for _, p := range found.Partitions {
		t.Replicas, t.leaders[p.Partition] = len(p.Replicas), leader{ID: p.Leader, epoch: p.LeaderEpoch}
	}
	return t, kerr.ErrorForCode(found.ErrorCode)
}

// Describe returns a topic with its settings.
func (c *Cluster) Describe(ctx context.Context, name string) (t Topic, exists bool, err error) {
	err = c.Retry(ctx, "describing "+name, func(ctx context.Context) (err error) {
		t, err = c.metadata(ctx, name)
		if exists = !errors.Is(err, kerr.UnknownTopicOrPartition); !exists {
			return nil
		} else if err != nil {
			return err
		}
		t.Configs, err = TopicConfigs(ctx, c.Admin, name)
		return err
	})
	return t, exists, ExplainDenial(err, "DescribeConfigs and Write on the topic "+name)
}

// TopicConfigs returns all the settings that apply to a topic, the broker's defaults included.
func TopicConfigs(ctx context.Context, admin *kadm.Client, topic string) (settings.Values, error) {
	all, err := admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	described, err := all.On(topic, nil)
	configs := make(settings.Values)
	for _, config := range described.Configs {
		configs[config.Key] = config.MaybeValue()
	}
	return configs, cmp.Or(err, described.Err)
}

// Defaults returns what a new topic would be like, by a dry run. If that fails it is empty,
// and the real request will tell why.
func (c *Cluster) Defaults(ctx context.Context, name string) Topic {
	ctx, cancel := context.WithTimeout(ctx, 2*BrokerTimeout)
	defer cancel()
	tried, _ := c.Admin.ValidateCreateTopics(ctx, 1, DefaultReplicas, nil, name)
	t := Topic{Replicas: int(tried[name].ReplicationFactor), Configs: make(settings.Values)}
	for key, config := range tried[name].Configs {
		t.Configs[key] = config.MaybeValue()
	}
	return t
}

func nullable(configs settings.Values) map[string]*string {
	values := make(map[string]*string)
	for key, value := range configs {
		values[key] = &value
	}
	return values
}

// CountBrokers returns how many are up.
func (c *Cluster) CountBrokers(ctx context.Context) (n int, err error) {
	err = c.Retry(ctx, "listing the brokers", func(ctx context.Context) error {
		cluster, err := c.Admin.BrokerMetadata(ctx)
		n = len(cluster.Brokers)
		return err
	})
	return n, err
}

// Create creates a topic, unless someone else has just done so, and waits until it can be described.
func (c *Cluster) Create(ctx context.Context, name string, partitions int32, replicas int, configs settings.Values) (t Topic, created bool, err error) {
	err = c.Retry(ctx, "creating "+name, func(ctx context.Context) error {
		resp, err := c.Admin.CreateTopic(ctx, partitions, int16(replicas), nullable(configs), name)
		if created = err == nil; created || errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		} else if resp.ErrMessage != "" {
			return fmt.Errorf("%w (%s)", err, resp.ErrMessage)
		}
		return err
	})
	if err != nil {
		return t, false, ExplainDenial(err, "Create on the topic "+name+", unless you create it")
	}
	err = c.Retry(ctx, "waiting for the new topic "+name, func(ctx context.Context) (err error) {
		if t, err = c.metadata(ctx, name); err == nil {
			t.Configs, err = TopicConfigs(ctx, c.Admin, name)
		}
		return err
	})
	return t, created, ExplainDenial(err, "DescribeConfigs on the topic "+name)
}

// Refusal says why the cluster would not create such a topic, by a dry run. It leaves failures of
// any other kind to the real request.
func (c *Cluster) Refusal(ctx context.Context, name string, replicas int, configs settings.Values) error {
	tried, _ := c.Admin.ValidateCreateTopics(ctx, 1, int16(replicas), nullable(configs), name)
	if RefusesSetting(tried[name].Err) {
		return errors.New(cmp.Or(tried[name].ErrMessage, tried[name].Err.Error()))
	}
	return nil
}

// RefusesSetting reports whether the cluster objects to a topic's settings or replicas.
func RefusesSetting(err error) bool {
	return errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidReplicationFactor)
}

// Alter changes one setting of a topic.
func (c *Cluster) Alter(ctx context.Context, name string, change kadm.AlterConfig) error {
	err := c.Retry(ctx, fmt.Sprintf("setting the %s of %s", change.Name, name), func(ctx context.Context) error {
		altered, err := c.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{change}, name)
		result, missing := altered.On(name, nil)
		if err = cmp.Or(err, missing, result.Err); err != nil && result.ErrMessage != "" {
			return fmt.Errorf("%w (%s)", err, result.ErrMessage)
		}
		return err
	})
	return ExplainDenial(err, "AlterConfigs on the topic "+name)
}
