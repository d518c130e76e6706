package aiven

import "encoding/binary"

// A chunkIndex is a manifest's account of how the log was cut up.
type chunkIndex struct {
	Type      string `json:"type"`
	ChunkSize int32  `json:"originalChunkSize"`
	FileSize  *int32 `json:"originalFileSize"`

	// Type "fixed".
	StoredSize     int32 `json:"transformedChunkSize"`
	LastStoredSize int32 `json:"finalTransformedChunkSize"`

	// Type "variable": one zstd frame, which holds what parseChunkSizes reads.
	StoredSizes []byte `json:"transformedChunks"`
}

// A chunkTable maps positions in Kafka's log to positions in the log object.
// The log is cut every chunkSize bytes, each chunk is compressed and encrypted
// alone, and the results are stored back to back.
type chunkTable struct {
	chunkSize, logSize int64

	// overhead is what encryption adds to each chunk.
	overhead int64

	// starts has each chunk's stored position and then the object's size. Only
	// a compressed log needs it.
	starts []int64
}

func (t *chunkTable) count() int64 { return (t.logSize + t.chunkSize - 1) / t.chunkSize }

// start is the position of chunk i in Kafka's log, or its size if i is count.
func (t *chunkTable) start(i int64) int64 { return min(i*t.chunkSize, t.logSize) }

func (t *chunkTable) size(i int64) int64 { return t.start(i+1) - t.start(i) }

// storedStart is to the log object what start is to Kafka's log.
func (t *chunkTable) storedStart(i int64) int64 {
	if t.starts != nil {
		return t.starts[i]
	}
	return t.start(i) + i*t.overhead
}

func (m *manifest) chunkTable(zstd decompressor) (chunkTable, error) {
	index := m.Chunks
	t := chunkTable{chunkSize: int64(index.ChunkSize), logSize: int64(*index.FileSize)}
	if m.Encryption != nil {
		t.overhead = ivSize + tagSize
	}
	var err error
	switch {
	case index.Type != "fixed" && index.Type != "variable":
		err = unsupported("chunk index has the unknown type %.40q", index.Type)
	case m.Compression != (index.Type == "variable"):
		err = corrupt("chunk index is %s, but compression is %t", index.Type, m.Compression)
	case t.chunkSize <= 0:
		err = corrupt("chunk size is %d", t.chunkSize)
	case (m.Compression || m.Encryption != nil) && t.size(0) > maxChunkBytes:
		err = unsupported("chunks of %d bytes are past the limit of %d", t.size(0), maxChunkBytes)
	case m.Compression:
		err = t.loadStarts(index.StoredSizes, zstd)
	default:
		err = t.checkFixed(index)
	}
	return t, err
}

func (t *chunkTable) checkFixed(index chunkIndex) error {
	n := t.count()
	if n > 1 && int64(index.StoredSize) != t.chunkSize+t.overhead {
		return corrupt("chunks of %d bytes are stored in %d, not %d", t.chunkSize, index.StoredSize, t.chunkSize+t.overhead)
	}
	if n > 0 && int64(index.LastStoredSize) != t.size(n-1)+t.overhead {
		return corrupt("last chunk of %d bytes is stored in %d, not %d", t.size(n-1), index.LastStoredSize, t.size(n-1)+t.overhead)
	}
	return nil
}

func (t *chunkTable) loadStarts(frame []byte, zstd decompressor) error {
	n := t.count()
	if n > maxChunks {
		return unsupported("%d compressed chunks are past the limit of %d", n, maxChunks)
	}
	const widestEntry, otherFields = 4, 9
	packed, err := zstd.upTo(make([]byte, otherFields+n*widestEntry), frame)
	if err != nil {
		return corrupt("table of %d chunks: %w", n, err)
	}
	sizes, err := parseChunkSizes(packed, n)
	if err != nil {
		return err
	}
	t.starts = make([]int64, 1, n+1)
	for i := range n {
		// This is above zstd's worst case. It bounds what a read allocates.
		most := t.size(i) + t.size(i)/256 + 128 + t.overhead
		if sizes[i] <= t.overhead || sizes[i] > most {
			return corrupt("chunk %d of %d bytes cannot be stored in %d", i, t.size(i), sizes[i])
		}
		t.starts = append(t.starts, t.starts[i]+sizes[i])
	}
	return nil
}

// parseChunkSizes reads the stored sizes of n chunks:
//
//	0       4      8       9
//	| count | base | width | count-1 sizes less base, width bytes each | last size, 4 bytes |
//
// Base and width are absent below two chunks, and the last size below one.
func parseChunkSizes(packed []byte, n int64) ([]int64, error) {
	if len(packed) < 4 || int64(binary.BigEndian.Uint32(packed)) != n {
		return nil, corrupt("chunk table does not list the log's %d chunks", n)
	}
	var base, width int64
	rest := packed[4:]
	if n >= 2 && len(rest) >= 5 {
		base, width, rest = int64(binary.BigEndian.Uint32(rest)), int64(rest[4]), rest[5:]
	}
	if n >= 2 && (width < 1 || width > 4) {
		return nil, corrupt("chunk table has entries of %d bytes", width)
	}
	if int64(len(rest)) != (n-1)*width+min(n, 1)*4 {
		return nil, corrupt("table of %d chunks has %d bytes", n, len(packed))
	}
	if n == 0 {
		return nil, nil
	}
	sizes := make([]int64, 0, n)
	for ; len(rest) > 4; rest = rest[width:] {
		var size int64
		for _, b := range rest[:width] {
			size = size<<8 | int64(b)
		}
		sizes = append(sizes, base+size)
	}
	return append(sizes, int64(binary.BigEndian.Uint32(rest))), nil
}
