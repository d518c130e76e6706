// Package produce writes a job's ranges to the target, each record once.
//
//	partitionReader ──► writer ──► Sender ──► lane
//
// Readers build batches on all cores. The writer numbers them, and gathers them into rounds. The sender
// announces a round in the progress, and its lanes then send the batches to the leaders.
package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

var (
	errInterrupted = errors.New("interrupted before the target cluster had taken the last records; run the copy again to resume it")

	// ErrOvertaken means that the source must be read again from where the progress now is.
	ErrOvertaken = errors.New("a late batch of an earlier run has reached the target")
)

// A Sender produces a job's batches, and keeps its progress. It sends only batches that a
// commit has announced, and only while that commit's lease lasts.
//
// A partition has one batch in flight. With more, a broker that had forgotten the producer
// could take a batch after it had refused the one before.
type Sender struct {
	cluster   *target.Cluster
	committer *progress.Committer
	log       *target.Log
	room      *Room

	// clients are the sender's own, one for each lane. On a shared connection, a request could wait at the broker behind
	// those of other jobs, until long after its lease.
	clients []*kgo.Client

	// roundTrip is about the least time that a request has taken, or 0 before the first.
	roundTrip atomic.Int64

	SoleWriter bool // nobody else is expected to write to the partitions
	AllowLoss  bool

	// life outlasts the run's context, so that an interrupted run can send what it has read.
	life        context.Context
	stop        context.CancelCauseFunc
	interrupted <-chan struct{}

	// Progress has what the target is known to hold. Its pending batches are those that were
	// sent with no clear answer.
	Progress progress.Job

	// queued has the batches that the target does not have yet.
	queued map[int32][]*rebatch.Batch

	// offered gets the next round while this one is being sent. Once a commit has announced that
	// too, it is upcoming, and can follow with no pause.
	offered  chan *round
	upcoming *round

	requestBytes int   // the most for one broker, unless a single batch is larger
	sent         int64 // offsets that this run has written
}

// NewSender returns one with no progress yet. When ctx ends, it no longer waits for a quota.
func NewSender(ctx context.Context, log *target.Log, m *progress.Committer, shared *Room) (*Sender, error) {
	s := &Sender{cluster: log.Cluster, committer: m, log: log, room: shared, interrupted: ctx.Done(), offered: make(chan *round, 1), requestBytes: minRequestBytes}
	s.life, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	for range mostLanes {
		client, err := s.cluster.NewClient()
		if err != nil {
			s.Close()
			return nil, err
		}
		s.clients = append(s.clients, client)
	}
	return s, nil
}

// Close closes its connections.
func (s *Sender) Close() {
	s.stop(nil)
	for _, client := range s.clients {
		client.Close()
	}
}

// A round is the batches that one commit of the progress announces, by partition.
type round struct {
	batches map[int32][]*rebatch.Batch

	// after is the progress that they make, which can pass offsets of the source that had no record to copy.
	after progress.Job
}

// Commit stores the progress, with every queued or upcoming batch as pending.
func (s *Sender) Commit(ctx context.Context) error {
	if err := s.log.CheckSameTopic(ctx); err != nil {
		return err
	}
	p := s.Progress.Clone()
	for i := range p.Partitions {
		part := &p.Partitions[i]
		batches := s.queued[part.Partition]
		if s.upcoming != nil {
			batches, part.Lost = slices.Concat(batches, s.upcoming.batches[part.Partition]), s.upcoming.after.Partitions[i].Lost
		}
		for n, b := range batches {
			if n == 0 {
				part.AddPending(b.PendingBatch)
			} else { // no earlier run can have sent one for this sequence
				part.Pending = append(part.Pending, b.PendingBatch)
			}
		}
	}
	return s.committer.Commit(ctx, p)
}

// sendRound sends the batches, after a commit unless one has announced them.
func (s *Sender) sendRound(r *round) error {
	if s.upcoming != r {
		s.committer.Lease = progress.Lease{}
	}
	s.queued, s.upcoming = r.batches, nil
	empty := len(r.batches) == 0
	for i, to := range r.after.Partitions { // before a batch can pass them
		s.Progress.Partitions[i].Lost = to.Lost
	}
	if err := s.sendQueued(s.life); err != nil {
		return s.GiveUp(err)
	}
	s.Progress.SourceTopicID = r.after.SourceTopicID
	for i, to := range r.after.Partitions {
		part := &s.Progress.Partitions[i]
		part.From, part.Until, part.LeaderEpoch, part.Landmarks = to.From, to.Until, to.LeaderEpoch, to.Landmarks
	}
	if !empty {
		return nil
	}
	if err := s.awaitQuota(); err != nil {
		return err
	}
	return s.Commit(s.life)
}

