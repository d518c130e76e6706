package embedded

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ktier/ktier/internal/wire/segmeta"
)

// TierOptions say how much to tier, and in what pieces.
type TierOptions struct {
	// SegmentBytes is the most that a segment holds, 1 MiB by default. A larger
	// batch gets a segment to itself.
	SegmentBytes int

	// Until, if positive, leaves the batch that holds this offset, and all
	// after it, untiered.
	Until int64

	// KeepLocal is how many of the newest tiered segments stay local as well.
	KeepLocal int

	// Upload applies to each segment.
	Upload UploadOptions
}

// Tier calls Partition.Tier on every partition of a topic.
func (c *Cluster) Tier(topic string, opts TierOptions) error {
	t := c.Topic(topic)
	if t == nil {
		return fmt.Errorf("tiering topic %q: it does not exist", topic)
	}
	for _, p := range t.Partitions() {
		if err := p.Tier(opts); err != nil {
			return err
		}
	}
	return nil
}

// Tier uploads and publishes all that is below the last stable offset and not
// yet tiered, the last segment being as short as it has to be. It then moves
// the local log start past it, or in Sidecar mode the log start.
func (p *Partition) Tier(opts TierOptions) error {
	p.c.tiering <- struct{}{}
	defer func() { <-p.c.tiering }()
	if err := p.mirror(); err != nil {
		return err
	}
	for _, r := range p.planSegments(opts) {
		if _, err := p.upload(r.first, r.last, opts.Upload); err != nil {
			return err
		}
	}

	p.c.mu.Lock()
	start := p.keptFrom(opts.KeepLocal)
	if p.c.opts.Metadata != Sidecar {
		p.localStart = max(p.localStart, start)
	}
	p.c.mu.Unlock()
	if p.c.opts.Metadata == Sidecar && start > p.State().LogStart {
		return p.SetLogStart(start)
	}
	return nil
}

type offsetRange struct{ first, last int64 }

// planSegments cuts the untiered batches into segments. As in Kafka, each one
// ends just before the next begins, so gaps belong to the segment before them.
func (p *Partition) planSegments(opts TierOptions) (plan []offsetRange) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	until := p.log.lastStable()
	if opts.Until > 0 {
		until = min(until, opts.Until)
	}
	first := max(p.tieredEnd, p.logStart)
	i, j := p.log.search(first), p.log.search(until)
	if i >= j {
		return nil
	}
	first = min(first, p.log.batches[i].first)
	if j < len(p.log.batches) {
		until = min(until, p.log.batches[j].first)
	}
	size := 0
	for _, b := range p.log.batches[i:j] {
		if size > 0 && size+b.size > cmp.Or(opts.SegmentBytes, 1<<20) {
			plan = append(plan, offsetRange{first, b.first - 1})
			first, size = b.first, 0
		}
		size += b.size
	}
	return append(plan, offsetRange{first, until - 1})
}

// keptFrom returns where the newest n tiered segments start. The caller holds mu.
func (p *Partition) keptFrom(n int) int64 {
	start := p.tieredEnd
	for _, s := range slices.Backward(p.segments) {
		if n > 0 && s.State == segmeta.CopyFinished && s.StartOffset < min(start, s.liveEnd) {
			start = s.StartOffset
			n--
		}
	}
	return start
}
