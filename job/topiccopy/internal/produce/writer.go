package produce

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/job/topiccopy/internal/landmark"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const (
	// A round takes batches until it reaches one of these limits, while the round before it is being sent.
	roundPeriod  = time.Second
	roundBytes   = 16 << 20
	roundBatches = 1000

	// A job keeps at most jobLandmarks. Of a partition's share, spareLandmarks may be at offsets
	// where no group is known to be.
	jobLandmarks   = 4096
	spareLandmarks = 32
)

// A Room is what all the writers of a run share: the cores, and memory beside the budget for reading.
type Room struct {
	cores   *rebatch.Cores
	writers atomic.Int64
	ahead   chan struct{} // has an entry for each builder that works ahead of its turn
}

// NewRoom returns one for a run.
func NewRoom() *Room {
	return &Room{cores: rebatch.NewCores(), ahead: make(chan struct{}, min(runtime.GOMAXPROCS(0)+1, 16))}
}

// A writer numbers batches, and gives them to a sender in rounds. It is not safe for concurrent
// use, and must not be used after a round has failed.
type writer struct {
	Task
	sender *Sender // belongs to the goroutine of a round, while there is one
	room   *Room

	// unpassed has the commits that have no landmark yet.
	unpassed map[int32][]int64

	// taken is the progress as it will be once the target has every batch.
	taken progress.Job

	round          map[int32][]*rebatch.Batch
	bytes, batches int // of the round
	roundBegan     time.Time
	uncommitted    bool       // taken differs from what has been, or is being, committed
	sent           chan error // gets the result of the round that is being sent; nil if none is
	failed         bool
}

func newWriter(s *Sender, t Task) *writer {
	w := &writer{
		Task: t, sender: s, room: s.room, unpassed: make(map[int32][]int64),
		taken: s.Progress.Clone(), round: make(map[int32][]*rebatch.Batch), roundBegan: time.Now(),
	}
	for i := range w.taken.Partitions {
		part := &w.taken.Partitions[i]
		part.MarkPosition()
		passed, _ := slices.BinarySearch(t.Commits[part.Partition], part.From+1)
		w.unpassed[part.Partition] = t.Commits[part.Partition][passed:]
	}
	return w
}

// add takes a partition's next batches, up to one that the target cannot take.
func (w *writer) add(ctx context.Context, part *progress.Partition, batches []*rebatch.Batch) error {
	for i, b := range batches {
		if err := w.addOne(ctx, part, b); err != nil {
			return err
		}
		batches[i] = nil // so that its memory goes once it has been sent
	}
	return nil
}

func (w *writer) addOne(ctx context.Context, part *progress.Partition, b *rebatch.Batch) error {
	if w.taken.KeepOffsets && b.FirstOffset() != part.From {
		return w.gap(part, part.From)
	} else if w.taken.KeepOffsets && len(b.Runs) > 1 {
		return w.gap(part, b.Runs[0].End)
	}
	if err := w.Target.BytesRefusal(w.BytesOfOthers[part.Partition] + part.Bytes + b.Size); err != nil {
		return rebatch.RefusalOf(w.taken.SourceTopic, part.Partition, b.FirstOffset(), err)
	}
	records := part.Records
	for _, run := range b.Runs {
		w.markCommits(part, run, records)
		records += run.End - run.Start
	}
	b.Sequence, b.Bytes, b.Newest = part.Sequence, part.Bytes+b.Size, max(part.Newest, b.MaxTimestamp)
	b.WriteHeader(*w.taken.Producer)
	w.taken.Pass(part, b.PendingBatch)
	part.From, part.LeaderEpoch = b.From, b.LeaderEpoch // which goes back after a truncation
	w.round[part.Partition] = append(w.round[part.Partition], b)
	w.bytes, w.batches, w.uncommitted = w.bytes+len(b.Data), w.batches+1, true
	if w.bytes >= roundBytes/int(max(w.room.writers.Load(), 1)) || w.batches >= roundBatches {
		return w.startRound(ctx)
	}
	return nil
}

// markCommits adds a landmark for each commit up to the end of a run of records, which so many come before.
func (w *writer) markCommits(part *progress.Partition, run target.Span, before int64) {
	for commits := w.unpassed[part.Partition]; len(commits) > 0 && commits[0] <= run.End; commits = commits[1:] {
		part.Landmarks = part.Landmarks.Add(landmark.Landmark{Offset: commits[0], Records: before + max(commits[0]-run.Start, 0)})
		w.unpassed[part.Partition] = commits[1:]
	}
}

