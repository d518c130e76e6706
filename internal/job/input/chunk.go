package input

import (
	"cmp"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/scan"
	"github.com/ktier/ktier/remotereader"
)

// A Batch is a batch as it is stored, and a way to its records.
type Batch = scan.Batch

// A Chunk is the next batches of a range. They are valid only during the call that is given it,
// and may be gone through once.
//
// Decoding a very large batch first calls Await, and waits until no other call has such a batch.
// So hold nothing meanwhile that those calls may wait for.
type Chunk struct {
	Batches iter.Seq[Batch]
	From    int64           // the position before them, which is past the last Next after a loss
	Next    kgo.EpochOffset // the position after them
	TopicID remotereader.UUID

	before *call
}

// Records yields the records of each batch that has any, up to an error. They are valid until the next are.
func (c Chunk) Records(yield func([]*kgo.Record, error) bool) {
	for b := range c.Batches {
		if records, err := b.Records(); (len(records) > 0 || err != nil) && !yield(records, err) || err != nil {
			return
		}
	}
}

// Await waits until the calls for the range's earlier chunks have returned, and returns their first
// error. What a call does after it thus happens in order, and what it does before on any core.
//
// Offsets go back only where a truncation is allowed, and all earlier calls have then returned.
func (c Chunk) Await() error { return c.before.wait() }

// A call is one of take.
type call struct {
	done chan struct{} // closed once it and those before it have returned
	err  error         // the first of theirs
}

func (c *call) wait() error {
	if c == nil {
		return nil
	}
	<-c.done
	return c.err
}

// start calls take on a goroutine of its own, and stop if that fails. A range can always have one
// call running, so that none waits for another range, and all share a few more.
func (s *Scan) start(before *call, chunk *scan.Chunk, c Chunk, take func(Chunk) error, stop func()) *call {
	var held []chan struct{}
	if before != nil {
		select {
		case s.extra <- struct{}{}:
			held = append(held, s.extra)
		case <-before.done:
		}
	}
	c.before, c.Batches = before, chunk.Batches(func() error {
		err := before.wait()
		if err == nil {
			s.large <- struct{}{}
			held = append(held, s.large)
		}
		return err
	})
	this := &call{done: make(chan struct{})}
	go func() {
		defer close(this.done)
		err := take(c)
		chunk.Release()
		if this.err = cmp.Or(before.wait(), err); this.err != nil {
			stop()
		}
		for _, entries := range held {
			<-entries
		}
	}()
	return this
}
