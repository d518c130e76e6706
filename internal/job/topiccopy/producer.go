package topiccopy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/franz"
)

const (
	// Records that the target has yet to acknowledge are limited to these, or to one batch.
	bufferBytes   = 16 << 20
	bufferRecords = 50_000

	// minBatchBytes is the lowest limit that franz-go accepts.
	minBatchBytes = 512

	// maxBatchBytes fits the largest request that franz-go, and by default a broker, allows.
	maxBatchBytes = 100<<20 - 64<<10

	// A transaction may last for the stall timeout and this margin, up to the brokers' default limit.
	transactionMargin     = 30 * time.Second
	maxTransactionTimeout = 15 * time.Minute

	// silenceWarning is how long the target may be silent before the user is told.
	silenceWarning = 10 * time.Second
)

// A producer writes one job's transactions. It never recovers from a failure, since that
// could fence a newer run: the open transaction is aborted, and the next run resumes.
type producer struct {
	client     *kgo.Client
	cluster    *cluster
	id         string // transactional
	topic      topic
	batchLimit int64
	timestamps *franz.TimestampKeeper
	large      *franz.LargeRecords
	began      time.Time // of the open transaction; zero if there is none

	// life ends, and with it every request, when the target has stalled.
	life context.Context
	end  context.CancelCauseFunc

	answers atomic.Int64          // counts what the target has acknowledged
	failure atomic.Pointer[error] // the first
}

// An origin is where a record is in the source.
type origin struct {
	topic     string
	partition int32
	offset    int64
}

// newWriter fences every earlier run of the job, and returns once their transactions have ended.
func newWriter(ctx context.Context, c *cluster, id string, t target, progress topic) (*Writer, error) {
	compressor, err := kgo.DefaultCompressor(kgo.Lz4Compression())
	if err != nil {
		return nil, err
	}
	p := &producer{cluster: c, id: id, topic: t.topic, batchLimit: batchLimit(t.topic), timestamps: franz.NewTimestampKeeper(compressor)}
	if p.large, err = franz.NewLargeRecords(p.timestamps); err != nil {
		return nil, err
	}
	p.life, p.end = context.WithCancelCause(context.WithoutCancel(ctx))
	timeout := maxTransactionTimeout
	if c.stallTimeout > 0 {
		timeout = min(timeout, c.stallTimeout+transactionMargin)
	}
	p.client, err = kgo.NewClient(append(slices.Clone(c.connection),
		kgo.WithContext(p.life), kgo.TransactionalID(id), kgo.TransactionTimeout(timeout),
		kgo.AlwaysRetryEOF(), // the settings have been seen to work, so a broker is restarting
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithCompressor(p.large),
		kgo.MaxBufferedRecords(bufferRecords), kgo.MaxBufferedBytes(int(max(bufferBytes, p.batchLimit))),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			if topic == ProgressTopic {
				return int32(batchLimit(progress))
			}
			return int32(p.batchLimit)
		}))...)
	if err != nil {
		p.end(err)
		return nil, err
	}
	err = c.retry(ctx, "starting the transactions of "+id, func(ctx context.Context) error {
		_, _, err := p.client.ProducerID(ctx)
		return err
	})
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		err = fmt.Errorf("%w; a transaction may last for %v, so lower --stall-timeout or raise the brokers' transaction.max.timeout.ms", err, timeout)
	}
	if err != nil {
		p.close()
		return nil, explainDenial(err, "Write on that transactional ID")
	}
	return &Writer{producer: p, target: t}, nil
}

// batchLimit returns the size of the largest batch to send to a topic.
func batchLimit(t topic) int64 {
	size, _ := t.maxBatch()
	switch t.configs["compression.type"] {
	case "gzip", "snappy", "lz4", "zstd":
		// The broker measures a batch again in this codec, which adds to data that it cannot compress.
		size -= size/128 + 64
	}
	return min(max(size, minBatchBytes), maxBatchBytes)
}

// close aborts an open transaction, so that readers need not wait for it to time out.
func (p *producer) close() {
	if p.inTransaction() {
		_ = p.abort()
	}
	p.end(nil)
	p.client.Close()
}

func (p *producer) abort() error {
	p.began = time.Time{}
	ctx, cancel := context.WithTimeout(p.life, brokerTimeout)
	defer cancel()
	if err := p.client.AbortBufferedRecords(ctx); err != nil {
		return err
	}
	return p.client.EndTransaction(ctx, kgo.TryAbort)
}

func (p *producer) inTransaction() bool { return !p.began.IsZero() }

