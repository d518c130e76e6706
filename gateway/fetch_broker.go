package gateway

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// probed reports whether the broker is asked only for permission and watermarks.
func (p *fetchPart) probed() bool { return p.route == toStorage || p.route == toNowhere }

// permitted reports whether storage is to serve the partition, and the broker has let it.
func (p *fetchPart) permitted() bool {
	return p.route == toStorage && p.reply != nil && p.reply.ErrorCode == 0
}

// readableEnd returns the offset before which this client must stop, by the broker's answer.
func (f *fetch) readableEnd(p *fetchPart) int64 {
	if f.committed {
		return min(p.reply.HighWatermark, p.reply.LastStableOffset)
	}
	return p.reply.HighWatermark
}

// forBroker returns the request to send on. A probed partition is fetched at the log's end,
// where the broker makes all its checks of this user and reads nothing remote.
func (f *fetch) forBroker(routes map[route]bool, allowance int32) *kmsg.FetchRequest {
	req := *f.req
	req.Topics, req.MaxBytes = nil, int32(min(int64(req.MaxBytes), f.g.replies.largestReply()))
	req.MinBytes = min(req.MinBytes, req.MaxBytes)
	if routes[toFallback] { // up to Kafka 3.7 the wait is also the deadline of a remote read
		req.MinBytes, req.MaxBytes = 1, min(req.MaxBytes, allowance)
	} else if routes[toStorage] || routes[toNowhere] {
		req.MaxWaitMillis = 0
	}
	// Probes follow a topic's other partitions, and topics with only probes go last, since only
	// the first partition with data gets a batch of any size.
	var late []kmsg.FetchRequestTopic
	parts, stretch := f.parts, f.brokerStretch(req.MaxBytes)
	for _, topic := range f.req.Topics {
		var plain, probes []kmsg.FetchRequestTopicPartition
		for _, p := range parts[:len(topic.Partitions)] {
			if p.probed() {
				probes = append(probes, p.probe())
			} else {
				asked := p.FetchRequestTopicPartition
				asked.PartitionMaxBytes *= stretch
				plain = append(plain, asked)
			}
		}
		parts, topic.Partitions = parts[len(topic.Partitions):], append(plain, probes...)
		if len(plain) > 0 {
			req.Topics = append(req.Topics, topic)
		} else {
			late = append(late, topic)
		}
	}
	req.Topics = append(req.Topics, late...)
	return &req
}

// brokerStretch returns how many times the client's limit each partition may have from the
// broker. It stays at 1 unless the reply has room for all, so that none is crowded out.
func (f *fetch) brokerStretch(room int32) int32 {
	var asked int64
	for _, p := range f.parts {
		if p.route == toFallback || p.PartitionMaxBytes <= 0 {
			return 1
		}
		asked += int64(p.PartitionMaxBytes)
	}
	return int32(min(max(int64(room)/max(asked, 1), 1), partitionStretch))
}

func (p *fetchPart) probe() kmsg.FetchRequestTopicPartition {
	probe := p.FetchRequestTopicPartition
	// The client's last epoch ended before the log's end, which would pass for a divergence.
	probe.FetchOffset, probe.PartitionMaxBytes, probe.LastFetchedEpoch = math.MaxInt64, 1, -1
	if p.view != nil {
		probe.FetchOffset = p.partition.probeOffset(p.view)
		probe.CurrentLeaderEpoch = p.view.LeaderEpoch // so that a view from before an election serves nothing
	}
	return probe
}

// judge matches the broker's answers to the partitions, and takes out of them what the client
// must not see. It returns the bytes of batches that are left, and whether there is something
// else that the client should hear at once.
func (f *fetch) judge(resp *kmsg.FetchResponse) (bytes int64, urgent bool) {
	asked := make(map[partitionID]*fetchPart, len(f.parts))
	for _, p := range f.parts {
		if asked[p.partition.id] == nil || p.probed() { // a partition that is named twice gets nothing
			asked[p.partition.id] = p
		}
	}
	urgent = resp.ErrorCode != 0 || len(resp.Topics) == 0 // as a throttled reply has, which proves nothing
	for _, topic := range resp.Topics {
		each(topic.Partitions, func(reply *kmsg.FetchResponseTopicPartition) {
			p := asked[partitionID{topic.Topic, topic.TopicID, reply.Partition}]
			if p == nil {
				return
			}
			code := reply.ErrorCode
			if p.reply = reply; p.probed() {
				p.judgeProbe(f.g.sidecar)
			} else {
				p.judgeRecords(f.g.sidecar)
			}
			n := len(reply.RecordBatches)
			if bytes += int64(n); p.route == toFallback {
				f.g.payForFallback(n)
			} else {
				f.g.counters.broker.Add(int64(n))
			}
			urgent = urgent || reply.ErrorCode != 0 && (reply.ErrorCode == code || reply.ErrorCode != retriableCode) ||
				reply.PreferredReadReplica >= 0 || reply.DivergingEpoch.Epoch >= 0
		})
	}
	return bytes, urgent
}

// judgeProbe turns the answer about the log's end into one about the client's offset.
func (p *fetchPart) judgeProbe(sidecar bool) {
	reply, v := p.reply, p.view
	reply.RecordBatches, reply.AbortedTransactions, reply.PreferredReadReplica = nil, nil, -1
	switch code := reply.ErrorCode; {
	case code == kerr.OffsetOutOfRange.Code || code == kerr.OffsetNotAvailable.Code,
		(code == kerr.FencedLeaderEpoch.Code || code == kerr.UnknownLeaderEpoch.Code) && v != nil && p.CurrentLeaderEpoch != v.LeaderEpoch:
		// These are about the offset or the epoch that the gateway chose.
		if p.fail(); v != nil {
			p.partition.doubt()
		}
	case code == kerr.FencedLeaderEpoch.Code:
		p.partition.doubt()
	case code != 0 || v == nil:
	case p.FetchOffset < reply.LogStartOffset && !sidecar:
		reply.ErrorCode = kerr.OffsetOutOfRange.Code
		p.partition.doubt()
	default:
		p.partition.sawHighWatermark(reply.HighWatermark)
	}
}

// judgeRecords keeps from the client a failure of the broker's own tier, and a false
// OFFSET_OUT_OF_RANGE.
func (p *fetchPart) judgeRecords(sidecar bool) {
	v, code := p.view, p.reply.ErrorCode
	inLog := v != nil && p.FetchOffset >= v.LogStart && p.FetchOffset < v.HighWatermark
	// A sidecar's bucket outlives the broker's log, so only a recent view can rule an offset out.
	mayBeInLog := inLog || sidecar && (v == nil || p.FetchOffset >= v.LogStart && time.Since(v.Taken) > time.Second)
	remoteFault := slices.Contains([]int16{kerr.UnknownServerError.Code, kerr.ReplicaNotAvailable.Code, kerr.KafkaStorageError.Code}, code)
	if remoteFault && (inLog || p.route == toFallback) || mayBeInLog && code == kerr.OffsetOutOfRange.Code {
		// If the offset has really left the log, or moved to the tier, the next view shows that.
		p.fail()
		p.partition.doubt()
	}
}

func (p *fetchPart) fail() {
	*p.reply = kmsg.NewFetchResponseTopicPartition()
	p.reply.Partition, p.reply.ErrorCode, p.reply.HighWatermark = p.Partition, retriableCode, -1
}
