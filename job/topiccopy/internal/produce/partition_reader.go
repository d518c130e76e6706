package produce

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const (
	// builtBytes is about the most that a builder holds before it hands its batches to the writer. One
	// that has built only fewBytes lets another take its place while it waits.
	builtBytes = 4 << 20
	fewBytes   = 32 << 10
)

// A partitionReader takes the chunks of one range, several at once.
type partitionReader struct {
	*feed
	part  *progress.Partition // the writer's
	read  int64               // the offset up to which chunks have been handed over
	watch bool                // for transactions that have no marker

	// first, unless nil, builds the batch that has rivals. It alone lives from one chunk to the next.
	first atomic.Pointer[rebatch.Builder]
}

func (f *feed) newReader(r consumer.Range) *partitionReader {
	p := &partitionReader{feed: f, part: f.taken.Find(r.Partition), read: r.From}
	p.part.Lost = slices.DeleteFunc(p.part.Lost, func(l progress.LostSpan) bool { return l.From >= r.From }) // they will be met again
	p.watch = f.WatchUndecided || slices.ContainsFunc(p.part.Lost, func(l progress.LostSpan) bool { return l.Producer != nil })
	if len(p.part.Pending) > 0 {
		p.first.Store(rebatch.NewBuilder(&f.Target, f.room.cores, 0, slices.Clone(p.part.Pending)))
	}
	return p
}

// admit waits until a chunk may take memory to build its batches. That is ahead of its turn if
// there is room. It never waits for room that a later chunk holds, which would be for ever.
func (p *partitionReader) admit(c input.Chunk) (entry chan struct{}, err error) {
	if p.first.Load() == nil {
		select {
		case p.room.ahead <- struct{}{}:
			return p.room.ahead, nil
		default:
		}
	}
	if err := c.Await(); err != nil {
		return nil, err
	}
	p.inTurn <- struct{}{}
	return p.inTurn, nil
}

// take builds a chunk's batches, and hands them over in turn.
func (p *partitionReader) take(c input.Chunk) error {
	entry, err := p.admit(c)
	if err != nil {
		return err
	}
	leave := sync.OnceFunc(func() { <-entry })
	defer leave()
	u := p.first.Load()
	if u == nil {
		u = rebatch.NewBuilder(&p.Target, p.room.cores, p.sendCost(), nil)
	}
	var outcomes []outcome
	var refused error // by the writer, which must then get no later batch
	drain := func() error {
		if u.ClosedBytes >= builtBytes {
			refused = p.handOver(c, u, nil)
		}
		return refused
	}
	for stored := range c.Batches {
		if p.watch && (stored.Aborted || stored.Control()) {
			outcomes = append(outcomes, outcome{target.Span{Start: stored.BaseOffset, End: stored.LastOffset + 1}, stored.ProducerID, stored.Control()})
		}
		if err = u.AddStored(stored, drain); err != nil {
			break
		}
	}
	if refused != nil {
		return refused
	}
	if !u.MustGrow() {
		u.Close()
	}
	if u.Rivals == nil {
		p.first.Store(nil)
	}
	if u.ClosedBytes < fewBytes {
		leave()
	}
	if err := cmp.Or(p.handOver(c, u, outcomes), err); err != nil {
		return err
	}
	if p.read = c.Next.Offset; u.Open != nil {
		return nil
	}
	return p.use(func() error { return p.pass(p.part, c) })
}

// handOver gives the writer the batches that are closed, once it has those of the earlier chunks.
func (p *partitionReader) handOver(c input.Chunk, u *rebatch.Builder, outcomes []outcome) error {
	if err := c.Await(); err != nil {
		return err
	}
	err := p.use(func() error {
		p.lose(p.part, p.read, c.From)
		p.read = max(p.read, c.From)
		for _, o := range outcomes {
			noteOutcome(p.part, o)
		}
		return nil
	})
	for some := range slices.Chunk(u.TakeClosed(), batchesInTurn) {
		if err != nil {
			break
		}
		err = p.use(func() error { return p.add(p.sending, p.part, some) })
	}
	return err
}

// finish is called after the last chunk.
func (p *partitionReader) finish() error {
	if u := p.first.Load(); u != nil {
		u.Close()
		if err := p.handOver(input.Chunk{}, u, nil); err != nil {
			return err
		}
	}
	return p.use(func() error { p.writer.finish(p.part, p.read); return nil })
}
