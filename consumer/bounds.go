package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/recovery"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// This file checks that a start and an end give the window that the user asked
// for. Kafka turns a time into the first offset stamped at or after it, which
// gives less if the log has been trimmed or its timestamps are out of order.

const (
	// jitter is how late a record may be and still count as in order. It is the
	// default of delivery.timeout.ms, for which a producer retries a record.
	jitter = 2 * time.Minute

	// The records after an end are sampled up to sampleRecords, or if they are
	// large up to sampleBytes, though never fewer than leastSample.
	sampleRecords = 1000
	sampleBytes   = 1 << 20
	leastSample   = 16

	boundsTick = 5 * time.Millisecond
)

// CheckBounds waits until each partition's start and end are known, or a poll has
// an error for it. It returns the errors that say that the bounds would give less
// than was asked for, joined: each is a [LostError] with AtStart, or an
// [UntilError]. Polls return them too; call CheckBounds first to learn of them
// before any record. In a group it returns nil at once.
func (c *Client) CheckBounds(ctx context.Context) error {
	for c.discovery != nil {
		if known, err := c.boundsErrors(); known {
			return err
		}
		if !await.Sleep(ctx, boundsTick) {
			return ctx.Err()
		}
	}
	return nil
}

func (c *Client) boundsErrors() (known bool, err error) {
	c.mu.Lock()
	defer c.unlock()
	if !c.discovery.complete() && len(c.notices) == 0 && !c.closed {
		return false, nil
	}
	var errs []error
	for _, p := range c.sortedPartitions() {
		if !p.settled && len(p.queue) == 0 && p.boundsErr == nil {
			return false, nil
		}
		errs = append(errs, p.boundsErr)
	}
	return true, errors.Join(errs...)
}

// checkStart returns the loss, if a start lies before that of a trimmed log.
func (c *Client) checkStart(ctx context.Context, locator *locate.Partition, start place, until int64) (*LostError, error) {
	v := locator.View()
	lost := &LostError{Topic: v.Partition.Topic, Partition: v.Partition.Index, From: v.LogStart, Until: v.LogStart, AtStart: true}
	wanted := c.cfg.stamped.From
	switch {
	case v.LogStart == 0 || !c.cfg.reportLoss:
		return nil, nil
	case start.kind == atExact && start.at < min(v.LogStart, until):
		lost.From, lost.Until = start.at, min(v.LogStart, until)
		return lost, nil
	case start.kind == atTime:
		wanted = time.UnixMilli(start.at)
	case start.kind != atStart || start.relative > 0 || wanted.IsZero():
		return nil, nil
	}
	if loc, err := locator.Locate(ctx, v.LogStart); err == nil && (Window{From: wanted}).startsAfter(loc) {
		return nil, nil
	}
	first := time.Now() // if no record is left, any time until now may have had some
	err := c.eachTimestamp(ctx, locator, v.LogStart, func(stamp time.Time, _ int) bool {
		first = stamp
		return false
	})
	if err != nil || !first.After(wanted) {
		return nil, err
	}
	return lost, nil
}

// checkUntil returns the reason to refuse an end that was given as a time. That
// time has been resolved to the offset until, and start to the offset from.
func (c *Client) checkUntil(ctx context.Context, locator *locate.Partition, start place, from, until int64) (*UntilError, error) {
	if c.cfg.until == nil || describe(*c.cfg.until).kind != atTime {
		return nil, nil
	}
	v, end := locator.View(), time.UnixMilli(describe(*c.cfg.until).at)
	refusal := &UntilError{Topic: v.Partition.Topic, Partition: v.Partition.Index, Time: end, Offset: until}
	// The end may have been resolved at any time since the client started.
	if refusal.Future = end.After(c.born); refusal.Future {
		return refusal, nil
	}
	wanted := Window{From: c.cfg.stamped.From, Until: end}
	if start.kind == atTime {
		wanted.From = time.UnixMilli(start.at)
	}
	cut, err := c.sampleShows(ctx, locator, max(from, until), wanted)
	if err == nil && !cut {
		cut, err = c.segmentsShow(ctx, locator, max(from, until), wanted)
	}
	if err != nil || !cut {
		return nil, unlessOneSegment(err)
	}
	return refusal, nil
}

