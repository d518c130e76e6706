package embedded

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type faults struct {
	remoteRead *kerr.Error
	denied     map[string]*kfake.FaultHandle
	onReply    func(broker int32, req kmsg.Request, resp kmsg.Response)
}

// FailRemoteReads makes fetches below the local log start, and timestamp
// lookups that land there, fail with err; nil ends that. A real broker answers
// kerr.UnknownServerError if it cannot read its tier, and
// kerr.ReplicaNotAvailable while it loads metadata. Locations are still given.
func (c *Cluster) FailRemoteReads(err *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults.remoteRead = err
}

// A Denial says which rights on a topic are revoked.
type Denial int

const (
	// DenyRead fails Fetch with TOPIC_AUTHORIZATION_FAILED, and takes Read out
	// of the authorized operations in Metadata.
	DenyRead Denial = iota

	// DenyDescribe fails Metadata, ListOffsets and OffsetForLeaderEpoch too.
	DenyDescribe
)

// Deny revokes every client's rights on a topic name, which need not exist yet,
// until Allow. A fetch that is already waiting may still get records.
func (c *Cluster) Deny(topic string, denial Denial) {
	keys := []kmsg.Key{kmsg.Fetch}
	if denial == DenyDescribe {
		keys = append(keys, kmsg.Metadata, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch)
	}
	c.setDenial(topic, c.kafka.Fault(kfake.Fault{
		Keys: keys, Topic: topic, Err: kerr.TopicAuthorizationFailed, Count: -1,
		When: func(req kmsg.Request) bool {
			fetch, ok := req.(*kmsg.FetchRequest)
			return !ok || fetch.Rack != BrokerRack
		},
	}))
}

// Allow undoes Deny.
func (c *Cluster) Allow(topic string) { c.setDenial(topic, nil) }

func (c *Cluster) setDenial(topic string, fault *kfake.FaultHandle) {
	c.mu.Lock()
	previous := c.faults.denied[topic]
	c.faults.denied[topic] = fault
	c.mu.Unlock()
	if previous != nil {
		previous.Remove()
	}
}

// OnReply sets a function, or nil, that is called just before a broker sends a
// reply to Fetch, ListOffsets, OffsetForLeaderEpoch, Metadata, OffsetCommit,
// OffsetFetch, TxnOffsetCommit or ConsumerGroupHeartbeat. Stats have counted
// the reply by then.
//
// The function runs concurrently and under no lock. It may sleep, call the
// cluster and change resp, but must clone RecordBatches before writing to them.
func (c *Cluster) OnReply(fn func(broker int32, req kmsg.Request, resp kmsg.Response)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults.onReply = fn
}
