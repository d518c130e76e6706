package cli

import (
	"runtime"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A block has about blockBytes of text, which stays in a core's cache. A record is
	// taken to add lineBytes to its key and value.
	blockBytes = 192 << 10
	lineBytes  = 100

	// mostBlocksAhead bounds the text that is formatted before the sink wants it.
	mostBlocksAhead = 16

	// A block that a large record has grown past largestSpare is not used again.
	largestSpare = 16 * blockBytes
)

// A block is some of a poll's records, and their text.
type block struct {
	runs []kgo.FetchPartition
	text []byte
	ends []int // the position in text at which each record ends

	formatting sync.WaitGroup
}

// A formatter turns one poll into blocks, in order. If the format allows, it works ahead
// of its caller, on every core.
type formatter struct {
	left  []kgo.FetchPartition // the records that are in no block yet
	ahead []*block
	spare []*block
}

// start gives up the last poll, none of whose records is read after it returns, and
// starts on another.
func (f *formatter) start(poll []kgo.FetchTopicPartition) {
	for _, b := range f.ahead {
		b.formatting.Wait()
		f.recycle(b)
	}
	f.left, f.ahead = nil, nil
	for _, p := range poll {
		f.left = append(f.left, p.FetchPartition)
	}
}

// next returns the next block, which the caller recycles. There must be one.
func (f *formatter) next(as *format) *block {
	if len(f.ahead) == 0 {
		f.ahead = append(f.ahead, f.cut())
		defer f.ahead[0].fill(as) // by the caller, once the others have begun
	}
	b := f.ahead[0]
	f.ahead = f.ahead[1:]
	for as.parallel && len(f.left) > 0 && len(f.ahead) < min(2*runtime.GOMAXPROCS(0), mostBlocksAhead) {
		later := f.cut()
		later.formatting.Go(func() { later.fill(as) })
		f.ahead = append(f.ahead, later)
	}
	b.formatting.Wait()
	return b
}

// cut moves the next records to a block.
func (f *formatter) cut() *block {
	b := new(block)
	if last := len(f.spare) - 1; last >= 0 {
		b, f.spare = f.spare[last], f.spare[:last]
	}
	for size := 0; len(f.left) > 0 && size < blockBytes; {
		run, n := f.left[0], 0
		for ; n < len(run.Records) && size < blockBytes; n++ {
			r := run.Records[n]
			size += lineBytes + len(r.Key) + len(r.Value)
			for _, h := range r.Headers {
				size += len(h.Key) + len(h.Value)
			}
		}
		if run.Records, f.left[0].Records = run.Records[:n], run.Records[n:]; len(f.left[0].Records) == 0 {
			f.left = f.left[1:]
		}
		b.runs = append(b.runs, run)
	}
	return b
}

func (b *block) fill(as *format) {
	for i := range b.runs {
		as.appendAll(b, &b.runs[i])
	}
}

func (f *formatter) recycle(b *block) {
	clear(b.runs) // so that it keeps no record alive
	if cap(b.text) <= largestSpare {
		b.runs, b.text, b.ends = b.runs[:0], b.text[:0], b.ends[:0]
		f.spare = append(f.spare, b)
	}
}
