package embedded

import "github.com/twmb/franz-go/pkg/kmsg"

// kfake picks the ID of the empty topic that stands in for a scripted one, so
// IDs are swapped on the way in and out.

func (c *Cluster) toKfakeIDs(ids []*[16]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if t := c.byID[*id]; t != nil {
			*id = t.kfakeID
		}
	}
}

func (c *Cluster) toClientIDs(ids []*[16]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if t := c.byKfakeID[*id]; t != nil {
			*id = t.id
		}
	}
}

func requestTopicIDs(req kmsg.Request) (ids []*[16]byte) {
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		for i := range req.Topics {
			ids = append(ids, &req.Topics[i].TopicID)
		}
	case *kmsg.MetadataRequest:
		for i := range req.Topics {
			ids = append(ids, &req.Topics[i].TopicID)
		}
	case *kmsg.OffsetCommitRequest:
		for i := range req.Topics {
			ids = append(ids, &req.Topics[i].TopicID)
		}
	case *kmsg.TxnOffsetCommitRequest:
		for i := range req.Topics {
			ids = append(ids, &req.Topics[i].TopicID)
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		for i := range req.Topics {
			ids = append(ids, &req.Topics[i].TopicID)
		}
	case *kmsg.OffsetFetchRequest:
		for _, group := range req.Groups {
			for i := range group.Topics {
				ids = append(ids, &group.Topics[i].TopicID)
			}
		}
	}
	return ids
}

func responseTopicIDs(resp kmsg.Response) (ids []*[16]byte) {
	switch resp := resp.(type) {
	case *kmsg.FetchResponse:
		for i := range resp.Topics {
			ids = append(ids, &resp.Topics[i].TopicID)
		}
	case *kmsg.MetadataResponse:
		for i := range resp.Topics {
			ids = append(ids, &resp.Topics[i].TopicID)
		}
	case *kmsg.OffsetCommitResponse:
		for i := range resp.Topics {
			ids = append(ids, &resp.Topics[i].TopicID)
		}
	case *kmsg.TxnOffsetCommitResponse:
		for i := range resp.Topics {
			ids = append(ids, &resp.Topics[i].TopicID)
		}
	case *kmsg.ConsumerGroupHeartbeatResponse:
		if resp.Assignment != nil {
			for i := range resp.Assignment.Topics {
				ids = append(ids, &resp.Assignment.Topics[i].TopicID)
			}
		}
	case *kmsg.OffsetFetchResponse:
		for _, group := range resp.Groups {
			for i := range group.Topics {
				ids = append(ids, &group.Topics[i].TopicID)
			}
		}
	}
	return ids
}