// pass moves to the end of a chunk, which can have offsets with no record to copy.
func (w *writer) pass(part *progress.Partition, c input.Chunk) error {
	w.taken.SourceTopicID = cmp.Or(w.taken.SourceTopicID, c.TopicID) // a plan need not have it
	if next := min(c.Next.Offset, part.Until); next > part.From {
		if w.taken.KeepOffsets {
			return w.gap(part, part.From)
		}
		w.markCommits(part, target.Span{Start: next, End: next}, part.Records)
		part.From, part.LeaderEpoch, w.uncommitted = next, rebatch.KnownEpoch(c.Next.Epoch), true
	}
	return nil
}

// lose notes offsets that the source has been allowed to go past.
func (w *writer) lose(part *progress.Partition, from, until int64) {
	if from < until {
		part.Lost, w.uncommitted = append(part.Lost, progress.LostSpan{From: from, Until: until}), true
	}
}

// An outcome is an aborted batch, or a marker.
type outcome struct {
	target.Span
	producer int64
	marker   bool
}

// noteOutcome counts a producer's aborted batches as lost, until its marker shows that they did abort.
func noteOutcome(p *progress.Partition, o outcome) {
	switch i := slices.IndexFunc(p.Lost, func(l progress.LostSpan) bool { return l.Producer != nil && *l.Producer == o.producer }); {
	case o.marker && i >= 0 && p.Lost[i].From < o.Start:
		p.Lost = slices.Delete(p.Lost, i, i+1)
	case o.marker:
	case i >= 0:
		p.Lost[i].Until = max(p.Lost[i].Until, o.End)
	default:
		p.Lost = append(p.Lost, progress.LostSpan{From: o.Start, Until: o.End, Producer: &o.producer})
	}
}

// finish notes that a range has been read to its end, and that the source had nothing past read.
func (w *writer) finish(part *progress.Partition, read int64) {
	if part.Unfinished() {
		w.lose(part, read, part.Until)
		part.Until, w.uncommitted = part.From, true
	}
}

func (w *writer) sendIfDue(ctx context.Context) error {
	switch {
	case time.Since(w.roundBegan) < roundPeriod:
		return nil
	case !w.uncommitted:
		return w.awaitRound(ctx)
	}
	return w.startRound(ctx)
}

// flush returns once the target has every batch, and the progress says so.
func (w *writer) flush(ctx context.Context) error {
	for w.uncommitted {
		if err := w.startRound(ctx); err != nil {
			return err
		}
	}
	return w.awaitRound(ctx)
}

// startRound closes the round, and starts to send it once the one before it has been sent.
func (w *writer) startRound(ctx context.Context) error {
	for i := range w.taken.Partitions {
		part := &w.taken.Partitions[i]
		part.Landmarks = part.Landmarks.Thin(part.Copied(), w.Commits[part.Partition], spareLandmarks, max(jobLandmarks/len(w.taken.Partitions), 1))
	}
	next, sent := &round{w.round, w.taken.Clone()}, make(chan error, 1)
	for i := range w.taken.Partitions {
		w.taken.Partitions[i].MarkPosition()
	}
	// A round is committed before it is sent, so another commit must record that it was.
	w.uncommitted = len(next.batches) > 0
	if len(next.batches) > 0 {
		w.sender.offered <- next
	}
	err := w.awaitRound(ctx)
	select {
	case <-w.sender.offered: // the sender has not taken it, so sendRound will announce it
	default:
	}
	if err != nil {
		return err
	}
	w.round, w.bytes, w.batches, w.roundBegan, w.sent = make(map[int32][]*rebatch.Batch), 0, 0, time.Now(), sent
	go func() { sent <- w.sender.sendRound(next) }()
	return nil
}

// awaitRound returns the result of the round that is being sent. If ctx ends, so does the sender.
func (w *writer) awaitRound(ctx context.Context) error {
	if w.sent == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { w.sender.stop(errInterrupted) })()
	err := <-w.sent
	w.sent, w.failed = nil, err != nil
	return err
}

// GapError says that an offset has no record to copy.
func GapError(topic string, partition int32, offset int64) error {
	return fmt.Errorf("%s-%d has no record at offset %d, as after a transaction, compaction or a loss, and Kafka lets no client write a gap: "+
		"copy the topic to a new target without topiccopy.Options.KeepOffsets", topic, partition, offset)
}

// gap stops one partition, and lets the others go on.
func (w *writer) gap(part *progress.Partition, offset int64) error {
	err := GapError(w.taken.SourceTopic, part.Partition, offset)
	return &input.ReadError{Key: tier.Key{Topic: w.taken.SourceTopic, Partition: part.Partition}, Err: err, Text: err.Error(), Alone: true}
}
