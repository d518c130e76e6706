package upload

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha3"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math/bits"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/remotereader"
)

// Aiven writes as Aiven's plugin does.
type Aiven struct {
	Prefix    string
	ChunkSize int // 4 MiB if zero
	Compress  bool

	// Key, if set, turns encryption on.
	KeyID string
	Key   *rsa.PublicKey
}

// Objects implements Layout. The log's size comes from files, not from segment.
func (l Aiven) Objects(segment remotereader.Segment, files Files) []Object {
	m := manifest{Version: "1", Compression: l.Compress, Segment: newSegmentMetadata(segment, files)}
	var key *dataKey
	if l.Key != nil {
		key, m.Encryption = newDataKey(l.KeyID, l.Key)
	}
	var log, indexes []byte
	log, m.Chunks = l.storeLog(files.Log, key)
	indexes, m.Indexes = storeIndexes(files, key)

	stem := l.Prefix + objectname.AivenFolder(segment.Partition) + objectname.Stem(segment)
	return []Object{
		{stem + objectname.Log, log},
		{stem + objectname.Indexes, indexes},
		{stem + objectname.Manifest, must(json.Marshal(m))},
	}
}

func (l Aiven) storeLog(log []byte, key *dataKey) ([]byte, chunkIndex) {
	index := chunkIndex{ChunkSize: cmp.Or(l.ChunkSize, 4<<20), FileSize: len(log)}
	var stored, frame []byte
	var sizes []int
	for chunk := range slices.Chunk(log, index.ChunkSize) {
		if !l.Compress && key == nil {
			stored, sizes = log, append(sizes, len(chunk))
			continue
		}
		if l.Compress {
			frame = compress(frame[:0], chunk)
			chunk = frame
		}
		stored, sizes = key.appendStored(stored, chunk), append(sizes, len(chunk)+key.overhead())
	}
	if l.Compress {
		index.Type, index.StoredSizes = "variable", compress(nil, packSizes(sizes))
		return stored, index
	}
	index.Type, index.StoredSize = "fixed", index.ChunkSize+key.overhead()
	if len(sizes) > 0 {
		index.LastStoredSize = sizes[len(sizes)-1]
	}
	return stored, index
}

// encoders saves the megabytes that each new encoder allocates. They are used
// as streams with a concurrency of 1, which involves no channel or goroutine,
// so one can pass between synctest bubbles.
var encoders = sync.Pool{New: func() any {
	return must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(2<<20)))
}}

func compress(dst, src []byte) []byte {
	encoder := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(encoder)
	out := bytes.NewBuffer(dst)
	encoder.ResetContentSize(out, int64(len(src)))
	must(encoder.Write(src))
	must(0, encoder.Close())
	return out.Bytes()
}

func packSizes(sizes []int) []byte {
	packed := binary.BigEndian.AppendUint32(nil, uint32(len(sizes)))
	if len(sizes) == 0 {
		return packed
	}
	if others := sizes[:len(sizes)-1]; len(others) > 0 {
		base := slices.Min(others)
		width := max(1, (bits.Len(uint(slices.Max(others)-base))+7)/8)
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(base)), byte(width))
		for _, size := range others {
			packed = append(packed, binary.BigEndian.AppendUint32(nil, uint32(size-base))[4-width:]...)
		}
	}
	return binary.BigEndian.AppendUint32(packed, uint32(sizes[len(sizes)-1]))
}

func storeIndexes(files Files, key *dataKey) ([]byte, indexSpans) {
	var stored []byte
	add := func(index []byte) *span {
		position := len(stored)
		if len(index) > 0 {
			stored = key.appendStored(stored, index)
		}
		return &span{Position: position, Size: len(stored) - position}
	}
	spans := indexSpans{
		Offset:   add(files.OffsetIndex),
		Time:     add(files.TimeIndex),
		Snapshot: add(files.Snapshot),
		Epoch:    add(files.EpochIndex),
	}
	if files.TxnIndex != nil {
		spans.Txn = add(files.TxnIndex)
	}
	return stored, spans
}

// A dataKey encrypts one segment. A nil one stores bytes as they are.
type dataKey struct {
	gcm cipher.AEAD
	aad []byte
}

func newDataKey(id string, public *rsa.PublicKey) (*dataKey, *encryption) {
	secret, aad := make([]byte, 32), make([]byte, 32)
	must(rand.Read(secret))
	must(rand.Read(aad))
	wrapped := must(rsa.EncryptOAEP(sha3.New512(), rand.Reader, public, secret, nil))
	return &dataKey{gcm: must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(secret)))), aad: aad},
		&encryption{DataKey: id + ":" + base64.StdEncoding.EncodeToString(wrapped), AAD: aad}
}

func (k *dataKey) overhead() int {
	if k == nil {
		return 0
	}
	return k.gcm.Overhead()
}

func (k *dataKey) appendStored(dst, chunk []byte) []byte {
	if k == nil {
		return append(dst, chunk...)
	}
	return k.gcm.Seal(slices.Grow(dst, len(chunk)+k.overhead()), nil, chunk, k.aad)
}
