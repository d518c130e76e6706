package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/export/datafile"
)

const (
	// Memory is about the most that a pass holds, apart from single records that are larger.
	Memory = 80 << 20

	// blockSize is the size of a block before compression, unless the files are smaller.
	blockSize = 4 << 20

	// compressing bounds the bytes of the blocks that are full and not yet written.
	compressing = 4 * blockSize

	// maxTurns is how many partitions are read at once. Each has a block in memory and a draft on
	// disk, and finishes files that a kill cannot take back.
	maxTurns = 12

	// A partition that looks too small to fill a block takes a share of a turn, and at least this.
	// Reading many small ones is mostly waiting for their first requests.
	leastShare = 0.25

	// A partition gives up its turn to one that is waiting once it has finished a file and has been
	// given minTurn bytes. All are thus read from their oldest records on, ahead of retention.
	minTurn = 64 << 20

	// maxPublishing is how many finished files are synced or uploaded at once.
	maxPublishing = 8
)

// A Partition names one of a topic's partitions.
type Partition struct {
	Topic string
	Index int32
}

// A State says whether a partition can be read further.
type State int

const (
	// Going is a partition that has not failed.
	Going State = iota

	// Stopped is one that will get no further. The records that it has given are published.
	Stopped

	// Truncated is one that has stopped because some of those are no longer in the log.
	Truncated
)

// A Pass writes one gap in each of some partitions. One goroutine calls its methods. Blocks are
// compressed, and files published, on others.
type Pass struct {
	export *Export
	ranges []consumer.Range

	writers          map[Partition]*writer
	reading, waiting []*writer
	records, bytes   int // of the blocks so far

	blockSize               int
	compressing, publishing *semaphore.Weighted
	spare                   chan datafile.Block

	ctx     context.Context // its cause is the first failure
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
}

func newPass(ctx context.Context, e *Export, gaps []*gap) *Pass {
	p := &Pass{
		export: e, writers: make(map[Partition]*writer), blockSize: int(min(blockSize, e.FileSize/4)),
		compressing: semaphore.NewWeighted(compressing), publishing: semaphore.NewWeighted(maxPublishing),
		spare: make(chan datafile.Block, maxTurns+compressing/blockSize),
	}
	// After a signal, the reader decides how long files that are being published may take.
	p.ctx, p.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	for _, g := range gaps {
		w := newWriter(p, g)
		p.ranges, p.waiting, p.writers[w.partition] = append(p.ranges, g.Range), append(p.waiting, w), w
	}
	return p
}

// Ranges returns what the pass is to be given.
func (p *Pass) Ranges() []consumer.Range { return p.ranges }

// Turns returns the partitions to read now. The pass holds a block for each partition that it is
// given records of, so the caller pauses the others. It asks again after each Write and Advance.
// A partition keeps its turn unless mayPause agrees, which is asked at most once for each file.
func (p *Pass) Turns(stateOf func(Partition) State, mayPause func(Partition) bool) []Partition {
	over := func(w *writer) bool {
		switch stateOf(w.partition) {
		case Stopped:
			w.stop()
		case Truncated:
			w.ended, w.block = true, nil
		}
		return w.ended
	}
	p.reading = slices.DeleteFunc(p.reading, func(w *writer) bool {
		if !over(w) && len(p.waiting) > 0 && w.turnBytes >= minTurn && w.cut.Swap(false) && mayPause(w.partition) {
			w.submit()
			p.waiting = append(p.waiting, w)
			return true
		}
		return w.ended
	})
	var taken float64
	for _, w := range p.reading {
		taken += w.share
	}
	for taken < maxTurns && len(p.waiting) > 0 {
		w := p.waiting[0]
		if p.waiting = p.waiting[1:]; !over(w) {
			w.turnBytes, w.share = 0, p.shareOf(w)
			taken += w.share
			w.cut.Store(false)
			p.reading = append(p.reading, w)
		}
	}
	var turns []Partition
	for _, w := range p.reading {
		turns = append(turns, w.partition)
	}
	return turns
}

// shareOf estimates how much of a block the rest of a partition will fill.
func (p *Pass) shareOf(w *writer) float64 {
	if p.records == 0 {
		return 1
	}
	size := float64(w.until-w.next) * float64(p.bytes) / float64(p.records)
	return min(max(size/blockSize, leastShare), 1)
}

// Write takes a poll's records, and keeps no reference to them.
func (p *Pass) Write(ctx context.Context, fetches kgo.Fetches) error {
	defer p.failWith(ctx)()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if w := p.writers[Partition{fetched.Topic, fetched.Partition}]; w != nil {
			w.add(fetched.Records)
		}
	})
	return p.err()
}

// Advance says that Write has been given every record before each range's From. If last is set,
// it waits for the files that are whole to be published.
func (p *Pass) Advance(ctx context.Context, rest []consumer.Range, last bool) error {
	defer p.failWith(ctx)()
	for _, r := range rest {
		if w := p.writers[Partition{r.Topic, r.Partition}]; w != nil && r.Until != nil && r.From >= *r.Until {
			w.end()
		}
	}
	if last {
		p.workers.Wait()
	}
	return p.err()
}

// failWith makes the end of ctx a failure of the pass, until stop is called.
func (p *Pass) failWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { p.fail(ctx.Err()) })
}

func (p *Pass) err() error {
	if err := context.Cause(p.ctx); err != nil {
		return fmt.Errorf("writing to the destination: %w", err)
	}
	return nil
}

// close drops the files that are not whole.
func (p *Pass) close() {
	p.fail(errors.New("the pass is over"))
	p.workers.Wait()
	for _, w := range p.writers {
		if w.file != nil {
			w.file.draft.Close()
		}
	}
}

func (p *Pass) newBlock() datafile.Block {
	select {
	case b := <-p.spare:
		return b
	default:
		return p.export.Format.NewBlock()
	}
}

// recycle keeps a block for use again, unless a huge record has made it large.
func (p *Pass) recycle(b *block) {
	if b.size <= 2*blockSize {
		b.Reset()
		select {
		case p.spare <- b.Block:
		default:
		}
	}
}
