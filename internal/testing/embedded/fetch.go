package embedded

import (
	"math"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/kip1248"
	"github.com/ktier/ktier/internal/wire/segmeta"
)

// minKfakeFetchBytes is the least MaxBytes passed to kfake. On reaching that
// limit kfake leaves the remaining partitions out, where Kafka still gives
// their watermarks, so the client's own limit is applied here.
const minKfakeFetchBytes = 16 << 20

type fetchedPartition = kmsg.FetchResponseTopicPartition

// fetch answers a Fetch. kfake does the waiting if it has all that the reply
// needs. Otherwise it is asked for what it has now, and again after each change.
func (s *session) fetch(req *kmsg.FetchRequest) (kmsg.Response, error) {
	formats, wantsLocations, err := kip1248.ParseRequest(req)
	if err != nil {
		return nil, err
	}
	deadline := time.NewTimer(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	defer deadline.Stop()

	topics, live, scripted := s.fetchTopics(req)
	forward := *req
	forward.SessionID, forward.SessionEpoch, forward.ForgottenTopics = 0, -1, nil
	forward.MaxBytes = max(req.MaxBytes, minKfakeFetchBytes)
	kfakeWaits := !scripted && !wantsLocations
	if !kfakeWaits {
		forward.MaxWaitMillis = 0
	}

	var fromKfake kmsg.Response
	for expired := kfakeWaits || req.MaxWaitMillis <= 0; ; {
		changed := s.c.nextChange()
		if fromKfake == nil || live {
			if fromKfake, err = s.ask(&forward); err != nil {
				return nil, err
			}
		}
		select {
		case <-s.gone:
			return nil, net.ErrClosed
		default:
		}

		s.c.mu.Lock()
		f := fetch{c: s.c, broker: s.broker, req: req, formats: formats}
		if wantsLocations {
			f.mode = s.broker.kip1248
		}
		resp := f.answer(topics, fromKfake.(*kmsg.FetchResponse))
		done := expired || f.urgent || f.size >= int(req.MinBytes)
		if done {
			s.c.stats.addFetch(f.stats)
		}
		s.c.mu.Unlock()
		if done {
			return resp, nil
		}

		select {
		case <-changed:
		case <-deadline.C:
			expired = true
		case <-s.gone:
			return nil, net.ErrClosed
		}
	}
}

// fetchTopics returns the request's topics, nil where we know nothing of one,
// and which kinds are among them.
func (s *session) fetchTopics(req *kmsg.FetchRequest) (topics []*Topic, live, scripted bool) {
	topics = make([]*Topic, len(req.Topics))
	if req.Version < 13 {
		for i, rt := range req.Topics {
			topics[i] = s.c.Topic(rt.Topic)
		}
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.c.stats.Fetches++
	for i, rt := range req.Topics {
		if req.Version >= 13 {
			topics[i] = s.c.byID[rt.TopicID]
		}
		if topics[i] != nil && topics[i].scripted {
			scripted = true
		} else {
			live = true
		}
	}
	return topics, live, scripted
}

// A fetch builds one reply, with Cluster.mu held.
type fetch struct {
	c       *Cluster
	broker  *broker
	req     *kmsg.FetchRequest
	formats []string
	mode    KIP1248Mode // off unless the request asks for locations

	size   int  // of the records so far
	urgent bool // the reply has an error or a location
	stats  Stats
}

func (f *fetch) answer(topics []*Topic, fromKfake *kmsg.FetchResponse) *kmsg.FetchResponse {
	type key struct {
		topic     string
		topicID   [16]byte
		partition int32
	}
	replies := map[key]fetchedPartition{}
	for _, t := range fromKfake.Topics {
		for _, p := range t.Partitions {
			replies[key{t.Topic, t.TopicID, p.Partition}] = p
		}
	}

	resp := *fromKfake
	resp.Topics, resp.Brokers = nil, nil
	if f.mode != KIP1248Off {
		kip1248.Announce(&resp)
	}
	if resp.ErrorCode != 0 {
		f.urgent = true
		return &resp
	}
	for i, rt := range f.req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: rt.Topic, TopicID: rt.TopicID}
		for _, rp := range rt.Partitions {
			p := topics[i].partition(rp.Partition)
			out, ok := replies[key{rt.Topic, rt.TopicID, rp.Partition}]
			if p != nil && p.scripted && leftToUs(out.ErrorCode) {
				out = f.readScripted(p, rp)
			} else if !ok {
				continue
			}
			if out.ErrorCode == 0 {
				out.ErrorCode = f.serve(p, rp, &out)
			}
			if out.ErrorCode != 0 {
				out.HighWatermark, out.LastStableOffset, out.LogStartOffset = -1, -1, -1
				out.RecordBatches, out.AbortedTransactions = []byte{}, nil
				f.urgent = true
			}
			if out.CurrentLeader.LeaderID >= 0 && resp.Brokers == nil {
				resp.Brokers = f.endpoints()
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return &resp
}

// leftToUs reports whether kfake's answer about a scripted partition came from
// its empty stand-in, rather than from a fault or an ACL.
func leftToUs(code int16) bool {
	switch code {
	case 0, kerr.OffsetOutOfRange.Code, kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code, kerr.UnknownLeaderEpoch.Code:
		return true
	}
	return false
}

// checkLeader returns the error for a request that reached a broker with this
// idea of the leader epoch. The caller holds mu.
func (p *Partition) checkLeader(broker, epoch int32) int16 {
	switch current := p.lineage.current(); {
	case epoch >= 0 && epoch < current:
		return kerr.FencedLeaderEpoch.Code
	case epoch > current:
		return kerr.UnknownLeaderEpoch.Code
	case broker != p.leader:
		return kerr.NotLeaderForPartition.Code
	}
	return 0
}

// readScripted returns the watermarks and all the readable batches.
func (f *fetch) readScripted(p *Partition, rp kmsg.FetchRequestTopicPartition) fetchedPartition {
	out := kmsg.NewFetchResponseTopicPartition()
	out.Partition = rp.Partition
	state := p.state()
	switch code := p.checkLeader(f.broker.id, rp.CurrentLeaderEpoch); {
	case f.c.byID[p.id.TopicID] == nil:
		out.ErrorCode = kerr.UnknownTopicOrPartition.Code
	case code != 0:
		out.ErrorCode = code
		if code != kerr.UnknownLeaderEpoch.Code && state.Leader != NoLeader {
			out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = state.Leader, state.Epoch
		}
	case rp.FetchOffset < state.LogStart || rp.FetchOffset > state.End:
		out.ErrorCode = kerr.OffsetOutOfRange.Code
	default:
		out.HighWatermark, out.LastStableOffset, out.LogStartOffset = state.End, state.LastStable, state.LogStart
		out.RecordBatches = p.log.bytes(rp.FetchOffset, f.readableEnd(&out))
	}
	return out
}

func (f *fetch) committed() bool { return f.req.IsolationLevel == 1 }

func (f *fetch) readableEnd(out *fetchedPartition) int64 {
	if f.committed() {
		return out.LastStableOffset
	}
	return out.HighWatermark
}

// serve applies the tier and the size limits to the batches in out, and returns
// an error code. p is nil for a live topic that was never tiered.
func (f *fetch) serve(p *Partition, rp kmsg.FetchRequestTopicPartition, out *fetchedPartition) int16 {
	offset, until := rp.FetchOffset, int64(math.MaxInt64)
	var localStart, tieredEnd int64
	if p != nil {
		localStart, tieredEnd = p.localStart, p.tieredEnd
		if f.locate(p, offset, out) && f.mode != KIP1248LocationAndRecords {
			out.RecordBatches = []byte{}
			return 0
		}
	}
	if offset < localStart {
		f.stats.RemoteFetches++
		if err := f.c.faults.remoteRead; err != nil {
			f.stats.FailedRemoteFetches++
			return err.Code
		}
		s := p.segmentAt(offset, segmeta.CopyFinished)
		if s == nil {
			return kerr.OffsetOutOfRange.Code
		}
		until = s.liveEnd
	}

	// Only the first batch of the whole reply may pass the limits.
	limit := min(int(rp.PartitionMaxBytes), int(f.req.MaxBytes)-f.size)
	size, last := 0, int64(-1)
	for size < len(out.RecordBatches) {
		b, err := parseBatch(out.RecordBatches[size:])
		if err != nil {
			size = len(out.RecordBatches) // a control hook's own bytes
			break
		}
		if f.size+size > 0 && size+b.size > limit || size > 0 && b.first >= until {
			break
		}
		if b.last < localStart {
			f.stats.RemoteBytes += int64(b.size)
		} else if b.last < tieredEnd {
			f.stats.LocalTieredBytes += int64(b.size)
		}
		size, last = size+b.size, b.last
	}
	out.RecordBatches = out.RecordBatches[:size]
	f.size += size
	if p != nil && p.scripted && f.committed() && size > 0 && out.AbortedTransactions == nil {
		out.AbortedTransactions = p.log.abortedList(offset, last)
	}
	return 0
}

// endpoints lists the brokers as kfake's Metadata does, to go with a leader hint.
func (f *fetch) endpoints() (brokers []kmsg.FetchResponseBroker) {
	for _, b := range f.c.brokers {
		host, portText, _ := net.SplitHostPort(b.Addr().String())
		port, _ := strconv.Atoi(portText)
		brokers = append(brokers, kmsg.FetchResponseBroker{NodeID: b.id, Host: host, Port: int32(port), Rack: kmsg.StringPtr("krack")})
	}
	return brokers
}
