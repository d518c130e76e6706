package progress

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const (
	// A transaction may last for the stall timeout and this margin, up to the brokers' default limit.
	transactionMargin     = 30 * time.Second
	maxTransactionTimeout = 15 * time.Minute

	// A run may send batches for leaseTime after a commit.
	leaseTime = 2 * time.Second

	// TakeoverTime is how long a run waits after it has fenced another. That leaves the other's last batch a second to arrive.
	TakeoverTime = leaseTime + time.Second
)

// ErrFenced means that a newer run has taken the job over.
var ErrFenced = errors.New("this run was fenced")

// A Lease is the time at which a run was last known not to be fenced.
type Lease struct{ since time.Time }

// Valid also asks the wall clock, since the monotonic one stops while a machine is suspended.
func (l Lease) Valid() bool {
	return time.Since(l.since) < leaseTime && time.Since(l.since.Round(0)) < leaseTime
}

// A Committer stores one job's progress, in transactions that hold nothing else. It never
// recovers from a failure, since that could fence a newer run.
type Committer struct {
	client     *kgo.Client
	disconnect context.CancelFunc // fails every request of the client
	cluster    *target.Cluster
	id         string // transactional

	FencedOthersAt time.Time
	Lease          Lease
	failure        error
}

// NewCommitter fences every earlier run of the job, and returns once their transactions have ended.
func NewCommitter(ctx context.Context, c *target.Cluster, id string, log target.Topic) (_ *Committer, err error) {
	timeout := maxTransactionTimeout
	if c.StallTimeout > 0 {
		timeout = min(timeout, c.StallTimeout+transactionMargin)
	}
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	client, err := c.NewClient(
		kgo.WithContext(connected), kgo.TransactionalID(id), kgo.TransactionTimeout(timeout),
		kgo.AlwaysRetryEOF(), // the settings have been seen to work, so a broker is restarting
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.ProducerBatchMaxBytes(int32(log.BatchLimit())))
	if err != nil {
		disconnect()
		return nil, err
	}
	m := &Committer{client: client, disconnect: disconnect, cluster: c, id: id}
	err = c.Retry(ctx, "starting the transactions of "+id, func(ctx context.Context) error {
		_, _, err := client.ProducerID(ctx)
		return err
	})
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		err = fmt.Errorf("%w; a transaction may last for %v, so lower consumer.StallTimeout or raise the brokers' transaction.max.timeout.ms", err, timeout)
	}
	if err != nil {
		m.Close()
		return nil, target.ExplainDenial(err, "Write on that transactional ID")
	}
	m.FencedOthersAt = time.Now()
	return m, nil
}

// Close fails any commit that is under way.
func (m *Committer) Close() {
	m.disconnect()
	m.client.Close()
}

// Commit stores the progress, and renews the lease.
func (m *Committer) Commit(ctx context.Context, p Job) error {
	if m.failure != nil {
		return m.failure
	}
	ctx, cancel := m.cluster.Patience(ctx, "storing the progress")
	defer cancel()
	defer context.AfterFunc(ctx, m.disconnect)()
	switch err := m.transact(ctx, p); {
	case err == nil:
	case ctx.Err() != nil:
		m.failure = fmt.Errorf("storing the progress: %w", context.Cause(ctx))
	case fenced(err) || fenced(m.abort(ctx)): // a late Produce can fail in several ways, but the coordinator's answer is plain
		m.failure = fmt.Errorf("%w: another run of the same copy (%s) has taken over, or a transaction timed out; "+
			"if no other is running, run the copy again to resume it", ErrFenced, m.id)
	case errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition):
		m.failure = fmt.Errorf("%s was deleted during the copy: %w", Topic, err)
	default:
		m.failure = fmt.Errorf("storing the progress in %s: %w", Topic, target.ExplainRefusal(err, Topic))
	}
	return m.failure
}

func (m *Committer) transact(ctx context.Context, p Job) error {
	value, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := m.client.BeginTransaction(); err != nil {
		return err
	}
	produced := make(chan error, 1)
	m.client.Produce(ctx, &kgo.Record{Topic: Topic, Key: []byte(m.id), Value: value}, func(_ *kgo.Record, err error) { produced <- err })
	select {
	case err = <-produced:
	case <-ctx.Done(): // franz-go does not give up a record that it has sent
		err = ctx.Err()
	}
	if err != nil {
		return err
	}
	asked := time.Now()
	if err := m.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	m.Lease = Lease{asked}
	return nil
}

func (m *Committer) abort(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, target.BrokerTimeout)
	defer cancel()
	if err := m.client.AbortBufferedRecords(ctx); err != nil {
		return err
	}
	return m.client.EndTransaction(ctx, kgo.TryAbort)
}

func fenced(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch)
}
