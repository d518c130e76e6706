package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
)

var (
	errInterrupted = errors.New("interrupted before the target cluster had taken the last records; run the copy again to resume it")

	// errOvertaken means that the source must be read again from where the progress now is.
	errOvertaken = errors.New("a late batch of an earlier run has reached the target")
)

// A sender produces a job's batches, and keeps its progress. It sends only batches that a
// commit has announced, and only while that commit's lease lasts.
//
// A partition has one batch in flight. With more, a broker that had forgotten the producer
// could take a batch after it had refused the one before.
type sender struct {
	cluster   *cluster
	committer *committer
	log       *targetLog
	cores     *cores

	// clients are the sender's own, one for each lane. On a shared connection, a request could wait at the broker behind
	// those of other jobs, until long after its lease.
	clients []*kgo.Client

	// roundTrip is about the least time that a request has taken, or 0 before the first.
	roundTrip atomic.Int64

	soleWriter bool // nobody else is expected to write to the partitions
	allowLoss  bool

	// life outlasts the run's context, so that an interrupted run can send what it has read.
	life        context.Context
	stop        context.CancelCauseFunc
	interrupted <-chan struct{}

	// progress has what the target is known to hold. Its pending batches are those that were
	// sent with no clear answer, and queued has the batches that the target does not have yet.
	progress progress
	queued   map[int32][]*batch

	// offered gets the next round while this one is being sent. Once a commit has announced that
	// too, it is upcoming, and can follow with no pause.
	offered  chan *round
	upcoming *round

	requestBytes int   // the most for one broker, unless a single batch is larger
	sent         int64 // offsets that this run has written
}

// A round is the batches that one commit of the progress announces, by partition.
type round struct {
	batches map[int32][]*batch

	// after is the progress that they make, which can pass offsets of the source that had no record to copy.
	after progress
}

// commit stores the progress, with every queued or upcoming batch as pending.
func (s *sender) commit(ctx context.Context) error {
	if err := s.log.checkSameTopic(ctx); err != nil {
		return err
	}
	p := s.progress.clone()
	for i := range p.Partitions {
		part := &p.Partitions[i]
		batches := s.queued[part.Partition]
		if s.upcoming != nil {
			batches, part.Lost = slices.Concat(batches, s.upcoming.batches[part.Partition]), s.upcoming.after.Partitions[i].Lost
		}
		for n, b := range batches {
			if n == 0 {
				part.addPending(b.pendingBatch)
			} else { // no earlier run can have sent one for this sequence
				part.Pending = append(part.Pending, b.pendingBatch)
			}
		}
	}
	return s.committer.commit(ctx, p)
}

// sendRound sends the batches, after a commit unless one has announced them.
func (s *sender) sendRound(r *round) error {
	if s.upcoming != r {
		s.committer.lease = lease{}
	}
	s.queued, s.upcoming = r.batches, nil
	empty := len(r.batches) == 0
	for i, to := range r.after.Partitions { // before a batch can pass them
		s.progress.Partitions[i].Lost = to.Lost
	}
	if err := s.sendQueued(s.life); err != nil {
		return s.giveUp(err)
	}
	s.progress.SourceTopicID = r.after.SourceTopicID
	for i, to := range r.after.Partitions {
		part := &s.progress.Partitions[i]
		part.From, part.Until, part.LeaderEpoch, part.Landmarks = to.From, to.Until, to.LeaderEpoch, to.Landmarks
	}
	if !empty {
		return nil
	}
	if err := s.awaitQuota(); err != nil {
		return err
	}
	return s.commit(s.life)
}

// giveUp takes back the batches that were never sent, so that the next run need not look
// for them. That commit also shows whether a newer run is the cause of err.
func (s *sender) giveUp(err error) error {
	s.queued, s.upcoming = nil, nil
	if errors.Is(err, errOvertaken) {
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, brokerTimeout)
	defer cancel()
	if _, isRepeat := errors.AsType[repeatError](err); isRepeat || ctx.Err() != nil {
		return err
	}
	if refusal := s.commit(ctx); errors.Is(refusal, errFenced) {
		return refusal
	}
	return err
}

