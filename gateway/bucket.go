package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/remotereader"
)

const (
	bucketNode      = 0
	bucketClusterID = "ktier-no-broker"
	readOnly        = "this is a ktier gateway with no broker: it can only be read, with assign and seek, and has no groups"
)

// bucketVersions are the requests that are answered with NoBroker, up to these versions. None
// of them has topic IDs, which a sidecar's bucket lacks. Those that need a real broker are
// here so that clients get a refusal which they report, instead of retrying for ever.
var bucketVersions = map[kmsg.Key]int16{
	kmsg.ApiVersions: 3, kmsg.Metadata: 9, kmsg.Fetch: 12, kmsg.ListOffsets: 6, kmsg.OffsetForLeaderEpoch: 4,
	kmsg.FindCoordinator: 3, kmsg.OffsetFetch: 7, kmsg.OffsetCommit: 8,
	kmsg.JoinGroup: 7, kmsg.SyncGroup: 5, kmsg.Heartbeat: 4, kmsg.LeaveGroup: 4,
	kmsg.Produce: 9, kmsg.InitProducerID: 4, kmsg.SASLHandshake: 1,
}

// A bucketCluster makes a read-only cluster of one node out of the bucket.
type bucketCluster struct {
	g *Gateway

	mu    sync.Mutex // guards shown
	shown map[string]bool
}

func newBucketCluster(g *Gateway) *bucketCluster {
	c := &bucketCluster{g: g, shown: make(map[string]bool)}
	for _, topic := range slices.AppendSeq(slices.Clone(g.cfg.Topics), maps.Keys(g.cfg.TopicIDs)) {
		c.shown[topic] = true
	}
	return c
}

// A bucketBroker is that node, as one client reaches it.
type bucketBroker struct {
	*bucketCluster
	host string
	port int32
}

func (c *bucketCluster) at(addr string) (broker, error) {
	host, portText, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return bucketBroker{c, host, int32(port)}, err
}

func (bucketBroker) gone() <-chan struct{} { return nil }

func (bucketBroker) close() {}

func (b bucketBroker) pass(s *session, r *request) error {
	if err := b.admit(r); err != nil {
		return err
	}
	if err := s.parse(r); err != nil {
		return err
	}
	if r.unanswered {
		return errors.New(readOnly) // a producer with acks=0 can learn of a failure in no other way
	}
	resp, err := b.ask(s.waiting, r, r.Request, nil)
	if err != nil {
		return err
	}
	return s.reply(r, resp, nil)
}

func (b bucketBroker) admit(r *request) error {
	key := kmsg.Key(r.Key())
	if most, known := bucketVersions[key]; !known || r.GetVersion() > most && key != kmsg.ApiVersions || key == kmsg.Fetch && r.GetVersion() < 4 {
		return fmt.Errorf("version %d of %s needs a real broker", r.GetVersion(), key.Name())
	}
	return nil
}

func (b bucketBroker) ask(ctx context.Context, r *request, req kmsg.Request, _ *lease) (kmsg.Response, error) {
	if err := b.admit(r); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(b.g.tier.Counted(ctx), searchPatience)
	defer cancel()
	resp := req.ResponseKind()
	switch resp := resp.(type) {
	case *kmsg.ApiVersionsResponse:
		for _, key := range slices.Sorted(maps.Keys(bucketVersions)) {
			resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: bucketVersions[key]})
		}
	case *kmsg.MetadataResponse:
		b.metadata(ctx, req.(*kmsg.MetadataRequest), resp)
	case *kmsg.FetchResponse:
		b.fetch(ctx, req.(*kmsg.FetchRequest), resp)
	case *kmsg.ListOffsetsResponse:
		b.listOffsets(ctx, req.(*kmsg.ListOffsetsRequest), resp)
	case *kmsg.OffsetForLeaderEpochResponse:
		b.offsetForLeaderEpoch(ctx, req.(*kmsg.OffsetForLeaderEpochRequest), resp)
	case *kmsg.FindCoordinatorResponse:
		resp.NodeID, resp.Host, resp.Port = bucketNode, b.host, b.port
	case *kmsg.OffsetFetchResponse:
		noCommits(req.(*kmsg.OffsetFetchRequest), resp)
	default:
		b.g.log.warn("refusing a request that needs a real broker", slog.String("request", kmsg.NameForKey(req.Key())))
		refuse(req, resp)
	}
	return resp, nil
}

func (b bucketBroker) metadata(ctx context.Context, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: bucketNode, Host: b.host, Port: b.port}}
	resp.ClusterID, resp.ControllerID = new(bucketClusterID), bucketNode
	var names []string
	for _, topic := range req.Topics {
		if topic.Topic != nil {
			names = append(names, *topic.Topic)
		}
	}
	if req.Topics == nil || req.Version == 0 && len(names) == 0 {
		b.mu.Lock()
		names = slices.Sorted(maps.Keys(b.shown))
		b.mu.Unlock()
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		topic := kmsg.NewMetadataResponseTopic()
		indexes, code := b.lookUp(ctx, name)
		topic.Topic, topic.ErrorCode = &name, code
		for _, index := range indexes {
			// With no leader epoch, clients do not check their positions against one.
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: index, Leader: bucketNode, LeaderEpoch: -1, Replicas: []int32{bucketNode}, ISR: []int32{bucketNode},
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// lookUp returns a topic's partitions from 0 to the highest in the bucket, since clients expect
// no gap. One of which nothing was tiered is empty.
func (b bucketBroker) lookUp(ctx context.Context, name string) (indexes []int32, code int16) {
	stored, code := b.stored(ctx, name)
	if code != 0 {
		return nil, code
	}
	b.mu.Lock()
	b.shown[name] = true
	b.mu.Unlock()
	for index := range min(slices.Max(stored), mostPartitions-1) + 1 {
		indexes = append(indexes, index)
	}
	return indexes, 0
}

// mostPartitions bounds what a stray folder's name can add to a topic.
const mostPartitions = 1 << 17

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// isTopicName reports whether Kafka allows a name. It becomes part of a key in the bucket.
func isTopicName(name string) bool { return topicName.MatchString(name) && name != "." && name != ".." }

// stored returns those partitions of a topic that the bucket has, which are at least one.
func (b bucketBroker) stored(ctx context.Context, name string) ([]int32, int16) {
	if !isTopicName(name) {
		return nil, kerr.InvalidTopicException.Code
	}
	found, err := b.g.tier.Topics(ctx, []string{name})
	if err = errors.Join(err, found[name].Err); err == nil && len(found[name].Partitions) > 0 {
		return found[name].Partitions, 0
	}
	b.g.log.warn("cannot serve a topic", slog.String("topic", name), slog.String("detail", fmt.Sprint(err)))
	if ctx.Err() != nil || errors.Is(err, remotereader.ErrUnavailable) || errors.Is(err, remotereader.ErrThrottled) {
		return nil, kerr.LeaderNotAvailable.Code
	}
	return nil, kerr.UnknownTopicOrPartition.Code
}
