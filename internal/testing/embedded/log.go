package embedded

import (
	"fmt"
	"io"
	"sort"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/recordbatch"
)

// A log holds every batch on a partition's lineage, tiered and deleted ones
// included. Bytes once in data never change, so slices of it outlive the lock.
type log struct {
	data    []byte
	batches []batch
	end     int64

	open    map[int64]int64        // first offset of each producer's open transaction
	aborted []recordbatch.TxnEntry // in marker order
}

type batch struct {
	first, last  int64
	maxTimestamp int64
	producerID   int64
	position     int
	size         int
	epoch        int32
	marker       recordbatch.Marker
	txnData      bool
	wrapper      bool // a compressed legacy message, whose header lacks its first offset
}

// splitBatches describes the whole batches that make up data.
func splitBatches(data []byte) ([]batch, error) {
	var batches []batch
	for pos := 0; pos < len(data); {
		b, err := parseBatch(data[pos:])
		if err != nil {
			return nil, fmt.Errorf("batch at position %d: %w", pos, err)
		}
		b.position = pos
		batches = append(batches, b)
		pos += b.size
	}
	return batches, nil
}

// parseBatch describes the whole batch at the start of data.
func parseBatch(data []byte) (batch, error) {
	h, err := recordbatch.ParseHeader(data)
	if err != nil {
		return batch{}, err
	}
	if h.Size > len(data) {
		return batch{}, io.ErrUnexpectedEOF
	}
	b := batch{
		first: h.BaseOffset, last: h.LastOffset, maxTimestamp: h.MaxTimestamp, producerID: h.ProducerID,
		size: h.Size, epoch: h.LeaderEpoch, wrapper: h.Magic < 2 && h.Compressed(),
	}
	switch {
	case h.Control():
		marker, err := recordbatch.ParseMarker(data[:h.Size])
		if err != nil {
			return batch{}, err
		}
		b.marker = marker
	case h.Transactional():
		b.txnData = true
	}
	return b, nil
}

// add appends a batch, given its bytes.
func (l *log) add(b batch, raw []byte) {
	if b.wrapper {
		b.first = l.end
	}
	b.position = len(l.data)
	l.data = append(l.data, raw...)
	l.batches = append(l.batches, b)
	l.end = b.last + 1
	l.track(b)
}

func (l *log) track(b batch) {
	first, isOpen := l.open[b.producerID]
	switch {
	case b.txnData && !isOpen:
		if l.open == nil {
			l.open = map[int64]int64{}
		}
		l.open[b.producerID] = b.first
	case b.marker == recordbatch.CommitMarker:
		delete(l.open, b.producerID)
	case b.marker == recordbatch.AbortMarker && isOpen:
		delete(l.open, b.producerID)
		l.aborted = append(l.aborted, recordbatch.TxnEntry{
			AbortedTxn: recordbatch.AbortedTxn{ProducerID: b.producerID, FirstOffset: first},
			LastOffset: b.last, LastStableOffset: l.stableBelow(b.last + 1),
		})
	}
}

// truncate drops the batches that reach offset. Transactions that lose their
// marker are open again.
func (l *log) truncate(offset int64) {
	n := l.search(offset)
	l.end = min(l.end, offset)
	if n < len(l.batches) {
		size := l.batches[n].position
		l.end = min(l.end, l.batches[n].first)
		l.data, l.batches = l.data[:size:size], l.batches[:n:n]
	}
	l.open, l.aborted = nil, nil
	for _, b := range l.batches {
		l.track(b)
	}
}

func (l *log) lastStable() int64 { return l.stableBelow(l.end) }

func (l *log) stableBelow(offset int64) int64 {
	for _, first := range l.open {
		offset = min(offset, first)
	}
	return offset
}

// search returns the index of the first batch that reaches offset.
func (l *log) search(offset int64) int {
	return sort.Search(len(l.batches), func(i int) bool { return l.batches[i].last >= offset })
}

// splits reports whether a cut before offset would divide a batch.
func (l *log) splits(offset int64) bool {
	i := l.search(offset)
	return i < len(l.batches) && l.batches[i].first < offset
}

// bytes returns the batches that end at or after from, and before until.
func (l *log) bytes(from, until int64) []byte {
	i, j := l.search(from), l.search(until)
	if i >= j {
		return []byte{}
	}
	end := l.batches[j-1].position + l.batches[j-1].size
	return l.data[l.batches[i].position:end:end]
}

// abortsFrom returns the aborted transactions with a marker at or after offset.
func (l *log) abortsFrom(offset int64) []recordbatch.TxnEntry {
	return l.aborted[sort.Search(len(l.aborted), func(i int) bool { return l.aborted[i].LastOffset >= offset }):]
}

// abortedList returns the aborted transactions that overlap first to last.
func (l *log) abortedList(first, last int64) []kmsg.FetchResponseTopicPartitionAbortedTransaction {
	list := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	for _, txn := range l.abortsFrom(first) {
		if txn.FirstOffset <= last {
			list = append(list, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
		}
		if txn.LastStableOffset > last {
			break
		}
	}
	return list
}
