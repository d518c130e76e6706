package embedded

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The special timestamps of ListOffsets.
const (
	latest        = -1
	earliest      = -2
	maxTimestamp  = -3
	earliestLocal = -4
	latestTiered  = -5
)

type listedOffset = kmsg.ListOffsetsResponseTopicPartition

func (s *session) listOffsets(req *kmsg.ListOffsetsRequest) (kmsg.Response, error) {
	reply, err := s.ask(req)
	if err != nil {
		return nil, err
	}
	resp := reply.(*kmsg.ListOffsetsResponse)
	replies := map[topicPartition]*listedOffset{}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			replies[topicPartition{t.Topic, p.Partition}] = &t.Partitions[i]
		}
	}
	for _, rt := range req.Topics {
		t := s.c.Topic(rt.Topic)
		s.c.mu.Lock()
		for _, rp := range rt.Partitions {
			if rp.Timestamp == latestTiered {
				s.c.stats.LatestTieredLookups++
			}
			p, out := t.partition(rp.Partition), replies[topicPartition{rt.Topic, rp.Partition}]
			if p == nil || out == nil {
				continue
			}
			if p.scripted && leftToUs(out.ErrorCode) {
				*out = kmsg.NewListOffsetsResponseTopicPartition()
				out.Partition = rp.Partition
				if out.ErrorCode = p.checkLeader(s.broker.id, rp.CurrentLeaderEpoch); out.ErrorCode == 0 {
					p.listScripted(rp.Timestamp, req.IsolationLevel == 1, out)
				}
			}
			if out.ErrorCode == 0 {
				p.listTiered(rp.Timestamp, out)
			}
		}
		s.c.mu.Unlock()
	}
	return resp, nil
}

type topicPartition struct {
	topic     string
	partition int32
}

// listScripted answers as if nothing were tiered, as kfake does for live topics.
func (p *Partition) listScripted(timestamp int64, committed bool, out *listedOffset) {
	state := p.state()
	end := state.End
	if committed {
		end = state.LastStable
	}
	from := state.LogStart
	switch timestamp {
	case latest:
		out.Offset, out.LeaderEpoch = end, state.Epoch
		return
	case earliest, earliestLocal:
		out.Offset, out.LeaderEpoch = from, p.lineage.epochAt(from)
		return
	case latestTiered:
		return
	case maxTimestamp:
		from, timestamp = state.LocalStart, 0
		for _, b := range p.log.batches[p.log.search(from):] {
			timestamp = max(timestamp, b.maxTimestamp)
		}
	}
	r, err := p.log.firstAtTime(from, timestamp)
	switch {
	case err != nil:
		out.ErrorCode = kerr.CorruptMessage.Code
	case r != nil && r.Offset < end:
		out.Offset, out.Timestamp, out.LeaderEpoch = r.Offset, r.Timestamp.UnixMilli(), r.LeaderEpoch
	}
}

// listTiered corrects an answer for what has been tiered.
func (p *Partition) listTiered(timestamp int64, out *listedOffset) {
	switch {
	case timestamp == earliestLocal && p.localStart > out.Offset:
		out.Offset, out.LeaderEpoch = p.localStart, p.lineage.epochAt(p.localStart)
	case timestamp == latestTiered && p.tieredEnd > 0 && p.c.opts.Metadata != Sidecar:
		out.Offset, out.LeaderEpoch = p.tieredEnd-1, p.lineage.epochAt(p.tieredEnd-1)
	case timestamp >= 0 && out.Offset >= 0 && out.Offset < p.localStart:
		p.c.stats.RemoteTimestampLookups++
		if err := p.c.faults.remoteRead; err != nil {
			out.ErrorCode, out.Offset, out.Timestamp, out.LeaderEpoch = err.Code, -1, -1, -1
		}
	}
}

// firstAtTime returns the first record from an offset on that is no older than
// timestamp, or nil. Control and aborted records count, as they do in Kafka.
func (l *log) firstAtTime(from, timestamp int64) (*kgo.Record, error) {
	for _, b := range l.batches[l.search(from):] {
		if b.maxTimestamp < timestamp {
			continue
		}
		decoded, _ := kgo.ProcessFetchPartition(
			kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: from},
			&fetchedPartition{RecordBatches: l.data[b.position : b.position+b.size]},
			kgo.DefaultDecompressor(), nil)
		if decoded.Err != nil {
			return nil, decoded.Err
		}
		for _, r := range decoded.Records {
			if r.Timestamp.UnixMilli() >= timestamp {
				return r, nil
			}
		}
	}
	return nil, nil
}
