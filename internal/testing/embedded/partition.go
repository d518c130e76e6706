package embedded

import (
	"encoding/binary"
	"fmt"

	"github.com/ktier/ktier/remotereader"
)

// NoLeader is the Leader of an Election that takes a scripted partition offline.
const NoLeader = -1

// A Partition is one partition of a live or scripted topic.
type Partition struct {
	c        *Cluster
	id       remotereader.Partition
	scripted bool

	// In a live partition, these four trail kfake's and are updated by mirror.
	log      log
	lineage  lineage
	leader   int32
	logStart int64

	localStart int64
	segments   []*segment // in the order of upload
	tieredEnd  int64      // the greatest liveEnd of a finished segment
}

// A PartitionState is a partition at one moment. Its ends are exclusive.
type PartitionState struct {
	Leader, Epoch int32

	LogStart, LocalStart int64
	TieredEnd            int64 // of finished segments on the lineage; 0 if there are none
	LastStable, End      int64
}

// An Election gives a partition a new leader epoch.
type Election struct {
	// Leader is a broker's ID, which may be the current leader's, or NoLeader.
	Leader int32

	// Epoch is the new epoch. Zero means the next one.
	Epoch int32

	// Unclean truncates the log to TruncateTo, or to the start of the batch
	// that holds it. What segments hold past that point becomes a dead branch,
	// and transactions that lose their marker are open again.
	Unclean    bool
	TruncateTo int64
}

// ID returns the partition's topic, topic ID and index.
func (p *Partition) ID() remotereader.Partition { return p.id }

// State returns the partition's leader and offsets.
func (p *Partition) State() PartitionState {
	p.c.mu.Lock()
	s := p.state()
	p.c.mu.Unlock()
	if p.scripted || p.c.ctx.Err() != nil {
		return s
	}
	if info := p.c.kafka.PartitionInfo(p.id.Topic, p.id.Index); info != nil {
		s.Leader, s.Epoch = info.Leader, info.Epoch
		s.LogStart, s.LastStable, s.End = info.LogStartOffset, info.LastStableOffset, info.HighWatermark
		s.LocalStart = max(s.LocalStart, s.LogStart)
	}
	return s
}

// state is State as of the last mirror. The caller holds mu.
func (p *Partition) state() PartitionState {
	return PartitionState{
		Leader: p.leader, Epoch: p.lineage.current(),
		LogStart: p.logStart, LocalStart: max(p.localStart, p.logStart), TieredEnd: p.tieredEnd,
		LastStable: max(p.log.lastStable(), p.logStart), End: p.log.end,
	}
}

// Append adds batches of any magic to a scripted partition. Each argument holds
// one or more whole batches, and is copied. They keep their offsets, which must
// rise but may leave gaps, and are stamped with the current leader epoch.
// Transactions open and close by the batches' own flags and markers.
func (p *Partition) Append(batches ...[]byte) error {
	if !p.scripted {
		return fmt.Errorf("%s is live: produce to it instead of appending", p.id)
	}
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for _, data := range batches {
		if err := p.append(data); err != nil {
			return fmt.Errorf("appending to %s: %w", p.id, err)
		}
	}
	return nil
}

// append is Append for a caller that holds mu.
func (p *Partition) append(data []byte) error {
	const epochPosition, magicPosition = 12, 16
	batches, err := splitBatches(data)
	if err != nil {
		return err
	}
	defer p.c.wake()
	for _, b := range batches {
		if b.first < p.log.end {
			return fmt.Errorf("batch at offset %d is below the log end, %d", b.first, p.log.end)
		}
		p.log.add(b, data[b.position:b.position+b.size])
		if raw := p.log.data[len(p.log.data)-b.size:]; raw[magicPosition] >= 2 {
			binary.BigEndian.PutUint32(raw[epochPosition:], uint32(p.lineage.current()))
		}
	}
	return nil
}

// Elect holds an election. A live partition takes only a Leader.
func (p *Partition) Elect(e Election) error {
	if !p.scripted {
		switch {
		case p.c.ctx.Err() != nil:
			return errClosed
		case e != Election{Leader: e.Leader}:
			return fmt.Errorf("%s is live: its elections are clean and take the next epoch", p.id)
		}
		return p.c.kafka.MoveTopicPartition(p.id.Topic, p.id.Index, e.Leader)
	}
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if e.Epoch == 0 {
		e.Epoch = p.lineage.current() + 1
	}
	switch {
	case e.Leader < NoLeader || int(e.Leader) >= len(p.c.brokers):
		return fmt.Errorf("electing a leader of %s: there is no broker %d", p.id, e.Leader)
	case e.Epoch <= p.lineage.current():
		return fmt.Errorf("electing a leader of %s: epoch %d is not above %d", p.id, e.Epoch, p.lineage.current())
	case e.TruncateTo < 0 || e.TruncateTo > 0 && !e.Unclean:
		return fmt.Errorf("electing a leader of %s: truncating to %d needs Unclean and an offset from 0", p.id, e.TruncateTo)
	}
	if e.Unclean {
		p.log.truncate(e.TruncateTo)
		p.logStart, p.localStart = min(p.logStart, p.log.end), min(p.localStart, p.log.end)
		for _, s := range p.segments {
			s.liveEnd = min(s.liveEnd, p.log.end)
		}
		p.updateTieredEnd()
	}
	p.leader, p.lineage = e.Leader, p.lineage.begin(e.Epoch, p.log.end)
	p.c.wake()
	return nil
}

// SetLogStart moves the log start forward to any offset up to the log end, as
// DeleteRecords does. Segments below it stay until DeleteSegment.
func (p *Partition) SetLogStart(offset int64) error {
	if s := p.State(); offset < s.LogStart || offset > s.End {
		return fmt.Errorf("log start of %s cannot be %d: the log holds %d up to %d", p.id, offset, s.LogStart, s.End)
	}
	if !p.scripted {
		if p.c.ctx.Err() != nil {
			return errClosed
		}
		return p.c.kafka.DeleteRecords(p.id.Topic, p.id.Index, offset)
	}
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.logStart = max(p.logStart, min(offset, p.log.end))
	p.c.wake()
	return nil
}

// SetLocalStart moves the local log start, in either direction, to any offset
// up to the log end. Below it, what no finished segment holds is out of range.
func (p *Partition) SetLocalStart(offset int64) error {
	if end := p.State().End; offset < 0 || offset > end {
		return fmt.Errorf("local log start of %s cannot be %d: the log ends at %d", p.id, offset, end)
	}
	if err := p.mirror(); err != nil {
		return err
	}
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.localStart = min(offset, p.log.end)
	return nil
}
