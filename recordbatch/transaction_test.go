package recordbatch_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/recordbatch"
)

func TestParseMarker(t *testing.T) {
	control := func(records ...batchtest.Record) []byte {
		b := batchtest.Batch{ProducerID: 1, Records: records}.Bytes()
		b[22] |= 1 << 5
		return batchtest.Seal(b)
	}
	flipped := batchtest.Marker(0, 0, 1, 0, true)
	flipped[69] ^= 1 // commit to abort
	for name, c := range map[string]struct {
		batch []byte
		want  recordbatch.Marker
		err   error
	}{
		"Kafka's abort":  {testdata(t, "abort.batch")[0], recordbatch.AbortMarker, nil},
		"Kafka's commit": {testdata(t, "commit.batch")[0], recordbatch.CommitMarker, nil},
		"our abort":      {batchtest.Marker(0, 0, 1, 0, false), recordbatch.AbortMarker, nil},
		"our commit":     {batchtest.Marker(0, 0, 1, 0, true), recordbatch.CommitMarker, nil},
		"data":           {batchtest.Batch{Records: []batchtest.Record{{Key: make([]byte, 4)}}}.Bytes(), recordbatch.NoMarker, nil},
		"empty":          {control(), recordbatch.NoMarker, nil},
		"another type":   {control(batchtest.Record{Key: []byte{0, 0, 0, 2}}), recordbatch.NoMarker, nil},
		"short key":      {control(batchtest.Record{Key: []byte{0, 0}}), recordbatch.NoMarker, recordbatch.ErrCorrupt},
		"bad crc":        {flipped, recordbatch.NoMarker, recordbatch.ErrCorrupt},
	} {
		if got, err := recordbatch.ParseMarker(c.batch); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %d, error %v", name, got, err)
		}
	}
}

func TestAbortFilterOnKafkasSegment(t *testing.T) {
	log := testdata(t, "*.log")[0]
	entries, err := recordbatch.ParseTxnIndex(testdata(t, "*.txnindex")[0])
	if err != nil {
		t.Fatal(err)
	}
	response := kmsg.FetchResponseTopicPartition{Partition: decoder.Partition, RecordBatches: log}
	var aborted []recordbatch.AbortedTxn
	for _, e := range entries {
		aborted = append(aborted, e.AbortedTxn, e.AbortedTxn)
		response.AbortedTransactions = append(response.AbortedTransactions,
			kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset})
	}
	want, _ := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Topic: decoder.Topic, Partition: decoder.Partition, IsolationLevel: kgo.ReadCommitted()},
		&response, kgoDecompressor, nil)

	slices.Reverse(aborted)
	given := slices.Clone(aborted)
	filter := recordbatch.NewAbortFilter(given)
	var slab recordbatch.Slab
	dropped := 0
	for _, batch := range split(t, log) {
		marker, err := recordbatch.ParseMarker(batch)
		if err != nil {
			t.Fatal(err)
		}
		if h := header(t, batch); filter.Drop(h, marker) {
			dropped++
		} else if !h.Control() {
			decodeAll(t, &slab, batch)
		}
	}
	requireEqual(t, slab.Records, want.Records)
	if dropped == 0 || !slices.Equal(given, aborted) {
		t.Errorf("dropped %d batches; the list is now %v", dropped, given)
	}
}

func TestAbortFilterDropsOnlyTransactionalData(t *testing.T) {
	const transactional, control = 1 << 4, 1 << 5
	filter := recordbatch.NewAbortFilter([]recordbatch.AbortedTxn{{ProducerID: 0, FirstOffset: 1}})
	for offset, c := range []struct {
		producer   int64
		attributes int16
		marker     recordbatch.Marker
		drop       bool
	}{
		{0, transactional, recordbatch.NoMarker, false},
		{0, transactional, recordbatch.NoMarker, true},
		{1, transactional | control, recordbatch.AbortMarker, false},
		{0, 0, recordbatch.NoMarker, false},
		{0, transactional | control, recordbatch.NoMarker, false},
		{0, transactional, recordbatch.NoMarker, true},
		{0, transactional | control, recordbatch.AbortMarker, false},
		{0, transactional, recordbatch.NoMarker, false},
	} {
		h := recordbatch.Header{BaseOffset: int64(offset), LastOffset: int64(offset), ProducerID: c.producer, Attributes: c.attributes}
		if got := filter.Drop(h, c.marker); got != c.drop {
			t.Errorf("offset %d: got %v", offset, got)
		}
	}
}
