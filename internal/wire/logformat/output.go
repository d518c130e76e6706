package logformat

import (
	"cmp"
	"io"
)

// An output collects one batch's decompressed bytes in an arena's free space.
type output struct {
	arena *arena[byte]
	buf   []byte // always starts where the free space does
	guess int    // of the final size
	limit int

	// While measuring, the bytes are only counted.
	measuring bool
	counted   int
}

func (o *output) count(n int) error {
	if n > o.limit-o.counted {
		return errTooLarge
	}
	o.counted += n
	return nil
}

// countAll counts the rest of a stream.
func (o *output) countAll(r io.Reader) error {
	n, err := io.Copy(io.Discard, io.LimitReader(r, int64(o.limit-o.counted)+1))
	return cmp.Or(o.count(int(n)), err)
}

// spare returns the bytes that can be written after buf.
func (o *output) spare() []byte { return o.buf[len(o.buf):cap(o.buf)] }

func (o *output) advance(n int) { o.buf = o.buf[:len(o.buf)+n] }

// need makes n bytes spare, which may move buf to a new chunk.
func (o *output) need(n int) error {
	if n > o.limit-len(o.buf) {
		return errTooLarge
	}
	if n > cap(o.buf)-len(o.buf) {
		o.move(max(len(o.buf)+n, 2*min(len(o.buf), o.limit/2)))
	}
	return nil
}

// expand makes more bytes spare, for a codec that cannot say how many it needs.
// It leaves room for one byte past the limit, to tell a stream that ends there
// from one that goes on.
func (o *output) expand() error {
	if cap(o.buf) > o.limit {
		return errTooLarge
	}
	size := max(o.guess, cap(o.buf)+min(cap(o.buf), o.limit-cap(o.buf)), 1)
	if size >= o.limit {
		size = o.limit + 1
	}
	o.move(size)
	return nil
}

func (o *output) move(capacity int) { o.buf = append(o.arena.room(capacity, o.limit), o.buf...) }

func (o *output) write(b []byte) error {
	if o.measuring {
		return o.count(len(b))
	}
	if err := o.need(len(b)); err != nil {
		return err
	}
	o.buf = append(o.buf, b...)
	return nil
}
