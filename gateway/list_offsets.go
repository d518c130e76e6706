package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/locate"
)

const (
	// These timestamps of ListOffsets ask for the log's end and its start.
	latest, earliest = -1, -2

	// searchPatience is a little less than clients wait for a reply. What a search has learnt
	// is kept, so the client's next try gets further.
	searchPatience = 25 * time.Second
	searchesAtOnce = 64
)

// A search is one partition's look-up by time.
type search struct {
	topic   string
	asked   kmsg.ListOffsetsRequestTopicPartition
	reply   *kmsg.ListOffsetsResponseTopicPartition
	forward bool // the bucket does not have the answer
}

// listOffsets answers look-ups by time from the bucket, since they would make the broker
// download from the tier. The broker is asked for the log's start instead, which checks the
// user's permission and the leader epoch.
func (s *session) listOffsets(r *request, held *lease) (kmsg.Response, error) {
	req := r.Request.(*kmsg.ListOffsetsRequest)
	searches := make(map[partitionID]*search)
	for _, topic := range req.Topics {
		each(topic.Partitions, func(p *kmsg.ListOffsetsRequestTopicPartition) {
			if p.Timestamp >= 0 && req.ReplicaID == -1 {
				searches[partitionID{topic: topic.Topic, index: p.Partition}] = &search{topic: topic.Topic, asked: *p}
				p.Timestamp = earliest
			}
		})
	}
	answer, err := s.broker.ask(s.waiting, r, req, held)
	if err != nil || len(searches) == 0 {
		return answer, err
	}
	resp := answer.(*kmsg.ListOffsetsResponse)
	held.release() // the parsed reply has no part in its buffer
	ctx, cancel := context.WithTimeout(s.g.tier.Counted(s.waiting), searchPatience)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(searchesAtOnce)
	eachListed(resp, func(id partitionID, reply *kmsg.ListOffsetsResponseTopicPartition) {
		if q := searches[id]; q != nil && q.reply == nil && reply.ErrorCode == 0 {
			q.reply = reply
			group.Go(func() error {
				s.g.search(ctx, id, req.IsolationLevel == 1, q)
				return nil
			})
		}
	})
	_ = group.Wait() // each search has its own outcome
	return resp, s.forwardSearches(r, searches, held)
}

func eachListed(resp *kmsg.ListOffsetsResponse, fn func(partitionID, *kmsg.ListOffsetsResponseTopicPartition)) {
	for _, topic := range resp.Topics {
		each(topic.Partitions, func(p *kmsg.ListOffsetsResponseTopicPartition) {
			fn(partitionID{topic: topic.Topic, index: p.Partition}, p)
		})
	}
}

// forwardSearches asks the broker those look-ups that the bucket could not answer.
func (s *session) forwardSearches(r *request, searches map[partitionID]*search, held *lease) error {
	rest := *r.Request.(*kmsg.ListOffsetsRequest)
	rest.Topics = nil
	for _, q := range searches {
		if !q.forward {
			continue
		}
		i := slices.IndexFunc(rest.Topics, func(t kmsg.ListOffsetsRequestTopic) bool { return t.Topic == q.topic })
		if i < 0 {
			i, rest.Topics = len(rest.Topics), append(rest.Topics, kmsg.ListOffsetsRequestTopic{Topic: q.topic})
		}
		rest.Topics[i].Partitions = append(rest.Topics[i].Partitions, q.asked)
	}
	if rest.Topics == nil {
		return nil
	}
	answer, err := s.broker.ask(s.waiting, r, &rest, held)
	if err != nil {
		return err
	}
	eachListed(answer.(*kmsg.ListOffsetsResponse), func(id partitionID, reply *kmsg.ListOffsetsResponseTopicPartition) {
		if q := searches[id]; q != nil && q.forward {
			*q.reply = *reply
		}
	})
	return nil
}

// search fills in one reply from the bucket, or marks it to be forwarded.
func (g *Gateway) search(ctx context.Context, id partitionID, committed bool, q *search) {
	*q.reply = kmsg.ListOffsetsResponseTopicPartition{Partition: id.index, ErrorCode: retriableCode, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
	p := g.partitions.use(id)
	defer p.release()
	log, err := p.await(ctx, q.asked.CurrentLeaderEpoch)
	if err == nil {
		// Since the last view, records may have been deleted, or the whole topic.
		if err = log.Refresh(ctx); err != nil {
			p.doubt()
		}
	}
	if err != nil {
		q.forward = ctx.Err() == nil && !errors.Is(err, locate.ErrRecreated) && (g.cfg.Fallback.Allowed() || g.cfg.NoBroker)
		return
	}
	record, err := g.findRecord(ctx, tier.Log{Partition: log, Committed: committed}, q.asked.Timestamp)
	switch {
	case err != nil:
		g.counters.storageErrors.Add(1)
		g.log.Warn("cannot search by time", log.View().Key(), err.Error())
	case record == nil:
		q.forward = true
	default:
		q.reply.ErrorCode, q.reply.Offset, q.reply.Timestamp, q.reply.LeaderEpoch = 0, record.Offset, record.Timestamp.UnixMilli(), record.LeaderEpoch
	}
}

// findRecord returns the offset, time and epoch of the first record stamped at or after a
// time, or nil if that is for the broker to find.
func (g *Gateway) findRecord(ctx context.Context, log tier.Log, millis int64) (*kgo.Record, error) {
	offset, err := log.Resolve(ctx, tier.Place{Kind: tier.AtTime, At: millis})
	if err != nil || offset >= log.End() {
		return nil, err
	}
	cursor := g.tier.Open(log.Partition, tier.Request{From: kgo.EpochOffset{Epoch: -1, Offset: offset}, Until: offset + 1, KeepControl: true})
	defer cursor.Close()
	step, err := cursor.Next(ctx)
	if step.Chunk == nil {
		return nil, err
	}
	defer step.Chunk.Discard()
	for _, r := range step.Chunk.Records {
		return &kgo.Record{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: r.LeaderEpoch}, nil
	}
	return nil, nil
}
