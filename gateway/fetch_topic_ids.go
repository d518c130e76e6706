package gateway

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/remotereader"
)

// firstWithTopicIDs is the version from which a Fetch names topics by ID.
const firstWithTopicIDs = 13

// confirmTopicIDs keeps a deleted topic's segments from a client that fetches by name. The
// broker's answer may have been about a new topic of that name, so it is asked again, by ID.
func (f *fetch) confirmTopicIDs() error {
	if f.req.Version >= firstWithTopicIDs || f.g.cfg.NoBroker {
		return nil
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.SessionEpoch = firstWithTopicIDs, 1, finalEpoch
	unconfirmed := make(map[remotereader.UUID][]*fetchPart)
	for _, p := range f.parts {
		if !p.permitted() || p.view.Partition.TopicID == (remotereader.UUID{}) {
			continue
		}
		id := p.view.Partition.TopicID
		if unconfirmed[id] == nil {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: id, Partitions: []kmsg.FetchRequestTopicPartition{p.probe()}})
		}
		unconfirmed[id] = append(unconfirmed[id], p)
	}
	if len(unconfirmed) == 0 {
		return nil
	}
	if err := f.learnNewestFetch(); err != nil || f.newestFetch < firstWithTopicIDs {
		return err // before Kafka 3.1, only the periodic check notices
	}
	resp, err := f.askAside(req)
	if err != nil {
		return err
	}
	for _, topic := range resp.(*kmsg.FetchResponse).Topics {
		if len(topic.Partitions) == 1 && topic.Partitions[0].ErrorCode == 0 {
			delete(unconfirmed, topic.TopicID)
		}
	}
	for _, parts := range unconfirmed {
		for _, p := range parts {
			p.fail()
			p.partition.doubt()
		}
	}
	return nil
}

func (f *fetch) learnNewestFetch() error {
	if f.newestFetch > 0 {
		return nil
	}
	resp, err := f.askAside(&kmsg.ApiVersionsRequest{})
	if err != nil {
		return err
	}
	for _, key := range resp.(*kmsg.ApiVersionsResponse).ApiKeys {
		if kmsg.Key(key.ApiKey) == kmsg.Fetch {
			f.newestFetch = key.MaxVersion
		}
	}
	return nil
}

// askAside sends a request of the gateway's own, whose reply is short, as this client.
func (f *fetch) askAside(req kmsg.Request) (kmsg.Response, error) {
	return f.broker.ask(f.waiting, f.request.sibling(req), req, nil)
}
