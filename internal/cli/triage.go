package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/internal/locate"
)

// A triage sorts the errors of polls into warnings and failures.
type triage struct {
	client *consumer.Client
	log    *console

	allowLoss    bool
	noBroker     bool // so a failure stops only its own partition
	stallTimeout time.Duration

	failures []error
	fatal    bool
	stopped  map[partitionKey]bool
	stalls   map[partitionKey]stall

	// held has the start of each loss that was a failure. The client has moved
	// past it, but a resumed run must meet it again.
	held map[partitionKey]kgo.EpochOffset
}

// A stall is a partition that neither storage nor its broker can serve.
type stall struct {
	since time.Time
	err   *consumer.StorageError
}

func newTriage(c *consumeFlags, client *consumer.Client, log *console) *triage {
	return &triage{
		client: client, log: log,
		allowLoss: c.allowLoss || c.skipHoles, noBroker: c.noBroker, stallTimeout: c.stallTimeout,
		stopped: make(map[partitionKey]bool), stalls: make(map[partitionKey]stall), held: make(map[partitionKey]kgo.EpochOffset),
	}
}

func (t *triage) sort(key partitionKey, err error) {
	storage, isStorage := errors.AsType[*consumer.StorageError](err)
	lost, isLost := errors.AsType[*consumer.LostError](err)
	truncated, isTruncated := errors.AsType[*kgo.ErrDataLoss](err)
	_, isSession := errors.AsType[*kgo.ErrGroupSession](err)
	_, isHole := errors.AsType[*locate.HoleError](err)
	switch {
	case isStorage && storage.BrokerErr != nil:
		s, known := t.stalls[key]
		if !known || s.err.Offset != storage.Offset {
			s.since = time.Now()
		}
		t.stalls[key] = stall{s.since, storage}
		t.log.notify("failures of both storage and a broker", "warning: "+err.Error())
	case isHole:
		t.fail(key, fmt.Errorf("%w; --skip-holes goes past a hole", err))
	case isStorage:
		t.fail(key, err)
	case (isLost || isTruncated) && t.allowLoss:
		t.log.printf("warning: %v", err) // never collapsed: it is the only record of the range
	case isLost:
		t.held[key] = kgo.EpochOffset{Epoch: -1, Offset: lost.From}
		t.fail(key, fmt.Errorf("%w; --allow-loss goes on without them", err))
	case isTruncated:
		t.held[key] = kgo.EpochOffset{Epoch: truncated.ConsumedToEpoch, Offset: truncated.ConsumedTo}
		t.fail(key, fmt.Errorf("%w; --allow-loss goes on from there", err))
	case isSession && passesInGroup(err):
		t.log.notify("group errors", "warning: "+err.Error())
	case key.topic != "" && key.partition >= 0:
		t.fail(key, fmt.Errorf("reading %s-%d: %w", key.topic, key.partition, err))
	default:
		t.fail(key, err)
	}
}

// passesInGroup reports whether rejoining, or time, can cure a group's error.
func passesInGroup(err error) bool {
	return leader.Transient(err) || slices.ContainsFunc([]error{
		kerr.RebalanceInProgress, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.FencedMemberEpoch, kerr.StaleMemberEpoch,
	}, func(passing error) bool { return errors.Is(err, passing) })
}

func (t *triage) fail(key partitionKey, err error) {
	if t.stopped[key] {
		return
	}
	t.stopped[key], t.failures = true, append(t.failures, err)
	if !t.noBroker || key.partition < 0 {
		t.fatal = true
		return
	}
	t.client.PauseFetchPartitions(map[string][]int32{key.topic: {key.partition}})
	t.log.notify("partitions have stopped", fmt.Sprintf("warning: %s-%d has stopped, and any others go on: %v", key.topic, key.partition, err))
}

// givesUp reports whether the run must end on its failures.
func (t *triage) givesUp() bool {
	if t.fatal || len(t.failures) == 0 && len(t.stalls) == 0 {
		return t.fatal
	}
	stalls, working := make(map[partitionKey]stall), false
	for _, p := range t.client.Stats().Partitions {
		key := partitionKey{p.Topic, p.Partition}
		working = working || !t.stopped[key] && (p.Position < 0 || p.Position < p.End)
		if s, ok := t.stalls[key]; ok && p.Position <= s.err.Offset {
			if stalls[key] = s; t.stallTimeout > 0 && time.Since(s.since) >= t.stallTimeout {
				t.fail(key, fmt.Errorf("no progress for %v (--stall-timeout): %w", t.stallTimeout, s.err))
			}
		}
	}
	t.stalls = stalls
	return t.fatal || len(t.failures) > 0 && !working
}

// excuse keeps a long wait for standard output from counting as a stall.
func (t *triage) excuse(wait time.Duration) {
	if wait < time.Second {
		return
	}
	for key, s := range t.stalls {
		t.stalls[key] = stall{s.since.Add(wait), s.err}
	}
}
