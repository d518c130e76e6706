package sim

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
)

type outcome int

const (
	undecided outcome = iota
	committed
	aborted
)

// A batch is what the model knows of one batch. It never changes once appended.
type batch struct {
	index       int // in every branch that has it
	first, last int64
	epoch       int32
	size        int64
	time        int64

	producer      int64 // -1 if none
	transactional bool
	appendTime    bool
	marker        outcome   // undecided in a data batch
	template      *template // nil in a marker
}

func (b *batch) String() string {
	kind := "plain"
	switch {
	case b.marker != undecided:
		kind = fmt.Sprintf("%s of %d", [...]string{committed: "commit", aborted: "abort"}[b.marker], b.producer)
	case b.transactional:
		kind = fmt.Sprint("txn of ", b.producer)
	}
	return fmt.Sprintf("%d-%d (%s, %d records, %d B, time %d)", b.first, b.last, kind, len(b.records()), b.size, b.time)
}

var markerRecords = [...][]batchtest.Record{
	committed: {{Key: []byte{0, 0, 0, 1}, Value: make([]byte, 6)}},
	aborted:   {{Key: []byte{0, 0, 0, 0}, Value: make([]byte, 6)}},
}

func (b *batch) records() []batchtest.Record {
	if b.marker != undecided {
		return markerRecords[b.marker]
	}
	return b.template.Records
}

// A record is one of a batch's.
type record struct {
	*batch
	batchtest.Record
}

func (r record) offset() int64 { return r.first + int64(r.OffsetDelta) }

func (r record) millis() int64 {
	if r.appendTime {
		return r.time + r.template.maxTime
	}
	return r.time + r.Timestamp
}

func (r record) equals(got *kgo.Record) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return got.Offset == r.offset() && got.LeaderEpoch == r.epoch && got.Timestamp.UnixMilli() == r.millis() &&
		got.ProducerID == r.producer && got.Attrs.IsTransactional() == r.transactional &&
		got.Attrs.IsControl() == (r.marker != undecided) && same(got.Key, r.Key) && same(got.Value, r.Value) &&
		slices.EqualFunc(got.Headers, r.Headers, func(a, b kgo.RecordHeader) bool { return a.Key == b.Key && same(a.Value, b.Value) })
}

// A branch is a partition's log between two unclean elections.
type branch struct {
	batches []*batch
	fates   []outcome       // of each batch's transaction
	open    map[int64][]int // each producer's undecided batches

	died time.Time // zero while it is the leader's
	cut  int64     // where the next branch left it
}

func newBranch(batches []*batch) *branch {
	br := &branch{open: map[int64][]int{}}
	for _, b := range batches {
		br.add(b)
	}
	return br
}

func (br *branch) add(b *batch) {
	br.batches, br.fates = append(br.batches, b), append(br.fates, committed)
	switch {
	case b.marker != undecided:
		for _, i := range br.open[b.producer] {
			br.fates[i] = b.marker
		}
		delete(br.open, b.producer)
	case b.transactional:
		br.fates[b.index], br.open[b.producer] = undecided, append(br.open[b.producer], b.index)
	}
}

// abortOpen ends the open transactions with no marker.
func (br *branch) abortOpen() {
	for _, held := range br.open {
		for _, i := range held {
			br.fates[i] = aborted
		}
	}
	clear(br.open)
}

func (br *branch) has(b *batch) bool { return b.index < len(br.batches) && br.batches[b.index] == b }

// endOf returns the offset after the first n batches.
func (br *branch) endOf(n int) int64 {
	if n == 0 {
		return 0
	}
	return br.batches[n-1].last + 1
}

func (br *branch) end() int64 { return br.endOf(len(br.batches)) }

func (br *branch) lastStable() int64 {
	stable := br.end()
	for _, held := range br.open {
		stable = min(stable, br.batches[held[0]].first)
	}
	return stable
}

// search returns the index of the first batch that reaches offset.
func (br *branch) search(offset int64) int {
	return sort.Search(len(br.batches), func(i int) bool { return br.batches[i].last >= offset })
}

// records yields every record in [from, until), control and aborted ones too.
func (br *branch) records(from, until int64) iter.Seq[record] {
	return func(yield func(record) bool) {
		for _, b := range br.batches[br.search(from):] {
			if b.first >= until {
				return
			}
			for _, each := range b.records() {
				if r := (record{b, each}); r.offset() >= from && r.offset() < until && !yield(r) {
					return
				}
			}
		}
	}
}

// A model is one partition's log, as its producers and elections made it.
type model struct {
	branches []*branch // those that the consumer may have seen; the last is live
	starts   []logStart
	epoch    int32
	highest  int64 // the greatest end of any branch
}

type logStart struct {
	offset int64
	since  time.Time
}

func newModel() model { return model{branches: []*branch{newBranch(nil)}, starts: []logStart{{}}} }

func (m *model) live() *branch { return m.branches[len(m.branches)-1] }

func (m *model) start() int64 { return m.starts[len(m.starts)-1].offset }

func (m *model) startAt(t time.Time) (offset int64) {
	for _, s := range m.starts {
		if s.since.Before(t) {
			offset = s.offset
		}
	}
	return offset
}

// readableEnd is where a consumer of the live branch has to stop.
func (m *model) readableEnd(readCommitted bool) int64 {
	if readCommitted {
		return max(m.live().lastStable(), m.start())
	}
	return m.live().end()
}

// truncate starts a branch that keeps the first n batches.
func (m *model) truncate(n int) {
	old := m.live()
	old.died, old.cut = time.Now(), old.endOf(n)
	m.branches = append(m.branches, newBranch(old.batches[:n]))
}

// forgetPast drops what a consumer that starts now has no excuse for seeing.
func (m *model) forgetPast() {
	m.branches, m.starts = []*branch{m.live()}, []logStart{{offset: m.start()}}
}

// offsetAt answers as ListOffsets does.
func (m *model) offsetAt(millis int64, readCommitted bool) int64 {
	end := m.readableEnd(readCommitted)
	for r := range m.live().records(m.start(), end) {
		if r.millis() >= millis {
			return r.offset()
		}
	}
	return end
}
