package recordbatch

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/logdata"
)

var (
	errTooLarge  = errors.New("output too large")
	errFalseSize = errors.New("input claims more bytes than it can hold")
)

// decompress inflates src into the slab, to at most limit bytes.
func (d *Decoder) decompress(dst *Slab, codec kgo.CompressionCodecType, src []byte, limit int) ([]byte, error) {
	out := output{arena: &dst.bytes, buf: dst.bytes.free(), guess: 4 * min(len(src), limit/4), limit: limit}
	var (
		name string
		err  error
	)
	switch {
	case d.Decompressor != nil:
		var b []byte
		if b, err = d.Decompressor.Decompress(src, codec); err == nil {
			err = out.write(b)
		} else if codec > kgo.CodecZstd || errors.Is(err, kgo.ErrMaxDecompress) {
			return nil, unsupportedf("custom decompressor, codec %d: %w", codec, err)
		}
		name = "custom decompressor"
	case codec == kgo.CodecGzip:
		name, err = "gzip", out.gzip(src)
	case codec == kgo.CodecSnappy:
		name, err = "snappy", out.snappy(src)
	case codec == kgo.CodecLz4:
		name, err = "lz4", out.lz4(src)
	case codec == kgo.CodecZstd:
		name, err = "zstd", out.zstd(src)
	default:
		return nil, unsupportedf("codec %d", codec)
	}
	switch {
	case errors.Is(err, errTooLarge) || len(out.buf) > limit:
		return nil, unsupportedf("%s: output is past the limit of %d bytes", name, limit)
	case errors.Is(err, ErrUnsupported):
		return nil, err
	case err != nil:
		// Not wrapped: a codec's io.ErrUnexpectedEOF must not pass for a short read.
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
			return nil, corruptf("%s: stream is cut short", name)
		}
		return nil, corruptf("%s: %w", name, err)
	}
	dst.bytes.use(len(out.buf))
	dst.decompressed += int64(len(out.buf))
	return out.buf, nil
}

// An output collects one batch's decompressed bytes in an arena's free space.
type output struct {
	arena *arena[byte]
	buf   []byte // always starts where the free space does
	guess int    // of the final size
	limit int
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

func (o *output) move(capacity int) { o.buf = append(o.arena.room(capacity), o.buf...) }

func (o *output) write(b []byte) error {
	if err := o.need(len(b)); err != nil {
		return err
	}
	o.buf = append(o.buf, b...)
	return nil
}

type gzipReader struct {
	gzip.Reader
	src bytes.Reader
}

var gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}

func (o *output) gzip(src []byte) error {
	r := gzipReaders.Get().(*gzipReader)
	defer func() {
		r.src.Reset(nil)
		gzipReaders.Put(r)
	}()
	r.src.Reset(src)
	if err := r.Reset(&r.src); err != nil {
		return err
	}
	for len(o.buf) <= o.limit {
		// With no byte spare, this read can still find the end of the stream.
		n, err := r.Read(o.spare())
		o.advance(n)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && n == 0 && len(o.spare()) == 0 {
			err = o.expand()
		}
		if err != nil {
			return err
		}
	}
	return errTooLarge
}

// Java frames snappy as xerial's library does: this magic, two int32 versions,
// then blocks that each follow an int32 length. Other clients write a bare block.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16

	maxSnappyRatio = 22 // at best, 3 bytes stand for 64
)

func (o *output) snappy(src []byte) error {
	if len(src) < xerialHeaderSize || string(src[:len(xerialMagic)]) != xerialMagic {
		return o.snappyBlock(src)
	}
	for i := xerialHeaderSize; i < len(src); {
		if len(src)-i < 4 {
			return io.ErrUnexpectedEOF
		}
		var block []byte
		if block, i = span(src, i+4, int64(int32At(src, i))); block == nil {
			return errors.New("bad block length")
		}
		if err := o.snappyBlock(block); err != nil {
			return err
		}
	}
	return nil
}

func (o *output) snappyBlock(block []byte) error {
	n, err := s2.DecodedLen(block)
	if err != nil {
		return err
	}
	if n/maxSnappyRatio > len(block) {
		return errFalseSize
	}
	if err := o.need(n); err != nil {
		return err
	}
	if _, err := s2.Decode(o.spare()[:n:n], block); err != nil {
		return err
	}
	o.advance(n)
	return nil
}

// A decoder that is used only through DecodeAll starts no goroutine, so the pool
// may drop it unclosed.
var zstdDecoders = sync.Pool{New: func() any {
	d, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxWindow(logdata.MaxDecompressedSize))
	if err != nil {
		panic(err) // the options are constant
	}
	return d
}}

const maxZstdRatio = 32 << 10 // at best, 4 bytes stand for 128 KiB

// zstd starts again with more room until the output fits, since a streaming
// encoder does not state its size.
func (o *output) zstd(src []byte) error {
	var h zstd.Header
	if h.Decode(src) == nil && h.HasFCS {
		if h.FrameContentSize > uint64(o.limit) {
			return errTooLarge
		}
		if int(h.FrameContentSize)/maxZstdRatio > len(src) {
			return errFalseSize
		}
		if err := o.need(int(h.FrameContentSize)); err != nil {
			return err
		}
	}
	d := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(d)
	for {
		b, err := d.DecodeAll(src, o.buf)
		switch {
		case errors.Is(err, zstd.ErrWindowSizeExceeded):
			return unsupportedf("zstd: %w", err)
		case errors.Is(err, zstd.ErrDecoderSizeExceeded):
			if cap(o.buf)/maxZstdRatio > len(src) {
				return errFalseSize
			}
			if err := o.expand(); err != nil {
				return err
			}
		case err != nil:
			return err
		case len(b) > 0 && (cap(o.buf) == 0 || &b[0] != &o.spare()[0]): // the library moved it
			return o.write(b)
		default:
			o.advance(len(b))
			return nil
		}
	}
}
