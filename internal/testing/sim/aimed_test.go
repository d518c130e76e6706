package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/layout/objectname"
)

// Some checks in the reader matter only when several rare things come together, which
// independent draws would take too many seeds to do. The steps here bring them together.

// longTransaction is more payload than the reader holds while it waits for a marker.
const longTransaction = leastBudget / 4

// writeLongTransaction tiers a transaction that the reader must decide by looking ahead,
// and then makes its transaction index misleading or missing.
func (p *partition) writeLongTransaction() {
	const producer = 1
	p.endTransactions()
	for before := p.written; p.written < before+longTransaction; {
		p.appendData(producer, true)
	}
	beforeMarker := len(p.live().batches)
	p.append(&batch{producer: producer, transactional: true, marker: aborted})
	for p.uploadNext(false) {
	}
	if p.Unclean { // the abort is left on a dead branch
		p.cutLog(beforeMarker)
		p.append(&batch{producer: producer, transactional: true, marker: committed})
	} else {
		for _, key := range p.segments[len(p.segments)-1].Keys {
			if strings.HasSuffix(key, objectname.TxnIndex) || strings.HasSuffix(key, objectname.Indexes) {
				p.hide(key)
			}
		}
	}
	p.appendLast() // with no later record, the leader proves nothing and the indexes are not used
}

// writeDisguisedAbort tiers an aborted transaction and then a committed one, and makes the
// abort marker look like data. The commit marker then seems to end them both.
func (p *partition) writeDisguisedAbort() {
	const producer = 1
	abort := &batch{producer: producer, transactional: true, marker: aborted}
	p.endTransactions()
	p.appendData(producer, true)
	p.append(abort)
	p.appendData(producer, true)
	p.append(&batch{producer: producer, transactional: true, marker: committed})
	for p.uploadNext(false) {
	}
	for _, s := range p.segments {
		if i := slices.Index(s.batches, abort); i >= 0 {
			p.addFlip(s.Keys[0], flip{at: s.position(i) + atAttributes + 1, mask: controlBit})
		}
	}
}

// outlastLease changes the log under records that have been read ahead, and polls only
// after storage has lost the right to serve them.
func (p *partition) outlastLease(c *client) {
	p.seekTo(c, kgo.EpochOffset{Epoch: -1, Offset: p.start()}, nil)
	time.Sleep(time.Second)
	p.act(action{when(p.Unclean, 1), p.electUncleanly}, action{when(p.Deletion, 1), p.deleteRecords})
	time.Sleep((leasePeriods + 1) * p.CheckPeriod)
	p.poll(c, 200*time.Millisecond)
}

// seekPastShortenedBatch damages a batch so that it seems to end before its last record,
// and seeks to that record. Only the CRC then keeps the reader from passing it over.
func (p *partition) seekPastShortenedBatch(c *client) {
	for _, s := range p.segments {
		for i, b := range s.batches {
			mask, last := b.shorteningFlip()
			if mask == 0 || last < p.start() || last >= p.readableEnd(p.Committed) || p.hasFlip(s) {
				continue
			}
			p.addFlip(s.Keys[0], flip{at: s.position(i) + atLastDelta + 3, mask: mask})
			p.seekTo(c, kgo.EpochOffset{Epoch: -1, Offset: last}, nil)
			p.poll(c, time.Second)
			return
		}
	}
}

// shorteningFlip returns a flip of lastOffsetDelta that leaves out the last record, and
// that record's offset. The header must still have room for its count of records, so
// the mask is 0 unless compaction has left gaps in the batch.
func (b *batch) shorteningFlip() (mask byte, last int64) {
	records := b.records()
	if len(records) == 0 {
		return 0, 0
	}
	delta, lastDelta := b.last-b.first, int64(records[len(records)-1].OffsetDelta)
	for bit := int64(1); bit <= delta; bit <<= 1 {
		if shorter := delta ^ bit; shorter < lastDelta && shorter+1 >= int64(len(records)) {
			return byte(bit), b.first + lastDelta
		}
	}
	return 0, 0
}
