package pipeline

import (
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/locate"
	"github.com/ktier/ktier/internal/logdata"
	"github.com/ktier/ktier/recordbatch"
)

const (
	// RecordOverhead is the memory of a record apart from its key, value and headers.
	RecordOverhead = int64(unsafe.Sizeof(kgo.Record{}) + unsafe.Sizeof((*kgo.Record)(nil)))

	// firstInflation is the guess, in sixteenths, before any batch is inflated.
	firstInflation = 4 * 16
)

// A job is a run of batches from one location, for one core to decode.
type job struct {
	loc     *locate.Location
	batches []jobBatch // those not yet decoded
	from    int64      // the first offset not yet decoded
	next    int64      // the first offset after the job
	cost    int64      // an estimate of the memory that its records will take

	done  chan struct{}
	chunk *Chunk
	err   error
}

type jobBatch struct {
	batch
	aborted bool
}

func (j *job) discard() {
	for _, b := range j.batches {
		b.release()
	}
	j.batches = nil
}

// estimate guesses the memory of a batch and its records. The header has not
// been verified, so the count is held to what the bytes could hold.
func (s *stream) estimate(h recordbatch.Header) int64 {
	inflated := s.inflated(h)
	return int64(h.Size) + inflated + min(max(int64(h.Count), 0), max(int64(h.Size), inflated))*RecordOverhead
}

func (s *stream) inflated(h recordbatch.Header) int64 {
	if !h.Compressed() {
		return 0
	}
	return min(int64(h.Size)*s.inflation.Load()/16, logdata.MaxDecompressedSize)
}

// add puts a decided batch, or a span's end, in the job being filled.
func (s *stream) add(b batch, aborted bool) error {
	loc := b.at.span.loc
	if s.job != nil && s.job.loc != loc {
		if err := s.flush(); err != nil {
			b.release()
			return err
		}
	}
	if s.job == nil {
		s.job = &job{loc: loc, from: s.next, done: make(chan struct{})}
	}
	j := s.job
	s.next = min(loc.Until, s.until)
	if !b.endsSpan() {
		s.next = min(s.next, b.LastOffset+1)
		j.batches = append(j.batches, jobBatch{b, aborted})
		j.cost += s.estimate(b.Header)
	}
	j.next = s.next
	if j.cost >= s.jobSize || s.prepaid > 0 {
		return s.flush()
	}
	return nil
}

// flush starts the job being filled, once the budget has room for its records.
func (s *stream) flush() error {
	j := s.job
	if s.job = nil; j == nil || j.from == j.next && len(j.batches) == 0 {
		return nil
	}
	if s.prepaid > 0 {
		s.charge(j.cost - s.prepaid)
		s.prepaid = 0
	} else if err := s.acquire(j.cost); err != nil {
		j.discard()
		return err
	}
	s.wg.Go(func() {
		defer close(j.done)
		j.chunk, j.err = s.decode(j, j.cost)
	})
	s.jobs <- j // the emitter drains it to the end, even after a failure
	return nil
}

// runEmitter delivers each job's records in order. The first failure, which is
// that of the lowest offset, stops the stream.
func (s *stream) runEmitter(stop func()) (err error) {
	for j := range s.jobs {
		<-j.done
		if err != nil {
			j.chunk.Discard()
		} else if err = s.emit(j); err != nil {
			stop()
		}
		j.discard()
	}
	return err
}

func (s *stream) emit(j *job) error {
	for {
		if c := j.chunk; c.Next > c.From && s.ctx.Err() == nil {
			s.queued.add(c.charge)
			c.queued = true
			s.deliver(c)
		} else {
			c.Discard()
		}
		if err := s.ctx.Err(); err != nil {
			return err
		}
		if j.err != nil || len(j.batches) == 0 {
			return j.err
		}
		// The batches inflated to more than was granted. Later jobs may hold the
		// rest of the budget, so go on a slice at a time, as the caller polls.
		if err := s.queued.acquire(s.ctx, 1); err != nil {
			return err
		}
		s.queued.add(-1)
		s.charge(s.jobSize)
		j.chunk, j.err = s.decode(j, s.jobSize)
	}
}
