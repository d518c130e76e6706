package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// stretchSegments is how many segments a read with a window locates ahead, in
// search of one to skip.
const stretchSegments = 64

// A Window is the timestamps from From up to, but not including, Until. A zero
// time leaves that side open.
type Window struct {
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// IsZero reports whether both sides are open.
func (w Window) IsZero() bool { return w.From.IsZero() && w.Until.IsZero() }

func (w Window) equal(other Window) bool {
	return w.From.Equal(other.From) && w.Until.Equal(other.Until)
}

func (w Window) backwards() bool { return !w.Until.IsZero() && w.Until.Before(w.From) }

func (w Window) holds(stamp time.Time) bool {
	return (w.From.IsZero() || !stamp.Before(w.From)) && (w.Until.IsZero() || stamp.Before(w.Until))
}

// startsAfter reports whether every record of a segment is too old for the window.
// Kafka keeps no smallest timestamp, so no segment is known to be too new.
func (w Window) startsAfter(loc locate.Location) bool {
	return !w.From.IsZero() && time.UnixMilli(loc.Segment.MaxTimestamp).Before(w.From)
}

// Stamped delivers only the records whose timestamp is in the window, wherever
// they lie between the start offset and [Until]. Without Until, the client stops at
// the high watermark as it is at start-up, and the window must not end in the future.
//
// Tiered segments that hold only older records are not downloaded. All others are,
// since a record can arrive long after its timestamp.
func Stamped(window Window) kgo.Opt { return newOption(func(c *config) { c.stamped = window }) }

// keepStamped removes from an entry the records that are outside the window.
func (c *Client) keepStamped(e *entry) {
	if c.cfg.stamped.IsZero() {
		return
	}
	all := len(e.records)
	e.records = slices.DeleteFunc(e.records, func(r *kgo.Record) bool { return !c.cfg.stamped.holds(r.Timestamp) })
	e.skipped.OutsideWindow, e.bytes = int64(all-len(e.records)), pipeline.Payload(e.records)
}

// nextStretch moves the queue's tail, which is at from, past the segments that are
// too old for the window. It returns the offsets to read before the next such
// segment. An offset that cannot be located is left for the read to report.
func (p *partition) nextStretch(ctx context.Context, from, until int64) (start, end int64) {
	c := p.c
	if c.cfg.stamped.From.IsZero() {
		return from, until
	}
	start, end = from, from
	for located := 0; end < until && located < stretchSegments; {
		loc, err := p.locator.Locate(ctx, end)
		switch {
		case err != nil:
			return start, min(max(end, start+1), until)
		case !c.cfg.stamped.startsAfter(loc):
			end, located = min(loc.Until, until), located+1
			continue
		case end > start:
			return start, end
		}
		end = min(loc.Until, until)
		c.mu.Lock()
		p.begun = p.begun || ctx.Err() == nil
		p.enqueue(ctx, &entry{next: kgo.EpochOffset{Epoch: loc.Lineage.At(end - 1), Offset: end}, skipped: Skipped{OutsideWindow: end - start}})
		c.unlock()
		start = end
	}
	return start, end
}