// GiveUp takes back the batches that were never sent, so that the next run need not look
// for them. That commit also shows whether a newer run is the cause of err.
func (s *Sender) GiveUp(err error) error {
	s.queued, s.upcoming = nil, nil
	if errors.Is(err, ErrOvertaken) {
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, target.BrokerTimeout)
	defer cancel()
	if _, isRepeat := errors.AsType[repeatError](err); isRepeat || ctx.Err() != nil {
		return err
	}
	if refusal := s.Commit(ctx); errors.Is(refusal, progress.ErrFenced) {
		return refusal
	}
	return err
}

func (s *Sender) sendQueued(ctx context.Context) error {
	var failingSince time.Time
	for len(s.queued) > 0 {
		if err := s.awaitQuota(); err != nil {
			return err
		}
		if !s.committer.Lease.Valid() {
			if err := s.Commit(ctx); err != nil {
				return err
			}
		}
		began, sent := time.Now(), s.sent
		unclear, err := s.sendNext(ctx)
		if err != nil {
			return err
		}
		if unclear != nil {
			await.Sleep(ctx, target.RetryPause)
			if err := cmp.Or(s.settle(ctx), s.dropSettled()); err != nil {
				return err
			}
		}
		switch limit := s.cluster.StallTimeout; {
		case s.sent > sent:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = began
		case limit > 0 && time.Since(failingSince) > limit:
			return fmt.Errorf("producing to %s: %w: %w", s.log.Name, target.StallError(limit), unclear)
		}
	}
	return nil
}

// awaitQuota waits out a throttle, so that it uses up neither a lease nor a transaction's time.
func (s *Sender) awaitQuota() error {
	wait := s.cluster.QuotaWait()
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
func (s *Sender) sendNext(ctx context.Context) (unclear, err error) {
	answers, err := s.produce(ctx)
	for _, a := range answers { // all of them, even after a failure, since GiveUp keeps only what is pending
		if !a.refused() {
			s.Progress.Find(a.partition).AddPending(a.batch.PendingBatch)
		}
		switch {
		case a.err == nil:
			err = cmp.Or(err, s.acknowledge(ctx, a))
		case a.refused():
			err = cmp.Or(err, fmt.Errorf("the target refused the batch that starts with offset %d of %s-%d: %w",
				a.batch.FirstOffset(), s.Progress.SourceTopic, a.partition, target.ExplainRefusal(a.err, s.log.Name)))
		case errors.As(a.err, new(target.StallError)):
			err = cmp.Or(err, fmt.Errorf("producing to %s: %w", s.log.Name, a.err))
		default:
			unclear = a.err
		}
	}
	return unclear, err
}

// acknowledge counts a batch that the target has. If that is not where the last one ended,
// it checks that what lies between is other producers'.
func (s *Sender) acknowledge(ctx context.Context, a answer) error {
	part := s.Progress.Find(a.partition)
	if a.offset < part.TargetOffset {
		return cmp.Or(s.log.CheckSameTopic(ctx), s.truncated(part, a.offset))
	}
	between, err := s.log.Scan(ctx, a.partition, s.Progress.Producer.ID, target.Span{Start: part.TargetOffset, End: a.offset})
	if err != nil {
		return err
	}
	if len(between.Ours) > 0 && between.Ours[0].Offset < a.offset {
		repeat := between.Ours[0]
		if repeat.Sequence == a.batch.Sequence { // then this batch is the second of the two
			repeat = target.WrittenBatch{Offset: a.offset, Sequence: a.batch.Sequence, Records: a.batch.Records}
		}
		return repeatError{s.log.Name, a.partition, repeat}
	}
	s.Progress.Pass(part, a.batch.PendingBatch)
	part.TargetOffset = a.offset + int64(a.batch.Records)
	s.dequeue(a.partition)
	return s.CheckOffsetsKept(part)
}

// dropSettled dequeues the batches that settle has found in the target.
func (s *Sender) dropSettled() (err error) {
	for partition, batches := range s.queued {
		switch part, b := s.Progress.Find(partition), batches[0]; {
		case part.Sequence == b.Sequence:
		case part.Sequence == b.End() && part.From == b.From:
			s.dequeue(partition)
		default:
			err = ErrOvertaken
		}
	}
	return err
}

func (s *Sender) dequeue(partition int32) {
	batches := s.queued[partition]
	s.sent, batches[0] = s.sent+int64(batches[0].Records), nil
	if s.queued[partition] = batches[1:]; len(batches) == 1 {
		delete(s.queued, partition)
	}
}
