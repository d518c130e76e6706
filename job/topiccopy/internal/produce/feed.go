package produce

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const (
	// tickPeriod is how often the writer looks whether a round is due, even while the source waits.
	tickPeriod = roundPeriod / 5

	// buildersInTurn is how many a topic has at a time, beside those that work ahead.
	buildersInTurn = 2

	// batchesInTurn is how many a partition gives the writer before the next has its turn. So a round
	// has many partitions, which can share requests.
	batchesInTurn = 8
)

// A Task is some ranges to copy.
type Task struct {
	Source input.Reader // which has begun
	Ranges []consumer.Range
	Target target.Limits

	// BytesOfOthers is what other jobs have copied to each partition.
	BytesOfOthers map[int32]int64

	// Commits has the rising offsets at which groups are, by partition.
	Commits map[int32][]int64

	// WatchUndecided says that the source takes a transaction with no marker for aborted.
	WatchUndecided bool
}

// A feed is how the readers of a topic's partitions take turns at its writer.
type feed struct {
	*writer
	sending, reading context.Context
	group            *input.Group

	unread atomic.Int64  // partitions
	lock   chan struct{} // a use of the writer can wait for the target, so this lock has a queue
	inTurn chan struct{} // has an entry for each builder that has waited for its turn
}

// Copy reads each range on a goroutine of its own. Whether or not that fails, it returns once the
// target has what was read.
func (s *Sender) Copy(ctx context.Context, t Task) error {
	w, ranges := newWriter(s, t), t.Ranges
	w.room.writers.Add(1)
	defer w.room.writers.Add(-1)
	sending, stop := input.WithGrace(ctx)
	defer stop(nil)
	f := &feed{writer: w, sending: sending, lock: make(chan struct{}, 1), inTurn: make(chan struct{}, buildersInTurn)}
	f.group, f.reading = input.NewGroup(ctx, s.cluster.Log)
	var readers []*partitionReader
	for _, r := range ranges {
		readers = append(readers, f.newReader(r))
	}
	var unread sync.WaitGroup
	unread.Add(len(ranges))
	f.unread.Store(int64(len(ranges)))
	for i, r := range ranges {
		f.group.Go(func() error {
			defer unread.Done()
			defer f.unread.Add(-1)
			if err := t.Source.Read(f.reading, r, readers[i].take); err != nil {
				return err
			}
			return readers[i].finish()
		})
	}
	f.group.Go(func() (err error) {
		for err == nil && await.Sleep(f.reading, tickPeriod) {
			err = f.use(func() error { return w.sendIfDue(sending) })
		}
		return err
	})
	unread.Wait()
	f.group.Stop()
	err := f.group.Wait()
	if !w.failed {
		err = errors.Join(err, w.flush(sending))
	}
	return cmp.Or(err, ctx.Err())
}

// sendCost returns what a batch costs to send by itself, as the time that the job's share of the cores
// has meanwhile. A request has one batch of each partition, and the next must wait for its answer.
func (f *feed) sendCost() time.Duration {
	const brokersBatch = 100 * time.Microsecond // as BenchmarkCopy has shown it
	roundTrip := time.Duration(f.sender.roundTrip.Load())
	cores := max(int64(runtime.GOMAXPROCS(0))/max(f.room.writers.Load(), 1), 1)
	sharing := min(max(f.unread.Load(), 1), roundBatches/batchesInTurn)
	return (roundTrip/time.Duration(sharing) + brokersBatch) * time.Duration(cores)
}

func (f *feed) use(step func() error) error {
	f.lock <- struct{}{}
	defer func() { <-f.lock }()
	if f.failed {
		f.group.Stop()
		return f.reading.Err()
	}
	return step()
}
