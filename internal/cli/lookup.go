package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/remotereader"
)

const (
	// brokerTimeout is how long one broker has to answer at start-up.
	brokerTimeout = 5 * time.Second

	// metadataAge keeps kgo's cache from naming a leader that has been replaced.
	metadataAge = 100 * time.Millisecond

	// surveyMemory is the budget of verify.
	surveyMemory = 64 << 20
)

// A wanted is the topic and partitions that the flags, a plan or a checkpoint ask for.
type wanted struct {
	topic      string
	id         remotereader.UUID // zero for any
	partitions []int32           // nil for all
}

func (s *sourceFlags) wanted() wanted { return wanted{s.topic, s.topicID, s.partitions} }

// A found is the result of lookUp.
type found struct {
	partitions []int32
	end        int64 // the highest of their ends; -1 with no broker
}

// lookUp checks that the topic and partitions exist. It fails at once where a consumer
// would retry for ever: they do not exist, or all brokers are unreachable or refuse us.
// If only some leaders are unreachable, it waits for the cluster to replace them.
func (s *source) lookUp(ctx context.Context, w wanted) (found, error) {
	t, closeTier, err := s.openTier(ctx, w,
		kgo.DialTimeout(brokerTimeout), kgo.RequestTimeoutOverhead(brokerTimeout), kgo.RetryTimeout(brokerTimeout), kgo.RequestRetries(2),
		kgo.MetadataMinAge(metadataAge))
	if err != nil {
		return found{}, err
	}
	defer closeTier()
	if err := t.Ping(ctx); err != nil {
		return found{}, err
	}
	topic := t.AwaitTopic(ctx, w.topic)
	switch err := topic.Err; {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return found{}, fmt.Errorf("the cluster has no topic %q", w.topic)
	case errors.Is(err, locate.ErrBucket):
		return found{}, err
	case err != nil:
		return found{}, fmt.Errorf("topic %q: %w", w.topic, err)
	}
	var f found
	if f.partitions, err = w.among(topic.Partitions); err != nil {
		return f, err
	}
	f.end, err = t.HighestEnd(ctx, w.topic, f.partitions, func(failure error) {
		s.log.printf("warning: waiting up to %v for a new leader: %v", leader.ElectionPatience, failure)
	})
	return f, err
}

// openTier returns a Tier for looking at a topic. It neither falls back nor asks a broker
// for KIP-1248 locations, since either could make a broker read the tier.
func (s *source) openTier(ctx context.Context, w wanted, opts ...kgo.Opt) (t *tier.Tier, closeTier func(), err error) {
	config := tier.Config{
		Config:   pipeline.Config{Reader: s.reader, Memory: surveyMemory, Reuse: true},
		Fallback: fallback.Off(), NoKIP1248: true,
	}
	if w.id != (remotereader.UUID{}) {
		config.TopicIDs = map[string]remotereader.UUID{w.topic: w.id}
	}
	closeBrokers := func() {}
	if !s.noBroker {
		if config.Brokers, err = kgo.NewClient(slices.Concat(s.connection, opts)...); err != nil {
			return nil, nil, err
		}
		closeBrokers = config.Brokers.Close
	}
	if t, err = tier.New(ctx, config); err != nil {
		closeBrokers()
		return nil, nil, err
	}
	return t, func() { t.Close(); closeBrokers() }, nil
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

// partitionsByTopic holds the partitions to read, which rise.
type partitionsByTopic map[string][]int32

// lookUpTopics looks up every --topic, and warns of a bound of the span that is far past their ends.
func (s *source) lookUpTopics(ctx context.Context, bounds *span) (partitionsByTopic, error) {
	all, end := make(partitionsByTopic), int64(0)
	for _, name := range s.topics {
		topic, err := s.lookUp(ctx, wanted{name, s.topicID, s.partitions})
		if err != nil {
			return nil, err
		}
		all[name], end = topic.partitions, max(end, topic.end)
	}
	if !s.noBroker {
		bounds.warnOfTimeLikeOffsets(s.log, end)
	}
	return all, nil
}

// startingAt gives each partition the same start. An offset outside a partition's log goes
// to the nearest end of it.
func (ps partitionsByTopic) startingAt(from bound) map[string]map[int32]kgo.Offset {
	offsets := make(map[string]map[int32]kgo.Offset)
	for topic, partitions := range ps {
		offsets[topic] = make(map[int32]kgo.Offset)
		for _, partition := range partitions {
			offsets[topic][partition] = from.offset()
		}
	}
	return offsets
}

const noBrokerCaveat = "with --no-broker, nothing checks permissions, records that were deleted but are still in the bucket, " +
	"or an election after the last upload; what was never tiered is not read"

// storedUnderName returns the topics of the wanted name that the bucket holds, if err
// says that the topic ID is ambiguous or matches none of them.
func storedUnderName(err error) []remotereader.StoredTopic {
	if choice, ok := errors.AsType[*locate.TopicIDError](err); ok {
		return choice.Stored
	}
	return nil
}
