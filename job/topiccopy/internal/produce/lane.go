package produce

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
)

const (
	// A request starts at minRequestBytes, doubles while the brokers do not throttle, and
	// goes back when they do. So no request runs up a wait much longer than a quota's window.
	minRequestBytes = 128 << 10
	maxRequestBytes = 8 << 20

	// A leader gets one lane until the requests have reached their full size, and then up to mostLanes.
	mostLanes = 4

	// replicationTimeout is how long a leader may wait for its followers.
	replicationTimeout = 10 * time.Second
)

var errNotAnswered = errors.New("the batch was not sent in time, or the broker's answer left it out")

// An answer is what became of one batch.
type answer struct {
	partition int32
	batch     *rebatch.Batch
	offset    int64 // in the target
	err       error
}

// refused reports whether the broker has certainly not taken the batch, and never will.
func (a answer) refused() bool {
	code, ok := errors.AsType[*kerr.Error](a.err)
	return ok && !code.Retriable && !slices.Contains([]*kerr.Error{
		kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber, kerr.UnknownProducerID, kerr.UnknownServerError,
	}, code)
}

// A lane is some of one leader's partitions, and a connection of their own. A broker works on one
// request of a connection at a time, so several lanes let it use several cores.
type lane struct {
	leader       *kgo.Broker
	lease        progress.Lease
	requestBytes int
	queues       []queue
	answers      []answer
}

// A queue is the batches that a partition has yet to send, and where the target should put the first.
type queue struct {
	partition int32
	batches   []*rebatch.Batch
	offset    int64
}

// lanes shares out the queued batches.
func (s *Sender) lanes() (lanes []*lane) {
	byLeader := make(map[int32][]queue)
	for _, partition := range slices.Sorted(maps.Keys(s.queued)) {
		leader := s.log.Leaders[partition].ID
		byLeader[leader] = append(byLeader[leader], queue{partition, s.queued[partition], s.Progress.Find(partition).TargetOffset})
	}
	for leader, queues := range byLeader {
		slices.SortStableFunc(queues, longestFirst)
		n := 1
		if s.requestBytes == maxRequestBytes {
			n = min(mostLanes, len(queues))
		}
		for _, client := range s.clients[:n] {
			lanes = append(lanes, &lane{leader: client.Broker(int(leader)), lease: s.committer.Lease, requestBytes: s.requestBytes / n})
		}
		for i, q := range queues {
			l := lanes[len(lanes)-n+i%n]
			l.queues = append(l.queues, q)
		}
	}
	return lanes
}

func longestFirst(a, b queue) int { return cmp.Compare(len(b.batches), len(a.batches)) }

// produce sends batches, once each, and returns the answers in each partition's order. Meanwhile it
// announces the next round, if that is offered, and err is from that commit.
func (s *Sender) produce(ctx context.Context) (answers []answer, err error) {
	defer s.room.cores.Send()()
	lanes, done := s.lanes(), make(chan struct{})
	for _, l := range lanes {
		go func() {
			// Once requests have their full size, a lane goes on by itself for as long as all is well.
			for s.produceNext(ctx, l) && s.requestBytes == maxRequestBytes && l.lease.Valid() && s.cluster.QuotaWait() <= 0 {
			}
			done <- struct{}{}
		}()
	}
	for left := len(lanes); left > 0; {
		select {
		case <-done:
			left--
		case next := <-s.offered:
			if s.cluster.QuotaWait() <= 0 {
				s.upcoming = next
				err = s.Commit(ctx)
			}
		}
	}
	if s.requestBytes = min(2*s.requestBytes, maxRequestBytes); s.cluster.QuotaWait() > 0 {
		s.requestBytes = minRequestBytes
	}
	for _, l := range lanes {
		answers = append(answers, l.answers...)
	}
	return answers, err
}

// produceNext sends one request, with the first batch of the longest queues. It reports whether each
// went where it should, and the lane has more.
func (s *Sender) produceNext(ctx context.Context, l *lane) (more bool) {
	slices.SortStableFunc(l.queues, longestFirst)
	topic, size := kmsg.ProduceRequestTopic{Topic: s.log.Name, TopicID: s.log.ID}, 0
	var sent []*queue
	for i, q := range l.queues {
		if data := q.batches[0].Data; size == 0 || size+len(data) <= l.requestBytes {
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: q.partition, Records: data})
			sent, size = append(sent, &l.queues[i]), size+len(data)
		}
	}
	results, err := s.request(ctx, l, topic)
	more = true
	for _, q := range sent {
		a := answer{partition: q.partition, batch: q.batches[0], err: err}
		if result, ok := results[q.partition]; ok {
			a.offset, a.err = result.BaseOffset, kerr.ErrorForCode(result.ErrorCode)
		}
		more = more && a.err == nil && a.offset == q.offset
		l.answers, q.batches, q.offset = append(l.answers, a), q.batches[1:], q.offset+int64(a.batch.Records)
	}
	l.queues = slices.DeleteFunc(l.queues, func(q queue) bool { return len(q.batches) == 0 })
	return more && len(l.queues) > 0
}

// request returns the results by partition, and the reason why any is missing.
func (s *Sender) request(ctx context.Context, l *lane, topic kmsg.ProduceRequestTopic) (map[int32]kmsg.ProduceResponseTopicPartition, error) {
	ctx, cancel := s.cluster.Patience(ctx, "producing to "+s.log.Name)
	defer cancel()
	const allReplicas = -1
	req := &kmsg.ProduceRequest{Acks: allReplicas, TimeoutMillis: int32(replicationTimeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{topic}}
	began := time.Now()
	resp, err := l.leader.Request(ctx, leasedRequest{req, l.lease})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	results := make(map[int32]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
	for _, t := range resp.(*kmsg.ProduceResponse).Topics {
		for _, p := range t.Partitions {
			results[p.Partition] = p
		}
	}
	took, least := int64(time.Since(began)), s.roundTrip.Load()
	if first, ok := results[topic.Partitions[0].Partition]; ok && first.ErrorCode == 0 && (least == 0 || took < least) {
		s.roundTrip.Store(took)
	}
	return results, errNotAnswered
}

// A leasedRequest goes out empty if its lease has ended. franz-go encodes a request just
// before it writes it, so this covers the time taken to connect, to log in, or by a pause.
type leasedRequest struct {
	*kmsg.ProduceRequest
	lease progress.Lease
}

func (r leasedRequest) AppendTo(dst []byte) []byte {
	if whole := r.ProduceRequest.AppendTo(dst); r.lease.Valid() {
		return whole
	}
	empty := *r.ProduceRequest
	empty.Topics = nil
	return empty.AppendTo(dst)
}