func (s *sender) sendQueued(ctx context.Context) error {
	var failingSince time.Time
	for len(s.queued) > 0 {
		if err := s.awaitQuota(); err != nil {
			return err
		}
		if !s.committer.lease.valid() {
			if err := s.commit(ctx); err != nil {
				return err
			}
		}
		began, sent := time.Now(), s.sent
		unclear, err := s.sendNext(ctx)
		if err != nil {
			return err
		}
		if unclear != nil {
			await.Sleep(ctx, retryPause)
			if err := cmp.Or(s.settle(ctx), s.dropSettled()); err != nil {
				return err
			}
		}
		switch limit := s.cluster.stallTimeout; {
		case s.sent > sent:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = began
		case limit > 0 && time.Since(failingSince) > limit:
			return fmt.Errorf("producing to %s: %w: %w", s.log.name, stallError(limit), unclear)
		}
	}
	return nil
}

// awaitQuota waits out a throttle, so that it uses up neither a lease nor a transaction's time.
func (s *sender) awaitQuota() error {
	wait := s.cluster.throttle.left()
	if wait <= 0 {
		return nil
	}
	select {
	case <-time.After(wait):
		return nil
	case <-s.interrupted:
		return errInterrupted
	case <-s.life.Done():
		return context.Cause(s.life)
	}
}

// sendNext sends some of the queued batches. unclear is the reason why one may or may not have been written.
func (s *sender) sendNext(ctx context.Context) (unclear, err error) {
	answers, err := s.produce(ctx)
	for _, a := range answers { // all of them, even after a failure, since giveUp keeps only what is pending
		if !a.refused() {
			s.progress.find(a.partition).addPending(a.batch.pendingBatch)
		}
		switch {
		case a.err == nil:
			err = cmp.Or(err, s.acknowledge(ctx, a))
		case a.refused():
			err = cmp.Or(err, fmt.Errorf("the target refused the batch that starts with offset %d of %s-%d: %w",
				a.batch.firstOffset(), s.progress.SourceTopic, a.partition, explainRefusal(a.err, s.log.name)))
		case errors.As(a.err, new(stallError)):
			err = cmp.Or(err, fmt.Errorf("producing to %s: %w", s.log.name, a.err))
		default:
			unclear = a.err
		}
	}
	return unclear, err
}

// acknowledge counts a batch that the target has. If that is not where the last one ended,
// it checks that what lies between is other producers'.
func (s *sender) acknowledge(ctx context.Context, a answer) error {
	part := s.progress.find(a.partition)
	if a.offset < part.TargetOffset {
		return cmp.Or(s.log.checkSameTopic(ctx), s.truncated(part, a.offset))
	}
	between, err := s.log.scan(ctx, a.partition, s.progress.Producer.ID, logSpan{part.TargetOffset, a.offset})
	if err != nil {
		return err
	}
	if len(between.ours) > 0 && between.ours[0].offset < a.offset {
		repeat := between.ours[0]
		if repeat.sequence == a.batch.Sequence { // then this batch is the second of the two
			repeat = writtenBatch{a.offset, a.batch.Sequence, a.batch.Records}
		}
		return repeatError{s.log.name, a.partition, repeat}
	}
	s.progress.pass(part, a.batch.pendingBatch)
	part.TargetOffset = a.offset + int64(a.batch.Records)
	s.dequeue(a.partition)
	return s.checkOffsetsKept(part)
}

// dropSettled dequeues the batches that settle has found in the target.
func (s *sender) dropSettled() (err error) {
	for partition, batches := range s.queued {
		switch part, b := s.progress.find(partition), batches[0]; {
		case part.Sequence == b.Sequence:
		case part.Sequence == b.end() && part.From == b.From:
			s.dequeue(partition)
		default:
			err = errOvertaken
		}
	}
	return err
}

func (s *sender) dequeue(partition int32) {
	batches := s.queued[partition]
	s.sent, batches[0] = s.sent+int64(batches[0].Records), nil
	if s.queued[partition] = batches[1:]; len(batches) == 1 {
		delete(s.queued, partition)
	}
}

// refusalSettings has the setting behind each way in which a broker refuses a batch. A builder
// checks for these first, so they mean that a setting has changed, that clocks differ, that the
// broker has put a large record in another codec, or that a stored batch hides an odd timestamp.
var refusalSettings = map[*kerr.Error]string{
	kerr.MessageTooLarge:    "max.message.bytes and compression.type",
	kerr.RecordListTooLarge: "segment.bytes",
	kerr.InvalidTimestamp:   settings.BeforeMax + " and " + settings.AfterMax,
	kerr.InvalidRecord:      "cleanup.policy",
}

func explainRefusal(err error, topic string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && refusalSettings[code] != "" {
		err = fmt.Errorf("%w; see the %s of %s", err, refusalSettings[code], topic)
	}
	return explainDenial(err, "Write on the topic "+topic)
}
