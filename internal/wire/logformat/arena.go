package logformat

import (
	"math"
	"unsafe"
)

// Unless a request needs more, a new chunk is as large as all the chunks before
// it, within these bounds in bytes.
const (
	minChunkSize = 1 << 10
	maxChunkSize = 512 << 10
)

// An arena hands out runs of T that never move. It does not zero them.
type arena[T any] struct {
	chunk []T   // its length is the part in use
	full  [][]T // earlier chunks, likewise
	held  int   // capacity of all chunks
	want  int   // least capacity of the next chunk
}

// free returns the unused part of the current chunk, with length zero.
func (a *arena[T]) free() []T { return a.chunk[len(a.chunk):] }

// room returns the free space, after growing it to a capacity of at least n. A new chunk
// may be larger than n, but is not rounded up past most elements.
func (a *arena[T]) room(n, most int) []T {
	if cap(a.chunk)-len(a.chunk) < n {
		a.grow(n, most)
	}
	return a.free()
}

// largestRun returns the most elements that room can give if the arena may grow
// by spare bytes. A chunk that is not in use is let go for a larger one.
func (a *arena[T]) largestRun(spare int64) int {
	n := int(min(max(spare, 0)/int64(a.elementSize()), math.MaxInt32))
	if len(a.chunk) == 0 {
		return n + cap(a.chunk)
	}
	return max(n, cap(a.chunk)-len(a.chunk))
}

// ensure makes n elements free, unless the slab's limit forbids it.
func (a *arena[T]) ensure(n int, s *Slab) bool {
	return cap(a.chunk)-len(a.chunk) >= n || a.growWithin(n, s.spare())
}

func (a *arena[T]) growWithin(n int, spare int64) bool {
	most := a.largestRun(spare)
	if n <= most {
		a.grow(n, most)
	}
	return n <= most
}

// use marks the first n free elements as used.
func (a *arena[T]) use(n int) { a.chunk = a.chunk[:len(a.chunk)+n] }

// take returns n free elements, with their capacity clipped.
func (a *arena[T]) take(n int) []T {
	run := a.free()[:n:n]
	a.use(n)
	return run
}

func (a *arena[T]) grow(n, most int) {
	if len(a.chunk) > 0 {
		a.full = append(a.full, a.chunk)
	} else {
		a.held -= cap(a.chunk)
	}
	size := a.elementSize()
	n = max(n, min(most, max(a.want, minChunkSize/size, min(a.held, maxChunkSize/size))))
	a.chunk, a.held, a.want = make([]T, 0, n), a.held+n, 0
}

// reset frees every element. An arena that outgrew one chunk lets all go, and
// will next allocate a single one that holds as much.
func (a *arena[T]) reset() {
	if len(a.full) == 0 {
		a.chunk = a.chunk[:0]
		return
	}
	used := len(a.chunk)
	for _, chunk := range a.full {
		used += len(chunk)
	}
	*a = arena[T]{want: used + used/8}
}

// fill overwrites every element in use.
func (a *arena[T]) fill(v T) {
	for _, chunk := range append(a.full[:len(a.full):len(a.full)], a.chunk) {
		for i := range chunk {
			chunk[i] = v
		}
	}
}

func (a *arena[T]) size() int64 { return int64(a.held) * int64(a.elementSize()) }

func (a *arena[T]) elementSize() int {
	var v T
	return int(unsafe.Sizeof(v))
}
