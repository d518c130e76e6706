package embedded_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/wire/segmeta"
)

func (r *rig) metadata(topic string) kmsg.MetadataResponseTopic {
	r.t.Helper()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &topic}}, true
	resp, err := req.RequestWith(r.t.Context(), r.client.Broker(0))
	r.check(err)
	return resp.Topics[0]
}

func TestFailRemoteReads(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		for _, p := range []*embedded.Partition{r.live("live", "a", "b"), r.script("scripted", 2)} {
			r.check(p.Tier(embedded.TierOptions{SegmentBytes: 1, KeepLocal: 1}))
			r.ResetStats()
			r.FailRemoteReads(kerr.ReplicaNotAvailable)
			equal(r, "remote fetch", r.fetch(p, 0).ErrorCode, kerr.ReplicaNotAvailable.Code)
			equal(r, "remote lookup", r.list(p, 0, 0).ErrorCode, kerr.ReplicaNotAvailable.Code)
			equal(r, "local fetch", r.fetch(p, p.State().LocalStart).ErrorCode, 0)
			r.FailRemoteReads(nil)
			r.BreakBucket()
			equal(r, "remote fetch afterwards", r.fetch(p, 0).ErrorCode, 0)
			equal(r, "stats", r.Stats(), embedded.Stats{
				RemoteBytes: p.Segments()[0].Size, LocalTieredBytes: p.Segments()[1].Size,
				RemoteFetches: 2, FailedRemoteFetches: 1, RemoteTimestampLookups: 1, Fetches: 3,
			})
		}
	})
}

func TestDeny(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		denied := kerr.TopicAuthorizationFailed.Code
		for _, p := range []*embedded.Partition{r.live("live", "a"), r.script("scripted", 1), r.Topic(segmeta.Topic).Partition(0)} {
			topic := p.ID().Topic
			codes := func() []int16 {
				return []int16{r.fetch(p, 0).ErrorCode, r.list(p, -1, 0).ErrorCode, int16(r.endOfEpoch(p, 0, -1)[2]), r.metadata(topic).ErrorCode}
			}
			mayRead := func() bool { return r.metadata(topic).AuthorizedOperations&8 != 0 }
			r.Deny(topic, embedded.DenyRead)
			equal(r, topic+" without Read", codes(), []int16{denied, 0, 0, 0})
			equal(r, "Read is authorized", mayRead(), false)
			r.Deny(topic, embedded.DenyDescribe)
			equal(r, topic+" without Describe", codes(), []int16{denied, denied, denied, denied})
			if topic == "live" {
				r.check(p.Tier(embedded.TierOptions{}))
			}
			r.Allow(topic)
			equal(r, topic+" allowed", codes(), []int16{0, 0, 0, 0})
			equal(r, "Read is authorized again", mayRead(), true)
		}
	})
}

func TestHooksReachScriptedTopics(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		p := r.script("t", 1)
		r.Kafka().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: "t", Err: kerr.KafkaStorageError})
		equal(r, "faulted", r.fetch(p, 0).ErrorCode, kerr.KafkaStorageError.Code)
		equal(r, "afterwards", r.fetch(p, 0).ErrorCode, 0)

		r.OnReply(func(_ int32, req kmsg.Request, resp kmsg.Response) {
			if fetch, ok := req.(*kmsg.FetchRequest); ok && fetch.Topics[0].TopicID == p.ID().TopicID {
				resp.(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode = kerr.OffsetOutOfRange.Code
			}
		})
		equal(r, "rewritten", r.fetch(p, 0).ErrorCode, kerr.OffsetOutOfRange.Code)
	})
}
