package embedded

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (s *session) metadata(req *kmsg.MetadataRequest) (kmsg.Response, error) {
	reply, err := s.ask(req)
	if err != nil {
		return nil, err
	}
	resp := reply.(*kmsg.MetadataResponse)
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		if topic.Topic == nil || topic.ErrorCode != 0 {
			continue
		}
		if s.c.faults.denied[*topic.Topic] != nil {
			topic.AuthorizedOperations &^= 1 << kmsg.ACLOperationRead
		}
		slices.SortFunc(topic.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int {
			return cmp.Compare(a.Partition, b.Partition)
		})
		if t := s.c.byName[*topic.Topic]; t != nil && t.scripted {
			t.describe(topic)
		}
	}
	return resp, nil
}

// describe replaces what kfake said of a scripted topic. The caller holds mu.
func (t *Topic) describe(topic *kmsg.MetadataResponseTopic) {
	topic.TopicID = t.id
	for i := range topic.Partitions {
		out := &topic.Partitions[i]
		p := t.partition(out.Partition)
		if p == nil || out.ErrorCode != 0 {
			continue
		}
		out.Leader, out.LeaderEpoch = p.leader, p.lineage.current()
		out.Replicas, out.ISR = []int32{p.leader}, []int32{p.leader}
		if p.leader == NoLeader {
			out.ErrorCode, out.Replicas, out.ISR = kerr.LeaderNotAvailable.Code, nil, nil
		}
	}
}
