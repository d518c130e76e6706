package logformat

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire"
)

var (
	errTooLarge  = errors.New("output too large")
	errFalseSize = errors.New("input claims more bytes than it can hold")
)

// Codecs is the built-in codecs as a [kgo.Decompressor]. Unlike franz-go's, they
// accept the bytes after a stream that Kafka and its Java consumer accept.
type Codecs struct {
	// Limit is the most bytes that a batch may inflate to. Past it, the error
	// matches [kgo.ErrMaxDecompress].
	Limit int
}

// Decompress returns what src inflates to.
func (c Codecs) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecNone {
		return src, nil
	}
	return new(Decoder).decompress(new(Slab), codec, src, c.Limit)
}

// Inflate returns the bytes of a batch's records, which are in the slab if they were compressed.
func (s *Slab) Inflate(codec kgo.CompressionCodecType, body []byte) ([]byte, error) {
	if codec == kgo.CodecNone {
		return body, nil
	}
	return new(Decoder).decompress(s, codec, body, wire.MaxDecompressedSize)
}

// decompress inflates src into the slab, to at most limit bytes.
func (d *Decoder) decompress(dst *Slab, codec kgo.CompressionCodecType, src []byte, limit int) ([]byte, error) {
	custom := d.Decompressor
	if codecs, ok := custom.(Codecs); ok {
		custom, limit = nil, min(limit, codecs.Limit)
	}
	room := min(limit, dst.bytes.largestRun(dst.spare()))
	out := output{arena: &dst.bytes, buf: dst.bytes.free(), guess: 4 * min(len(src), room/4), limit: room}
	var (
		name string
		err  error
		size int // that the output needs, if that is more than room
	)
	if custom == nil {
		if name, err = out.inflate(codec, src); errors.Is(err, errTooLarge) && room < limit {
			size, err = measure(codec, src, room, limit)
		}
	} else {
		var b []byte
		name = "custom decompressor"
		switch b, err = custom.Decompress(src, codec); {
		case err == nil && len(b) > room:
			size = len(b)
		case err == nil:
			err = out.write(b)
		case codec > kgo.CodecZstd || errors.Is(err, kgo.ErrMaxDecompress):
			return nil, wire.Unsupportedf("custom decompressor, codec %d: %w", codec, err)
		}
	}
	switch {
	case errors.Is(err, errTooLarge) || max(size, len(out.buf)) > limit:
		return nil, wire.Unsupportedf("%s: output is past the limit of %d bytes: %w", name, limit, kgo.ErrMaxDecompress)
	case errors.Is(err, wire.ErrUnsupported):
		return nil, err
	case err != nil:
		// Not wrapped: a codec's io.ErrUnexpectedEOF must not pass for a short read.
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
			return nil, wire.Corruptf("%s: stream is cut short", name)
		}
		return nil, wire.Corruptf("%s: %w", name, err)
	case size > 0:
		return nil, &SlabFullError{DecompressedBytes: size}
	}
	dst.bytes.use(len(out.buf))
	dst.decompressed += int64(len(out.buf))
	return out.buf, nil
}

// measure returns what src inflates to, without keeping the bytes, once room has
// proved too little. The result is above room even if the input is damaged in a
// way that only inflating shows, so that a caller who tries again gets further.
func measure(codec kgo.CompressionCodecType, src []byte, room, limit int) (int, error) {
	if size := zstdStatedSize(src); codec == kgo.CodecZstd && size > uint64(room) {
		if size <= uint64(limit) && int(size)/maxZstdRatio > len(src) {
			return 0, errFalseSize
		}
		return int(min(size, uint64(limit)+1)), nil
	}
	out := output{limit: limit, measuring: true}
	_, err := out.inflate(codec, src)
	return max(out.counted, room+1), err
}

func (o *output) inflate(codec kgo.CompressionCodecType, src []byte) (name string, err error) {
	switch codec {
	case kgo.CodecGzip:
		return "gzip", o.gzip(src)
	case kgo.CodecSnappy:
		return "snappy", o.snappy(src)
	case kgo.CodecLz4:
		return "lz4", o.lz4(src)
	case kgo.CodecZstd:
		return "zstd", o.zstd(src)
	default:
		return "", wire.Unsupportedf("codec %d", codec)
	}
}

type gzipReader struct {
	gzip.Reader
	src bytes.Reader
}

var gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}

// gzipFraming is the size of a member's header and trailer.
const gzipFraming = 18

// gzip reads one member after another. Like Java, it ignores the rest from the
// first place where no member begins.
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
	for {
		r.Multistream(false)
		if err := o.gzipMember(&r.Reader); err != nil {
			return err
		}
		if another := r.src.Len() > gzipFraming && r.Reset(&r.src) == nil; !another {
			return nil
		}
	}
}

func (o *output) gzipMember(r *gzip.Reader) error {
	if o.measuring {
		return o.countAll(r)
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
// Java also reads several such streams in a row, and ignores up to three bytes after them.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16

	maxSnappyRatio = 22 // at best, 3 bytes stand for 64
)

func startsXerial(b []byte) bool {
	return len(b) >= xerialHeaderSize && string(b[:len(xerialMagic)]) == xerialMagic
}

func (o *output) snappy(src []byte) error {
	if !startsXerial(src) {
		return o.snappyBlock(src)
	}
	for i := 0; len(src)-i >= 4; {
		if startsXerial(src[i:]) {
			i += xerialHeaderSize
			continue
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
	if o.measuring {
		return o.count(n)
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
