package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

const (
	// brokerPatience is how long one broker has to answer at start-up.
	brokerPatience = 5 * time.Second

	// metadataAge keeps kgo's cache from naming a leader that has been replaced.
	metadataAge = 100 * time.Millisecond
)

// A wanted is partitions of one topic.
type wanted struct {
	topic      string
	id         remotereader.UUID // zero for any
	partitions []int32           // nil for all
}

func (s *sourceFlags) wanted() wanted { return wanted{s.topic, s.topicID, s.partitions} }

// A found is what exists of a wanted.
type found struct {
	partitions []int32
	end        int64 // the highest of their ends; -1 with no broker
}

// lookUp fails at once on what a consumer would wait for in vain: a topic or partition
// that does not exist, and brokers that are all unreachable or that refuse us. If only
// some leaders are unreachable, it waits for the cluster to replace them.
func (s *source) lookUp(ctx context.Context, w wanted) (found, error) {
	if s.noBroker {
		return s.lookInBucket(ctx, w)
	}
	cl, err := kgo.NewClient(append(slices.Clone(s.connection),
		kgo.DialTimeout(brokerPatience), kgo.RequestTimeoutOverhead(brokerPatience), kgo.RetryTimeout(brokerPatience), kgo.RequestRetries(2),
		kgo.MetadataMinAge(metadataAge))...)
	if err != nil {
		return found{}, err
	}
	defer cl.Close()
	if err := cl.Ping(ctx); err != nil {
		return found{}, fmt.Errorf("connecting to %s: %w", strings.Join(s.brokers, ", "), err)
	}
	admin, cluster := kadm.NewClient(cl), leader.New(cl)
	defer cluster.Close()

	var topics kadm.TopicDetails
	err = cluster.AwaitLeader(ctx, func() (err error) { // this can go to the dead broker too
		topics, err = admin.ListTopicsWithInternal(ctx, w.topic)
		return err
	})
	switch err = cmp.Or(err, topics[w.topic].Err); {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return found{}, fmt.Errorf("the cluster has no topic %q", w.topic)
	case err != nil:
		return found{}, fmt.Errorf("topic %q: %w", w.topic, err)
	}
	var f found
	if f.partitions, err = w.among(slices.Sorted(maps.Keys(topics[w.topic].Partitions))); err != nil {
		return f, err
	}

	var failure error
	var warning sync.Once
	err = cluster.AwaitLeader(ctx, func() error {
		if failure != nil {
			warning.Do(func() {
				s.log.printf("warning: waiting up to %v for a new leader: %v", leader.ElectionPatience, failure)
			})
		}
		f.end, failure = listEnds(ctx, admin, w.topic, f.partitions)
		return failure
	})
	return f, err
}

// listEnds returns the highest end, from the leaders at their advertised addresses. It fails only
// if one cannot be reached. Whatever reads the partitions explains other faults better.
func listEnds(ctx context.Context, admin *kadm.Client, topic string, partitions []int32) (highest int64, err error) {
	ends, err := admin.ListEndOffsets(ctx, topic)
	for _, partition := range partitions {
		end, ok := ends.Lookup(topic, partition)
		if _, unreachable := errors.AsType[net.Error](firstShardError(err)); !ok && unreachable {
			return 0, fmt.Errorf("connecting to the leader of %s-%d: %w", topic, partition, firstShardError(err))
		}
		highest = max(highest, end.Offset)
	}
	return highest, ctx.Err()
}

func firstShardError(err error) error {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		return shards.Errs[0].Err
	}
	return err
}

func (s *source) lookInBucket(ctx context.Context, w wanted) (found, error) {
	config := locate.Config{Reader: s.reader}
	if w.id != (remotereader.UUID{}) {
		config.TopicIDs = map[string]remotereader.UUID{w.topic: w.id}
	}
	finder, err := locate.New(config)
	if err != nil {
		return found{}, err
	}
	stored, err := finder.StoredTopic(ctx, w.topic)
	if err != nil {
		return found{}, err
	}
	partitions, err := w.among(stored.Partitions)
	return found{partitions, -1}, err
}

func (w wanted) among(all []int32) ([]int32, error) {
	if w.partitions == nil {
		return all, nil
	}
	for _, partition := range w.partitions {
		if !slices.Contains(all, partition) {
			return nil, fmt.Errorf("topic %q has no partition %d, only %s", w.topic, partition, numberList(all))
		}
	}
	return w.partitions, nil
}

// numberList writes rising numbers as in "0-2,5".
func numberList(numbers []int32) string {
	var runs []string
	for i := 0; i < len(numbers); i++ {
		first := numbers[i]
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		if numbers[i] == first {
			runs = append(runs, fmt.Sprint(first))
		} else {
			runs = append(runs, fmt.Sprintf("%d-%d", first, numbers[i]))
		}
	}
	return strings.Join(runs, ",")
}

// pin consumes the partitions from one place. An offset outside a partition's
// log goes to the nearest end of it.
func pin(topic string, partitions []int32, from bound) kgo.Opt {
	offsets := make(map[int32]kgo.Offset)
	for _, partition := range partitions {
		offsets[partition] = from.offset()
	}
	return kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: offsets})
}

const noBrokerCaveat = "with --no-broker, nothing checks permissions, records that were deleted but are still in the bucket, " +
	"or an election after the last upload; what was never tiered is not read"

// storedUnderName returns the topics that a failed look-up in the bucket found.
func storedUnderName(err error) []remotereader.StoredTopic {
	if choice, ok := errors.AsType[*locate.TopicIDError](err); ok {
		return choice.Stored
	}
	return nil
}
