package embedded

import "github.com/twmb/franz-go/pkg/kmsg"

// offsetForLeaderEpoch answers from the lineage for live topics too, since
// kfake knows an epoch only once a batch was written in it.
func (s *session) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) (kmsg.Response, error) {
	reply, err := s.ask(req)
	if err != nil {
		return nil, err
	}
	asked := map[topicPartition]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for _, rt := range req.Topics {
		for _, rp := range rt.Partitions {
			asked[topicPartition{rt.Topic, rp.Partition}] = rp
		}
	}
	resp := reply.(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range resp.Topics {
		t := s.c.Topic(topic.Topic)
		if t == nil {
			continue
		}
		for i := range topic.Partitions {
			out := &topic.Partitions[i]
			if p := t.Partition(out.Partition); p != nil {
				p.endOfEpoch(s.broker.id, asked[topicPartition{topic.Topic, out.Partition}], out)
			}
		}
	}
	return resp, nil
}

func (p *Partition) endOfEpoch(broker int32, rp kmsg.OffsetForLeaderEpochRequestTopicPartition, out *kmsg.OffsetForLeaderEpochResponseTopicPartition) {
	if p.scripted && !leftToUs(out.ErrorCode) {
		return
	}
	if !p.scripted {
		// kfake is right about the current epoch, which spares a copy of the log.
		if out.ErrorCode != 0 || rp.LeaderEpoch == p.State().Epoch && out.LeaderEpoch == rp.LeaderEpoch || p.mirror() != nil {
			return
		}
	}
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	out.LeaderEpoch, out.EndOffset = -1, -1
	if out.ErrorCode = p.checkLeader(broker, rp.CurrentLeaderEpoch); out.ErrorCode == 0 {
		out.LeaderEpoch, out.EndOffset = p.lineage.endOf(rp.LeaderEpoch, p.logStart, p.log.end)
	}
}
