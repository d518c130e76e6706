package rebatch

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/recordbatch"
)

// A compressor returns the records in its codec, or nil. It may use the memory of an empty buffer.
type compressor func(scratch *bytes.Buffer, plain []byte) []byte

var (
	compressors = map[kgo.CompressionCodecType]compressor{
		kgo.CodecGzip:   fromFranzGo(kgo.GzipCompression()),
		kgo.CodecSnappy: fromFranzGo(kgo.SnappyCompression()),
		kgo.CodecLz4:    lz4Frame,
		kgo.CodecZstd:   zstdFrame,
	}

	// strongestZstd is for a record that fits no other way.
	strongestZstd = fromFranzGo(kgo.ZstdCompression().WithLevel(int(zstd.SpeedBestCompression)))

	scratchBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// compress moves the batch to memory of its own, in a codec unless it is smaller as it is. If it is
// then larger than limit, it is as small as zstd can make it.
func (b *Batch) compress(codec kgo.CompressionCodecType, limit int) {
	scratch := scratchBuffers.Get().(*bytes.Buffer)
	defer scratchBuffers.Put(scratch)
	header, plain := b.Data[:recordbatch.HeaderSize], b.Data[recordbatch.HeaderSize:]
	try := func(compress compressor, codec kgo.CompressionCodecType) {
		scratch.Reset()
		if records := compress(scratch, plain); records != nil && len(header)+len(records) < len(b.Data) {
			b.Data, b.codec = bytes.Join([][]byte{header, records}, nil), codec // slices.Concat would clear the memory first
		}
	}
	if codec != kgo.CodecNone {
		try(compressors[codec], codec)
	}
	for _, stronger := range []compressor{zstdFrame, strongestZstd} {
		if len(b.Data) > limit {
			try(stronger, kgo.CodecZstd)
		}
	}
	if b.codec == kgo.CodecNone {
		b.Data = bytes.Clone(b.Data)
	}
}

// fromFranzGo sets its compressor up at the first use, so that a program which copies nothing does not pay for it.
func fromFranzGo(codec kgo.CompressionCodec) compressor {
	theirs := sync.OnceValue(func() kgo.Compressor {
		c, _ := kgo.DefaultCompressor(codec) // which fails only for an unknown codec
		return c
	})
	return func(scratch *bytes.Buffer, plain []byte) []byte {
		records, _ := theirs().Compress(scratch, plain)
		return records
	}
}

// The encoder is quickest where its window holds the whole batch, and franz-go's has 64 KiB.
var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, // which fails only for a bad option
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(fullBatchBytes), zstd.WithEncoderCRC(false))
	return e
})

// zstdFrame has no checksum, like that of Kafka's Java producer.
func zstdFrame(scratch *bytes.Buffer, plain []byte) []byte {
	scratch.Grow(zstdEncoder().MaxEncodedSize(len(plain)))
	return zstdEncoder().EncodeAll(plain, scratch.AvailableBuffer())
}

// lz4Frame writes the frame that Kafka's Java producer does. franz-go's takes two more copies and
// a checksum, and has blocks of 4 MiB, for which every reader must make room.
func lz4Frame(scratch *bytes.Buffer, plain []byte) []byte {
	const (
		header     = "\x04\x22\x4d\x18\x60\x40\x82" // the magic number, the flags for independent blocks, and their checksum
		blockBytes = 64 << 10
		storedBit  = 1 << 31
	)
	scratch.Grow(len(header) + (len(plain)/blockBytes+1)*(4+lz4.CompressBlockBound(blockBytes)) + 4)
	frame := append(scratch.AvailableBuffer(), header...)
	for block := range slices.Chunk(plain, blockBytes) {
		size, err := lz4.CompressBlock(block, frame[len(frame)+4:cap(frame)], nil)
		if err != nil || size == 0 || size >= len(block) {
			frame = append(binary.LittleEndian.AppendUint32(frame, uint32(len(block))|storedBit), block...)
		} else {
			frame = binary.LittleEndian.AppendUint32(frame, uint32(size))[:len(frame)+4+size]
		}
	}
	return append(frame, 0, 0, 0, 0)
}
