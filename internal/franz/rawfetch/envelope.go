// Package rawfetch makes a kgo.Client hand over the batches that it fetches without
// decoding them.
//
// franz-go decompresses a whole Fetch response at once, however much memory that takes,
// and its timestamps overflow past the year 2262. It has no option to leave batches
// alone. So this package wraps its connections and rewrites each Fetch response: a
// partition's batches become the value of a single record, the envelope, which has their
// last offset and leader epoch. franz-go thus keeps its position, and goes on handling
// sessions, leaders, followers and truncation. The caller gets the batches back with
// [Open].
package rawfetch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/recordbatch"
)

// A Reply is what a broker returned for one partition.
type Reply struct {
	Batches []byte // whole ones only
	Aborted []recordbatch.AbortedTxn
}

// ReplyOf takes the reply out of a response.
func ReplyOf(p *kmsg.FetchResponseTopicPartition) (r Reply) {
	rest := p.RecordBatches
	for batch := []byte{}; batch != nil; {
		batch, rest = framing.Cut(rest)
	}
	r.Batches = p.RecordBatches[:len(p.RecordBatches)-len(rest)]
	for _, txn := range p.AbortedTransactions {
		r.Aborted = append(r.Aborted, recordbatch.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
	}
	return r
}

// Byte positions in a batch header. Package logformat has a diagram.
const (
	lengthEnd   = 12
	magicAt     = 16
	crcEnd      = 21
	lastDeltaAt = 23
)

// End returns the last offset and the leader epoch of a batch from [framing.Cut].
func End(batch []byte) (last int64, epoch int32) {
	last = int64(binary.BigEndian.Uint64(batch))
	if len(batch) < recordbatch.HeaderSize || batch[magicAt] != 2 {
		return last, -1
	}
	// Unsigned, so that a damaged delta cannot hide the batch below the fetch offset.
	return last + int64(binary.BigEndian.Uint32(batch[lastDeltaAt:])), int32(binary.BigEndian.Uint32(batch[lengthEnd:]))
}

// SetCRC recomputes a batch's CRC in place. The batch must have a complete header.
func SetCRC(batch []byte) {
	if batch[magicAt] < 2 {
		binary.BigEndian.PutUint32(batch[lengthEnd:], crc32.ChecksumIEEE(batch[magicAt:]))
	} else {
		binary.BigEndian.PutUint32(batch[magicAt+1:], crc32.Checksum(batch[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	}
}

// An envelope's key is this mark, then the producer ID and first offset of each
// aborted transaction.
const (
	envelopeMark   = "ktier envelope"
	abortedTxnSize = 16
)

// envelope returns the bytes that go before and after r.Batches to make them the
// value of the only record of a batch. That batch has no CRC.
func (r Reply) envelope() (head, tail []byte) {
	outer := kmsg.RecordBatch{FirstOffset: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1}
	for batch, rest := framing.Cut(r.Batches); batch != nil; batch, rest = framing.Cut(rest) {
		if last, epoch := End(batch); last > outer.FirstOffset {
			outer.FirstOffset, outer.PartitionLeaderEpoch = last, epoch
		}
	}
	fields := []byte{0, 0, 0} // attributes, timestamp delta, offset delta
	fields = append(binary.AppendVarint(fields, int64(len(envelopeMark)+abortedTxnSize*len(r.Aborted))), envelopeMark...)
	for _, txn := range r.Aborted {
		fields = binary.BigEndian.AppendUint64(fields, uint64(txn.ProducerID))
		fields = binary.BigEndian.AppendUint64(fields, uint64(txn.FirstOffset))
	}
	fields = binary.AppendVarint(fields, int64(len(r.Batches)))
	tail = []byte{0} // header count

	rest := len(r.Batches) + len(tail)
	outer.Records = append(binary.AppendVarint(nil, int64(len(fields)+rest)), fields...)
	outer.Length = int32(recordbatch.HeaderSize - lengthEnd + len(outer.Records) + rest)
	return outer.AppendTo(nil), tail
}

// Open returns the reply in a record that a client with [Options] has fetched.
func Open(envelope *kgo.Record) (Reply, error) {
	list, ok := bytes.CutPrefix(envelope.Key, []byte(envelopeMark))
	if !ok {
		return Reply{}, errors.New("this version of franz-go does not use its connections as ktier expects: upgrade ktier, or use the franz-go version that it requires")
	}
	r := Reply{Batches: envelope.Value}
	for ; len(list) >= abortedTxnSize; list = list[abortedTxnSize:] {
		r.Aborted = append(r.Aborted, recordbatch.AbortedTxn{
			ProducerID: int64(binary.BigEndian.Uint64(list)), FirstOffset: int64(binary.BigEndian.Uint64(list[8:])),
		})
	}
	return r, nil
}
