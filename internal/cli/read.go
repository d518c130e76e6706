package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
)

// A destination takes the records of an export or a copy. Once it has returned an error,
// it is not called again.
type destination interface {
	// Write takes one poll. The records are valid only during the call.
	Write(ctx context.Context, fetches kgo.Fetches) error

	// Advance says that Write has been given every record before each range's From. It is
	// called now and then, and with last set as the read ends, even on a failure or a signal.
	Advance(ctx context.Context, rest []consumer.Range, last bool) error
}

// read gives dest the records of the ranges, of which each partition has at most one. It
// returns nil only if dest has been advanced to the end of them all.
func (r *run) read(ctx context.Context, ranges []consumer.Range, dest destination) error {
	var j job
	if err := r.adoptIsolation(ranges, "the first run"); err != nil {
		return err
	}
	if err := r.takeRanges(ctx, &j, ranges); err != nil {
		return err
	}
	began := time.Now()
	p, err := r.startPoller(ctx, j, true)
	if err != nil {
		return err
	}
	defer p.close()
	defer p.summarize(began)
	p.endsExisted = true

	// A signal gives the destination StopTimeout to finish what it has begun.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(StopTimeout, cancel) })()

	takeTurns := func() {}
	if few, ok := dest.(turnTaker); ok {
		takeTurns = p.startTurns(few, ranges)
	}
	for advanced := began; !p.done && ctx.Err() == nil; p.release() {
		p.poll(ctx)
		polled := time.Now()
		if !p.fetches.Empty() {
			err = dest.Write(writing, p.fetches)
		}
		if err == nil && !p.done && time.Since(advanced) >= stepPeriod {
			err = dest.Advance(writing, p.rest(ranges), false)
			advanced = time.Now()
		}
		if err != nil {
			return errors.Join(append(p.triage.failures, err)...)
		}
		takeTurns()
		p.triage.extendStalls(time.Since(polled))
	}
	if !p.done {
		err = errInterrupted
	}
	return errors.Join(append(p.triage.failures, err, dest.Advance(writing, p.rest(ranges), true))...)
}

// rest returns what polls have yet to return of the ranges, which is all of them while the
// consumer cannot say. It never passes a loss that has failed the run.
func (p *poller) rest(ranges []consumer.Range) []consumer.Range {
	plan, known := p.client.Checkpoint()
	if !known {
		return ranges
	}
	moveBack(plan.Shards[0].Ranges, p.triage.held)
	return plan.Shards[0].Ranges
}

// withShortLogs adds to stuck the partitions that have been read to the end of a log that is
// shorter than their range. A job would otherwise wait for ever after an unclean election.
func withShortLogs(stuck map[partitionKey]error, stats consumer.Stats) map[partitionKey]error {
	for _, p := range stats.Partitions {
		if p.Position < 0 || p.Position < p.HighWatermark || !unfinished(p) {
			continue
		}
		if stuck == nil {
			stuck = make(map[partitionKey]error)
		}
		key := partitionKey{p.Topic, p.Partition}
		stuck[key] = cmp.Or(stuck[key], fmt.Errorf("%s-%d ends at offset %d, before the end that was fixed for it, %d",
			p.Topic, p.Partition, p.HighWatermark, p.End))
	}
	return stuck
}