// sampleShows reports whether the records from an offset on show that some of the
// window's are there. Either one is found that is later than jitter explains, or
// most are older than the window, so that the log has yet to reach it.
func (c *Client) sampleShows(ctx context.Context, locator *locate.Partition, from int64, wanted Window) (cut bool, err error) {
	var records, older, size int
	newest := wanted.Until
	err = c.eachTimestamp(ctx, locator, from, func(stamp time.Time, bytes int) bool {
		if stamp.After(newest) {
			newest = stamp
		}
		late := newest.Sub(stamp) > jitter
		if records, size = records+1, size+bytes; late && stamp.Before(wanted.Until) {
			older++
		}
		full := records >= sampleRecords || records >= leastSample && size >= sampleBytes
		cut = late && wanted.holds(stamp) || full && 2*older > records
		return !cut && !full
	})
	return cut, err
}

// segmentsShow is sampleShows for the rest of the tier, going by each segment's
// largest timestamp.
func (c *Client) segmentsShow(ctx context.Context, locator *locate.Partition, from int64, wanted Window) (bool, error) {
	for behind := false; ; {
		loc, err := locator.Locate(ctx, from)
		if next, ok := locate.ResumeAt(err); ok {
			from = next
			continue
		}
		if errors.Is(err, locate.ErrNotTiered) || err != nil && c.mayFallBack(locator, from) {
			return false, ctx.Err()
		}
		if err != nil {
			return false, storageError(locator.View().Partition.Topic, locator.View().Partition.Index, from, err)
		}
		largest := time.UnixMilli(loc.Segment.MaxTimestamp)
		if loc.Segment.MaxTimestamp >= 0 && wanted.holds(largest) && wanted.Until.Sub(largest) > jitter {
			return true, nil
		}
		if behind && !wanted.startsAfter(loc) { // the log's time crosses the window's start in this segment
			if at, err := c.engine.FindTime(ctx, locator, from, wanted.From.UnixMilli()); err == nil {
				if cut, err := c.sampleShows(ctx, locator, at, wanted); cut || err != nil {
					return cut, err
				}
			}
		}
		from, behind = loc.Until, wanted.startsAfter(loc)
	}
}

// unlessOneSegment drops the failure of a segment that lies past the end. Nothing
// can be learnt from it, and the read does not need it.
func unlessOneSegment(err error) error {
	if failure, ok := errors.AsType[*StorageError](err); ok && recovery.OneSegment(failure.Reason) {
		return nil
	}
	return err
}

// eachTimestamp shows visit the records from an offset to the log's end, from
// storage where it can. Those behind an open transaction count too.
func (c *Client) eachTimestamp(ctx context.Context, locator *locate.Partition, from int64, visit pipeline.TimestampVisitor) error {
	v := locator.View()
	from, err := c.engine.TieredTimestamps(ctx, locator, from, visit)
	if err != nil && !errors.Is(err, locate.ErrNotTiered) { // like a read, it looks again before it gives up on storage
		locator.Doubt(ctx, err)
		from, err = c.engine.TieredTimestamps(ctx, locator, from, visit)
	}
	if hole, ok := errors.AsType[*locate.HoleError](err); ok && c.cfg.skipHoles {
		return c.eachTimestamp(ctx, locator, hole.Until, visit)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, locate.ErrNotTiered) || c.mayFallBack(locator, from):
		return c.engine.BrokerTimestamps(ctx, locator, from, v.HighWatermark, visit)
	}
	return storageError(v.Partition.Topic, v.Partition.Index, from, err)
}

// mayFallBack reports whether a broker may be asked for a tiered offset.
func (c *Client) mayFallBack(locator *locate.Partition, offset int64) bool {
	return c.cfg.policy.Allowed() && offset >= locator.View().BrokerStart
}
