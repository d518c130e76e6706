package topiccopy

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/landmark"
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

// A room is what all the writers of a run share: the cores, and memory beside the budget for reading.
type room struct {
	cores   *cores
	writers atomic.Int64
	ahead   chan struct{} // has an entry for each builder that works ahead of its turn
}

func newRoom() *room {
	return &room{cores: newCores(), ahead: make(chan struct{}, min(runtime.GOMAXPROCS(0)+1, 16))}
}

// A writer numbers batches, and gives them to a sender in rounds. It is not safe for concurrent
// use, and must not be used after a round has failed.
type writer struct {
	sender        *sender // belongs to the goroutine of a round, while there is one
	target        target
	room          *room
	bytesOfOthers map[int32]int64 // what other jobs have copied to each partition

	// watchUndecided says that the source takes a transaction with no marker for aborted.
	watchUndecided bool

	// commits has the rising offsets at which groups are, and unpassed those that have no landmark yet.
	commits, unpassed map[int32][]int64

	// taken is the progress as it will be once the target has every batch.
	taken progress

	round          map[int32][]*batch
	bytes, batches int // of the round
	roundBegan     time.Time
	uncommitted    bool       // taken differs from what has been, or is being, committed
	sent           chan error // gets the result of the round that is being sent; nil if none is
	failed         bool
}

func newWriter(s *sender, t target, shared *room, bytesOfOthers map[int32]int64, commits map[int32][]int64) *writer {
	w := &writer{
		sender: s, target: t, room: shared, bytesOfOthers: bytesOfOthers, commits: commits, unpassed: make(map[int32][]int64),
		taken: s.progress.clone(), round: make(map[int32][]*batch), roundBegan: time.Now(),
	}
	for i := range w.taken.Partitions {
		part := &w.taken.Partitions[i]
		part.markPosition()
		passed, _ := slices.BinarySearch(commits[part.Partition], part.From+1)
		w.unpassed[part.Partition] = commits[part.Partition][passed:]
	}
	return w
}

// add takes a partition's next batches, up to one that the target cannot take.
func (w *writer) add(ctx context.Context, part *partitionProgress, batches []*batch) error {
	for i, b := range batches {
		if err := w.addOne(ctx, part, b); err != nil {
			return err
		}
		batches[i] = nil // so that its memory goes once it has been sent
	}
	return nil
}

func (w *writer) addOne(ctx context.Context, part *partitionProgress, b *batch) error {
	if w.taken.KeepOffsets && b.firstOffset() != part.From {
		return w.gap(part, part.From)
	} else if w.taken.KeepOffsets && len(b.runs) > 1 {
		return w.gap(part, b.runs[0].end)
	}
	if err := w.target.bytesRefusal(w.bytesOfOthers[part.Partition] + part.Bytes + b.size); err != nil {
		return refusalOf(w.taken.SourceTopic, part.Partition, b.firstOffset(), err)
	}
	records := part.Records
	for _, run := range b.runs {
		w.markCommits(part, run, records)
		records += run.end - run.start
	}
	b.Sequence, b.Bytes, b.Newest = part.Sequence, part.Bytes+b.size, max(part.Newest, b.maxTimestamp)
	b.writeHeader(*w.taken.Producer)
	w.taken.pass(part, b.pendingBatch)
	part.From, part.LeaderEpoch = b.From, b.LeaderEpoch // which goes back after a truncation
	w.round[part.Partition] = append(w.round[part.Partition], b)
	w.bytes, w.batches, w.uncommitted = w.bytes+len(b.data), w.batches+1, true
	if w.bytes >= roundBytes/int(max(w.room.writers.Load(), 1)) || w.batches >= roundBatches {
		return w.startRound(ctx)
	}
	return nil
}

// markCommits adds a landmark for each commit up to the end of a run of records, which so many come before.
func (w *writer) markCommits(part *partitionProgress, run logSpan, before int64) {
	for commits := w.unpassed[part.Partition]; len(commits) > 0 && commits[0] <= run.end; commits = commits[1:] {
		part.Landmarks = part.Landmarks.Add(landmark.Landmark{Offset: commits[0], Records: before + max(commits[0]-run.start, 0)})
		w.unpassed[part.Partition] = commits[1:]
	}
}

// pass moves to the end of a chunk, which can have offsets with no record to copy.
func (w *writer) pass(part *partitionProgress, c input.Chunk) error {
	w.taken.SourceTopicID = cmp.Or(w.taken.SourceTopicID, c.TopicID) // a plan need not have it
	if next := min(c.Next.Offset, part.Until); next > part.From {
		if w.taken.KeepOffsets {
			return w.gap(part, part.From)
		}
		w.markCommits(part, logSpan{next, next}, part.Records)
		part.From, part.LeaderEpoch, w.uncommitted = next, knownEpoch(c.Next.Epoch), true
	}
	return nil
}

// lose notes offsets that the source has been allowed to go past.
func (w *writer) lose(part *partitionProgress, from, until int64) {
	if from < until {
		part.Lost, w.uncommitted = append(part.Lost, lostSpan{From: from, Until: until}), true
	}
}

// An outcome is an aborted batch, or a marker.
type outcome struct {
	logSpan
	producer int64
	marker   bool
}

// noteOutcome counts a producer's aborted batches as lost, until its marker shows that they did abort.
func (p *partitionProgress) noteOutcome(o outcome) {
	switch i := slices.IndexFunc(p.Lost, func(l lostSpan) bool { return l.Producer != nil && *l.Producer == o.producer }); {
	case o.marker && i >= 0 && p.Lost[i].From < o.start:
		p.Lost = slices.Delete(p.Lost, i, i+1)
	case o.marker:
	case i >= 0:
		p.Lost[i].Until = max(p.Lost[i].Until, o.end)
	default:
		p.Lost = append(p.Lost, lostSpan{o.start, o.end, &o.producer})
	}
}

// finish notes that a range has been read to its end, and that the source had nothing past read.
func (w *writer) finish(part *partitionProgress, read int64) {
	if part.unfinished() {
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
		part.Landmarks = part.Landmarks.Thin(part.copied(), w.commits[part.Partition], spareLandmarks, max(jobLandmarks/len(w.taken.Partitions), 1))
	}
	next, sent := &round{w.round, w.taken.clone()}, make(chan error, 1)
	for i := range w.taken.Partitions {
		w.taken.Partitions[i].markPosition()
	}
	if w.uncommitted = len(next.batches) > 0; w.uncommitted { // only a later commit has their result
		w.sender.offered <- next
	}
	err := w.awaitRound(ctx)
	select {
	case <-w.sender.offered: // it came too late
	default:
	}
	if err != nil {
		return err
	}
	w.round, w.bytes, w.batches, w.roundBegan, w.sent = make(map[int32][]*batch), 0, 0, time.Now(), sent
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
