package logformat

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/ktier/ktier/internal/wire"
)

// A decoder with a concurrency of one starts no goroutine, so the pool may drop it
// unclosed. It skips a frame's checksum, since the batch's CRC has covered the frame.
var zstdDecoders = sync.Pool{New: func() any {
	d, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1),
		zstd.IgnoreChecksum(true),
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxWindow(wire.MaxDecompressedSize))
	if err != nil {
		panic(err) // the options are constant
	}
	return d
}}

const (
	maxZstdRatio          = 32 << 10 // at best, 4 bytes stand for 128 KiB
	longestZstdFrameStart = 21       // a frame's header and that of its first block
)

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// zstdStatedSize returns the size that the first frame states, or 0.
func zstdStatedSize(src []byte) uint64 {
	var h zstd.Header
	if h.Decode(src) != nil || !h.HasFCS {
		return 0
	}
	return h.FrameContentSize
}

// zstd starts again with more room until the output fits, since a streaming
// encoder does not state its size. Like Java, it ignores the start of a
// further frame that is cut off before any of its data.
func (o *output) zstd(src []byte) error {
	d := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(d)
	if o.measuring {
		return o.measureZstd(d, src)
	}
	size := zstdStatedSize(src)
	if size > uint64(o.limit) {
		return errTooLarge
	}
	if int(size)/maxZstdRatio > len(src) {
		return errFalseSize
	}
	if err := o.need(int(size)); err != nil {
		return err
	}
	// A further frame that was cut off shows as a second magic number near the end of src.
	trimmable := len(src) > 0 && bytes.Contains(src[max(len(src)-longestZstdFrameStart, 1):], zstdMagic)
	for {
		b, err := d.DecodeAll(src, o.buf)
		switch {
		case errors.Is(err, zstd.ErrWindowSizeExceeded):
			return wire.Unsupportedf("zstd: %w", err)
		case errors.Is(err, zstd.ErrDecoderSizeExceeded):
			if cap(o.buf)/maxZstdRatio > len(src) {
				return errFalseSize
			}
			if err := o.expand(); err != nil {
				return err
			}
		case errors.Is(err, io.ErrUnexpectedEOF) && trimmable:
			src, trimmable = src[:bytes.LastIndex(src, zstdMagic)], false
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

func (o *output) measureZstd(d *zstd.Decoder, src []byte) error {
	defer d.Reset(nil) //nolint:errcheck // it fails only once the decoder is closed
	if err := d.Reset(bytes.NewReader(src)); err != nil {
		return err
	}
	switch err := o.countAll(d); {
	case errors.Is(err, zstd.ErrWindowSizeExceeded):
		return wire.Unsupportedf("zstd: %w", err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil
	default:
		return err
	}
}