// watch ends the producer if, before stop is called, ctx ends or the target acknowledges
// nothing for the stall timeout.
func (p *producer) watch(ctx context.Context) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		tick := time.NewTicker(retryPause)
		defer tick.Stop()
		answers, answeredAt, warned := p.answers.Load(), time.Now(), false
		for {
			select {
			case <-done:
				return
			case <-tick.C:
			}
			if n := p.answers.Load(); n != answers {
				answers, answeredAt, warned = n, time.Now(), false
			}
			switch silence, limit := time.Since(answeredAt), p.cluster.stallTimeout; {
			case limit > 0 && silence > limit:
				p.end(stallError(limit))
			case ctx.Err() != nil:
				p.end(errors.New("interrupted before the target cluster had taken the last records"))
			case silence > silenceWarning && !warned:
				warned = true
				p.cluster.logf("warning: the target cluster has acknowledged nothing for %v", silenceWarning)
			}
		}
	})
	return func() { close(done); wg.Wait() }
}

// produce adds a record to the transaction. It waits while the buffer is full.
func (p *producer) produce(r *kgo.Record, from origin) error {
	if p.failure.Load() != nil {
		return p.fail(nil)
	}
	if !p.inTransaction() {
		if err := p.client.BeginTransaction(); err != nil {
			return p.fail(err)
		}
		p.began = time.Now()
	}
	p.timestamps.Protect(r)
	p.client.Produce(p.life, r, func(r *kgo.Record, err error) {
		if p.answers.Add(1); err != nil && p.failure.Load() == nil {
			p.failure.CompareAndSwap(nil, new(explainRefusal(err, r.Topic, from)))
		}
	})
	return nil
}

// produceAlone adds a record in a batch of its own, and waits until the target has it.
func (p *producer) produceAlone(r *kgo.Record, from origin) error {
	if err := p.flush(); err != nil {
		return err
	}
	if err := p.produce(r, from); err != nil {
		return err
	}
	return p.flush()
}

// flush waits until the target has taken every record.
func (p *producer) flush() error {
	if err := p.client.Flush(p.life); err != nil || p.failure.Load() != nil {
		return p.fail(err)
	}
	return nil
}

// commitWith ends the transaction with the progress that its records make.
func (p *producer) commitWith(made progress) error {
	value, err := json.Marshal(made)
	if err != nil {
		return p.fail(err)
	}
	if err := p.produce(&kgo.Record{Topic: ProgressTopic, Key: []byte(p.id), Value: value}, origin{}); err != nil {
		return err
	}
	if err := p.flush(); err != nil {
		return err
	}
	if err := p.checkSameTopic(); err != nil {
		return p.fail(err)
	}
	if err := p.client.EndTransaction(p.life, kgo.TryCommit); err != nil {
		return p.fail(fmt.Errorf("committing on the target cluster: %w", err))
	}
	p.began = time.Time{}
	p.answers.Add(1)
	return nil
}

// checkSameTopic notices a target that has been deleted and created again. Before Kafka 4.1
// records are produced by the topic's name, so the new one would take the rest of them.
func (p *producer) checkSameTopic() error {
	var now topic
	err := p.cluster.retry(p.life, "describing "+p.topic.name, func(ctx context.Context) (err error) {
		now, err = p.cluster.metadata(ctx, p.topic.name)
		return err
	})
	if err == nil && now.id != p.topic.id {
		return kerr.UnknownTopicID
	}
	return err
}

// fail aborts the transaction, and returns the best explanation of the first failure,
// which is err unless there was one before it.
func (p *producer) fail(err error) error {
	p.failure.CompareAndSwap(nil, &err)
	if err = *p.failure.Load(); p.life.Err() != nil {
		return fmt.Errorf("%w; run the copy again to resume it", context.Cause(p.life))
	}
	// A produce request that comes too late can fail in several ways. The coordinator's answer is plain.
	if fenced(err) || fenced(p.abort()) {
		p.began = time.Time{}
		return fmt.Errorf("this run was fenced: another run of the same copy (%s) has taken over, or a transaction timed out; "+
			"if no other is running, run the copy again to resume it", p.id)
	}
	if errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("%s or %s was deleted during the copy: %w", p.topic.name, ProgressTopic, err)
	}
	return err
}

func fenced(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch)
}

// refusalSettings has the setting behind each way in which a broker refuses a batch. Writer
// checks for these first, so they mean that a setting has changed, that clocks differ, or
// that the broker has put a large record in another codec.
var refusalSettings = map[*kerr.Error]string{
	kerr.MessageTooLarge:    "max.message.bytes and compression.type",
	kerr.RecordListTooLarge: "segment.bytes",
	kerr.InvalidTimestamp:   beforeMaxKey + " and " + afterMaxKey,
	kerr.InvalidRecord:      "cleanup.policy",
}

func explainRefusal(err error, topic string, from origin) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && refusalSettings[code] != "" {
		err = fmt.Errorf("%w; see the %s of %s", err, refusalSettings[code], topic)
	}
	err = explainDenial(err, "Write on the topic "+topic)
	if topic == ProgressTopic {
		return fmt.Errorf("storing the progress in %s: %w", ProgressTopic, err)
	}
	return fmt.Errorf("the target refused the batch that starts with offset %d of %s-%d: %w", from.offset, from.topic, from.partition, err)
}
