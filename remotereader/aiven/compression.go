package aiven

import "github.com/klauspost/compress/zstd"

// A decompressor decodes whole zstd frames, as many at once as there are
// cores. It has no goroutine, and so needs no closing.
type decompressor struct{ decoder *zstd.Decoder }

func newDecompressor() decompressor {
	decoder, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(0),
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxMemory(maxChunkBytes))
	if err != nil {
		panic(err) // The options are constants.
	}
	return decompressor{decoder}
}

// upTo decompresses frame into the start of dst, and fails if it does not fit.
func (d decompressor) upTo(dst, frame []byte) ([]byte, error) {
	out, err := d.decoder.DecodeAll(frame, dst[:0:len(dst)])
	if err != nil {
		return nil, err
	}
	if len(out) > len(dst) {
		return nil, zstd.ErrDecoderSizeExceeded
	}
	// The decoder does not promise to stay in the buffer that it was given.
	if len(out) > 0 && &out[0] != &dst[0] {
		copy(dst, out)
	}
	return dst[:len(out)], nil
}
