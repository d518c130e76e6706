package progress

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// Topic holds the progress of all copies to a cluster, in partition 0. It is
// compacted, so unlike a group's offsets the progress never expires.
const Topic = "_ktier_copy_progress"

// A Log reads the committed progress of the jobs that copy to some topics. It is safe for
// concurrent use.
//
// It follows the transaction markers itself. Under read_committed, any other job that was
// killed in a commit would hold it up until that transaction timed out.
type Log struct {
	cluster *target.Cluster

	// reading is a lock, which is held while CatchUp waits for the cluster. It guards these.
	reading   chan struct{}
	client    *kgo.Client       // which consumes the topic, after the first CatchUp
	Topic     target.Topic      // known after the first CatchUp, and then fixed
	next      int64             // offset
	undecided map[int64][]entry // by producer ID

	mu        sync.Mutex
	committed map[string]map[string]entry // by target and job
}

// An entry is a record of the log.
type entry struct {
	job    string
	value  []byte
	offset int64
}

// entryOf copies, since a record keeps its whole fetch in memory.
func entryOf(r *kgo.Record) entry { return entry{string(r.Key), slices.Clone(r.Value), r.Offset} }

// IDPrefix starts the ID of every job. The target's name and a colon follow it.
const IDPrefix = "ktier-copy:"

func targetOf(job string) string {
	target, _, _ := strings.Cut(strings.TrimPrefix(job, IDPrefix), ":")
	return target
}

// NewLog connects at the first CatchUp.
func NewLog(c *target.Cluster, targets []string) *Log {
	l := &Log{cluster: c, reading: make(chan struct{}, 1), committed: make(map[string]map[string]entry), undecided: make(map[int64][]entry)}
	for _, target := range targets {
		l.committed[target] = make(map[string]entry)
	}
	return l
}

// open creates the topic if need be, and starts to consume it.
func (l *Log) open(ctx context.Context) error {
	t, exists, err := l.cluster.Describe(ctx, Topic)
	if err == nil && !exists {
		t, err = l.create(ctx)
	}
	if err != nil {
		return err
	}
	if t.Configs.HasPolicy("delete") {
		return fmt.Errorf("%s would lose the progress of copies to retention: set its cleanup.policy=compact", Topic)
	}
	l.Topic = t
	l.client, err = l.cluster.NewClient(kgo.KeepControlRecords(), kgo.FetchMaxWait(time.Second),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{Topic: {0: kgo.NewOffset().AtStart()}}))
	return err
}

// Close ends the reading.
func (l *Log) Close() {
	if l.client != nil {
		l.client.Close()
	}
}

// create gives the topic three replicas, as Kafka's own topics have, or the cluster's default
// if that is more. The default alone is often one, even where the targets have three.
func (l *Log) create(ctx context.Context) (target.Topic, error) {
	brokers, err := l.cluster.CountBrokers(ctx)
	if err != nil {
		return target.Topic{}, err
	}
	replicas := max(min(3, brokers), l.cluster.Defaults(ctx, Topic).Replicas)
	// Only closed segments are compacted. Some services allow none smaller than this, and no larger record.
	t, _, err := l.cluster.Create(ctx, Topic, 1, replicas, settings.Values{settings.Policy: "compact", "segment.bytes": "52428800", settings.MaxMessage: "8388608"})
	return t, err
}

// CatchUp reads all that has been written so far.
func (l *Log) CatchUp(ctx context.Context) error {
	l.reading <- struct{}{}
	defer func() { <-l.reading }()
	if l.client == nil {
		if err := l.open(ctx); err != nil {
			return err
		}
	}
	spans, err := l.cluster.Offsets(ctx, Topic)
	if err != nil {
		return err
	}
	for l.next = max(l.next, spans[0].Start); l.next < spans[0].End; {
		err := l.cluster.Retry(ctx, "reading "+Topic, func(ctx context.Context) error {
			fetches := l.client.PollFetches(ctx)
			fetches.EachRecord(l.apply)
			return fetches.Err()
		})
		if err != nil {
			return target.ExplainDenial(err, "Read on the topic "+Topic)
		}
	}
	return nil
}

func (l *Log) apply(r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next = r.Offset + 1
	switch {
	case r.Attrs.IsControl():
		// A marker's key is a version and a type, of two bytes each.
		if len(r.Key) >= 4 && kmsg.ControlRecordKeyType(binary.BigEndian.Uint16(r.Key[2:])) == kmsg.ControlRecordKeyTypeCommit {
			for _, decided := range l.undecided[r.ProducerID] {
				l.committed[targetOf(decided.job)][decided.job] = decided
			}
		}
		delete(l.undecided, r.ProducerID)
	case l.committed[targetOf(string(r.Key))] == nil:
	case r.Attrs.IsTransactional():
		l.undecided[r.ProducerID] = append(l.undecided[r.ProducerID], entryOf(r))
	default:
		l.committed[targetOf(string(r.Key))][string(r.Key)] = entryOf(r)
	}
}

// entries returns those of the jobs that have the same target as one.
func (l *Log) entries(job string) map[string]entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.committed[targetOf(job)])
}

// Offset returns where a job's progress is stored, which rises with each of its commits.
func (l *Log) Offset(job string) int64 { return l.entry(job).offset }

// entry is zero for a job that has no progress.
func (l *Log) entry(job string) entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed[targetOf(job)][job]
}

// LookUp returns a job's progress. Any that was for a deleted topic of the same name as the
// target does not count.
func (l *Log) LookUp(job string, target remotereader.UUID) (p Job, found bool, err error) {
	e := l.entry(job)
	if e.value == nil {
		return Job{}, false, nil
	}
	if p, err = parseProgress(e.value); err != nil {
		return Job{}, false, fmt.Errorf("the progress of %s, at offset %d of %s, cannot be read: %w", job, e.offset, Topic, err)
	}
	if p.TargetTopicID != target {
		return Job{}, false, nil
	}
	return p, true, nil
}

// Others returns the progress of every other job that has the same target as one.
func (l *Log) Others(job string, target remotereader.UUID) (map[string]Job, error) {
	jobs := make(map[string]Job)
	for other := range l.entries(job) {
		p, found, err := l.LookUp(other, target)
		if err != nil {
			return nil, err
		}
		if found && other != job {
			jobs[other] = p
		}
	}
	return jobs, nil
}

// BytesOfOthers returns how much those jobs have copied to each partition.
func (l *Log) BytesOfOthers(job string, target remotereader.UUID) (map[int32]int64, error) {
	jobs, err := l.Others(job, target)
	sums := make(map[int32]int64)
	for _, p := range jobs {
		for _, part := range p.Partitions {
			sums[part.Partition] += part.Bytes
		}
	}
	return sums, err
}
