package recordbatch_test

import (
	"fmt"
	"log"
	"os"

	"github.com/ktier/ktier/recordbatch"
)

// This reads a few offsets of a segment, starting where its index points. It
// keeps aborted records, as read_uncommitted does.
func Example() {
	const baseOffset, from, until = 3355, 3500, 3503
	segment, err := os.ReadFile("testdata/00000000000000003355.log")
	if err != nil {
		log.Fatal(err)
	}
	indexFile, err := os.ReadFile("testdata/00000000000000003355.index")
	if err != nil {
		log.Fatal(err)
	}
	index, err := recordbatch.ParseOffsetIndex(indexFile, baseOffset)
	if err != nil {
		log.Fatal(err)
	}
	start, _ := index.Floor(from) // with no entry, position 0

	decoder := recordbatch.Decoder{Topic: "orders"}
	var slab recordbatch.Slab
	for rest := segment[start.Position:]; len(rest) > 0; {
		h, err := recordbatch.ParseHeader(rest)
		if err != nil {
			log.Fatal(err)
		}
		if h.BaseOffset >= until {
			break
		}
		batch := rest[:min(h.Size, len(rest))] // Decode refuses a cut batch
		rest = rest[len(batch):]
		if h.Control() {
			continue
		}
		if err := decoder.Decode(&slab, batch, from, until); err != nil {
			log.Fatal(err)
		}
	}
	for _, r := range slab.Records {
		fmt.Println("offset", r.Offset, "epoch", r.LeaderEpoch)
	}
	// Output:
	// offset 3500 epoch 3
	// offset 3501 epoch 3
	// offset 3502 epoch 3
}

// The filter sees each batch in order. Its list must be whole: a transaction's
// abort is in the index of the segment that has its marker, which may be a later one.
func ExampleAbortFilter() {
	filter := recordbatch.NewAbortFilter([]recordbatch.AbortedTxn{{ProducerID: 7, FirstOffset: 10}})
	const transactional = 0x10
	for _, h := range []recordbatch.Header{
		{BaseOffset: 0, LastOffset: 9, ProducerID: 8, Magic: 2, Attributes: transactional},
		{BaseOffset: 10, LastOffset: 19, ProducerID: 7, Magic: 2, Attributes: transactional},
	} {
		// ParseMarker gives the marker of a real batch.
		fmt.Println("drop offset", h.BaseOffset, filter.Drop(h, recordbatch.NoMarker))
	}
	// Output:
	// drop offset 0 false
	// drop offset 10 true
}
