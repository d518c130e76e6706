package pipeline

import (
	"sync"
	"sync/atomic"

	"github.com/ktier/ktier/internal/wire/logformat"
)

// poisonByte fills released buffers in the debug mode.
const poisonByte = 0xDB

// A buffer holds a piece of a log, or one batch that spans pieces. It is
// recycled when its last holder lets go; a holder that never does leaves it to
// the garbage collector.
type buffer struct {
	engine *Engine
	data   []byte
	pool   *sync.Pool // that it goes back to, if any
	refs   atomic.Int32
}

// withSpare adds room for what encryption stores with each chunk.
func withSpare(size int64) int64 { return size + size/1024 }

// bufferSizes is how many sizes of buffer there are, evenly spaced up to a whole piece. The
// budget counts the bytes that were asked for, so a buffer must not be much larger than that.
const bufferSizes = 16

// newBuffer recycles only buffers of over a quarter of a piece. Rounding up a smaller one
// would waste too much of it.
func (e *Engine) newBuffer(n int64) *buffer {
	var b *buffer
	var pool *sync.Pool
	size := n
	if n > e.pieceSize/4 && n <= e.pieceSize {
		i := (n - 1) * bufferSizes / e.pieceSize
		pool, size = &e.buffers[i], ((i+1)*e.pieceSize+bufferSizes-1)/bufferSizes
		b, _ = pool.Get().(*buffer)
	}
	if b == nil {
		b = &buffer{engine: e, pool: pool, data: make([]byte, withSpare(size))}
	}
	b.data = b.data[:n]
	b.refs.Store(1)
	return b
}

func (b *buffer) retain() *buffer {
	b.refs.Add(1)
	return b
}

func (b *buffer) release() {
	if b.refs.Add(-1) > 0 {
		return
	}
	if b.engine.Poison {
		b.data = b.data[:cap(b.data)]
		for i := range b.data {
			b.data[i] = poisonByte
		}
	}
	if b.pool != nil {
		b.pool.Put(b)
	}
}

// prefetch brings downloaded bytes, which have left the cache, back into it. These loads do
// not depend on each other, so they overlap better than those of a CRC or a parser.
//
//go:noinline
func prefetch(b []byte) (unused byte) {
	const cacheLine = 64
	for i := 0; i < len(b); i += cacheLine {
		unused ^= b[i]
	}
	return unused
}

// newSlab returns a recycled slab, or a new one if that is much larger than the grant.
func (e *Engine) newSlab(grant int64) *logformat.Slab {
	if s, ok := e.slabs.Get().(*logformat.Slab); ok && s.Size() <= max(grant, e.jobSize)*3/2 {
		return s
	}
	return new(logformat.Slab)
}

func (e *Engine) recycleSlab(s *logformat.Slab) {
	if e.Poison {
		s.Poison()
		return // not reused, so that a use after release always sees the poison
	}
	s.Reset()
	e.slabs.Put(s)
}
