package recordbatch_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ktier/ktier/recordbatch"
)

const segmentBase = 3355

func TestIndexesDescribeKafkasSegment(t *testing.T) {
	log := testdata(t, "*.log")[0]
	for _, padding := range []int{0, 8 * 3 * 17} { // whole entries of every size
		file := func(pattern string) []byte { return append(testdata(t, pattern)[0], make([]byte, padding)...) }
		offsets, err1 := recordbatch.ParseOffsetIndex(file("*.index"), segmentBase)
		times, err2 := recordbatch.ParseTimeIndex(file("*.timeindex"), segmentBase)
		txns, err3 := recordbatch.ParseTxnIndex(file("*.txnindex"))
		epochs, err4 := recordbatch.ParseEpochIndex(file("*checkpoint"))
		if err := errors.Join(err1, err2, err3, err4); err != nil || len(offsets) == 0 || len(times) == 0 {
			t.Fatalf("%d offset and %d time entries, error %v", len(offsets), len(times), err)
		}

		ending := map[int64]recordbatch.Header{}
		var aborts []recordbatch.Header
		for _, batch := range split(t, log) {
			h := header(t, batch)
			ending[h.LastOffset] = h
			if m, _ := recordbatch.ParseMarker(batch); m == recordbatch.AbortMarker {
				aborts = append(aborts, h)
			}
		}
		for i, e := range offsets {
			at, _ := offsets.Floor(e.Offset)
			below, ok := offsets.Floor(e.Offset - 1)
			if header(t, log[e.Position:]).LastOffset != e.Offset || at != e || ok != (i > 0) || ok && below != offsets[i-1] {
				t.Errorf("offset entry %+v: floors %+v and %+v", e, at, below)
			}
		}
		for i, e := range times {
			at, _ := times.Floor(e.Timestamp)
			below, ok := times.Floor(e.Timestamp - 1)
			if ending[e.Offset].MaxTimestamp != e.Timestamp || at != e || ok != (i > 0) || ok && below != times[i-1] {
				t.Errorf("time entry %+v: floors %+v and %+v", e, at, below)
			}
		}
		if !slices.EqualFunc(txns, aborts, func(e recordbatch.TxnEntry, h recordbatch.Header) bool {
			return e.ProducerID == h.ProducerID && e.LastOffset == h.BaseOffset
		}) {
			t.Errorf("transactions %+v do not match the markers %+v", txns, aborts)
		}
		if want := []recordbatch.EpochEntry{{0, 0}, {2, 1128}, {3, 3408}}; !slices.Equal(epochs, want) {
			t.Errorf("got epochs %v, want %v", epochs, want)
		}
	}
}

func TestBinaryIndexesRefuseDamage(t *testing.T) {
	for _, c := range []struct {
		pattern string
		size    int
		fields  []int // their positions in an entry
		parse   func([]byte) error
	}{
		{"*.index", 8, []int{0, 4}, func(b []byte) error { _, err := recordbatch.ParseOffsetIndex(b, segmentBase); return err }},
		{"*.timeindex", 12, []int{0, 8}, func(b []byte) error { _, err := recordbatch.ParseTimeIndex(b, segmentBase); return err }},
		{"*.txnindex", 34, []int{0, 2, 10, 18, 26}, func(b []byte) error { _, err := recordbatch.ParseTxnIndex(b); return err }},
	} {
		good := testdata(t, c.pattern)[0]
		bad := [][]byte{
			good[:c.size+2],
			slices.Concat(good, good[:c.size]),
			slices.Concat(good[:c.size], good),
			slices.Concat(good[:c.size], make([]byte, c.size), good[c.size:]),
		}
		for _, at := range c.fields {
			negative := slices.Clone(good)
			negative[at] = 0x80
			bad = append(bad, negative)
		}
		for i, b := range bad {
			if err := c.parse(b); !errors.Is(err, recordbatch.ErrCorrupt) {
				t.Errorf("%s, case %d: got %v", c.pattern, i, err)
			}
		}
		if err := c.parse(nil); err != nil {
			t.Errorf("empty %s: %v", c.pattern, err)
		}
	}
}

func TestEpochIndexRefusesDamage(t *testing.T) {
	for _, text := range []string{
		"1\n0\n", "0\n", "0\n2\n0 0\n", "0\n1\n0 0\n1 5\n", "0\n1\n0 12", "0\n1\n-1 0\n", "0\n1\n0 x\n",
		"0\n2\n1 0\n1 5\n", "0\n2\n0 5\n1 4\n", "0\n1\n2147483648 0\n", "0\n2000000000\n",
	} {
		if _, err := recordbatch.ParseEpochIndex([]byte(text)); !errors.Is(err, recordbatch.ErrCorrupt) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
