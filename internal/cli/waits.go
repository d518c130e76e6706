package cli

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
)

const (
	// A run that has not moved for so long says what it is waiting for. One with no
	// end is expected to wait, so it is slower to speak.
	boundedQuiet   = 2 * time.Second
	unboundedQuiet = 30 * time.Second
)

// waits works out what a run that is not moving is waiting for.
type waits struct {
	log                      *console
	bounded, group, noBroker bool
	committed                bool
	checkPeriod              time.Duration

	began time.Time
	heard atomic.Int64 // the run's age when a broker last answered

	lookedAt, movedAt, saidAt time.Time
	offsets                   int64                      // passed so far
	assignedAt                map[partitionKey]time.Time // of those that have never been checked
	said                      string
}

func newWaits(c *consumeFlags, j job, log *console) *waits {
	now := time.Now()
	return &waits{
		log: log, bounded: j.bounded, group: c.group != "", noBroker: c.noBroker, checkPeriod: c.checkPeriod,
		committed: c.isolation == "read_committed", began: now, movedAt: now,
	}
}

// OnBrokerRead is a kgo hook.
func (w *waits) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, _ int, _, _ time.Duration, err error) {
	if err == nil {
		w.heard.Store(int64(time.Since(w.began)))
	}
}

// due reports whether it is time to look at the run again.
func (w *waits) due() bool {
	if time.Since(w.lookedAt) < stepPeriod/2 {
		return false
	}
	w.lookedAt = time.Now()
	return true
}

var errNoBrokerAnswers = errors.New("no broker answers")

// wholeCluster stands for every partition, in a group member that has none to read.
var wholeCluster = partitionKey{partition: -1}

// silentBrokers returns, for each partition of a bounded run that needs a leader
// which has stopped answering, a description of that.
func (w *waits) silentBrokers(stats consumer.Stats) map[partitionKey]error {
	if w.noBroker || !w.bounded {
		return nil
	}
	silent, assignedAt, now := make(map[partitionKey]error), make(map[partitionKey]time.Time), time.Now()
	for _, p := range stats.Partitions {
		key, due := partitionKey{p.Topic, p.Partition}, p.Checked.Add(w.checkPeriod)
		if p.Checked.IsZero() {
			if due = w.assignedAt[key]; due.IsZero() {
				due = now
			}
			assignedAt[key] = due
		}
		if unfinished(p) && now.Sub(due) > brokerPatience {
			silent[key] = fmt.Errorf("the leader of %s-%d does not answer", p.Topic, p.Partition)
		}
	}
	w.assignedAt = assignedAt
	if w.group && time.Since(w.began)-time.Duration(w.heard.Load()) > w.checkPeriod+brokerPatience {
		silent[wholeCluster] = errNoBrokerAnswers
	}
	return silent
}

func unfinished(p consumer.PartitionStats) bool { return p.Position < 0 || p.Position < p.End }

// report says what the run is waiting for, when that changes and now and then after.
func (w *waits) report(stats consumer.Stats) {
	now, quiet := time.Now(), unboundedQuiet
	if w.bounded {
		quiet = boundedQuiet
	}
	if offsets := sampleOf(stats, now).offsets; offsets != w.offsets {
		w.offsets, w.movedAt, w.said = offsets, now, ""
	}
	if now.Sub(w.movedAt) < quiet {
		return
	}
	if text := w.describe(stats); text != "" && (text != w.said || now.Sub(w.saidAt) >= floodPeriod) {
		w.log.printf("waiting for %s", text)
		w.said, w.saidAt = text, now
	}
}

// describe names the first thing that the run is waiting for. It returns nothing for
// a failure of storage, which has warnings of its own.
func (w *waits) describe(stats consumer.Stats) string {
	silent, idle := w.silentBrokers(stats), true
	for _, p := range stats.Partitions {
		name := fmt.Sprintf("%s-%d", p.Topic, p.Partition)
		idle = idle && !unfinished(p)
		switch {
		case silent[partitionKey{p.Topic, p.Partition}] != nil:
			return "the leader of " + name + ", which does not answer"
		case p.Position < 0 || w.bounded && !unfinished(p):
		case w.committed && p.Position >= p.LastStable && p.LastStable < p.HighWatermark:
			return fmt.Sprintf("an open transaction at offset %d of %s to commit or abort", p.LastStable, name)
		case w.bounded && p.Position >= p.HighWatermark:
			return fmt.Sprintf("records to be produced: %s ends at offset %d, and --until is past the end, at %d", name, p.Position, p.End)
		}
	}
	switch {
	case silent[wholeCluster] != nil:
		return "the brokers, none of which answers"
	case w.group && w.bounded && idle:
		return "the group's other members to finish their partitions, or to give some up"
	}
	return ""
}
