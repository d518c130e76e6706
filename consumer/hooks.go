package consumer

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/internal/tier/leader"
)

// storageNode stands for the bucket in kgo.HookFetchBatchRead.
var storageNode = kgo.BrokerMetadata{NodeID: -1, Host: "storage"}

// hooks are the user's, by kind.
type hooks struct {
	connect    []kgo.HookBrokerConnect
	disconnect []kgo.HookBrokerDisconnect
	write      []kgo.HookBrokerWrite
	read       []kgo.HookBrokerRead
	e2e        []kgo.HookBrokerE2E
	throttle   []kgo.HookBrokerThrottle
	batchRead  []kgo.HookFetchBatchRead
	buffered   []kgo.HookFetchRecordBuffered
	unbuffered []kgo.HookFetchRecordUnbuffered
}

func hooksOf[H kgo.Hook](all []kgo.Hook) (some []H) {
	for _, hook := range all {
		if h, ok := hook.(H); ok {
			some = append(some, h)
		}
	}
	return some
}

func sortHooks(all []kgo.Hook) hooks {
	return hooks{
		connect: hooksOf[kgo.HookBrokerConnect](all), disconnect: hooksOf[kgo.HookBrokerDisconnect](all),
		write: hooksOf[kgo.HookBrokerWrite](all), read: hooksOf[kgo.HookBrokerRead](all),
		e2e: hooksOf[kgo.HookBrokerE2E](all), throttle: hooksOf[kgo.HookBrokerThrottle](all),
		batchRead: hooksOf[kgo.HookFetchBatchRead](all),
		buffered:  hooksOf[kgo.HookFetchRecordBuffered](all), unbuffered: hooksOf[kgo.HookFetchRecordUnbuffered](all),
	}
}

func (h *hooks) fireBuffered(records []*kgo.Record) {
	for _, hook := range h.buffered {
		for _, r := range records {
			hook.OnFetchRecordBuffered(r)
		}
	}
}

func (h *hooks) fireUnbuffered(records []*kgo.Record, polled bool) {
	for _, hook := range h.unbuffered {
		for _, r := range records {
			hook.OnFetchRecordUnbuffered(r, polled)
		}
	}
}

// A forwarder passes a private client's connection events to the user's hooks.
// The hooks themselves never meet that client: kprom, for one, allows only one.
type forwarder struct {
	*hooks
	fetched  *atomic.Int64 // bytes of batches received
	servedBy *sync.Map     // a partition's leader.Key gives the kgo.BrokerMetadata of its last reply
}

func (f forwarder) OnBrokerConnect(meta kgo.BrokerMetadata, took time.Duration, conn net.Conn, err error) {
	for _, h := range f.connect {
		h.OnBrokerConnect(meta, took, rawfetch.Unwrap(conn), err)
	}
}

func (f forwarder) OnBrokerDisconnect(meta kgo.BrokerMetadata, conn net.Conn) {
	for _, h := range f.disconnect {
		h.OnBrokerDisconnect(meta, rawfetch.Unwrap(conn))
	}
}

func (f forwarder) OnBrokerWrite(meta kgo.BrokerMetadata, key int16, n int, wait, took time.Duration, err error) {
	for _, h := range f.write {
		h.OnBrokerWrite(meta, key, n, wait, took, err)
	}
}

func (f forwarder) OnBrokerRead(meta kgo.BrokerMetadata, key int16, n int, wait, took time.Duration, err error) {
	if key == fetchKey {
		f.fetched.Add(int64(n))
	}
	for _, h := range f.read {
		h.OnBrokerRead(meta, key, n, wait, took, err)
	}
}

const fetchKey = 1

func (f forwarder) OnBrokerE2E(meta kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	for _, h := range f.e2e {
		h.OnBrokerE2E(meta, key, e2e)
	}
}

func (f forwarder) OnBrokerThrottle(meta kgo.BrokerMetadata, interval time.Duration, afterResponse bool) {
	for _, h := range f.throttle {
		h.OnBrokerThrottle(meta, interval, afterResponse)
	}
}

// OnFetchBatchRead is called for an envelope. The user's hooks hear of the
// batches inside it once they are decoded.
func (f forwarder) OnFetchBatchRead(meta kgo.BrokerMetadata, topic string, partition int32, _ kgo.FetchBatchMetrics) {
	if len(f.batchRead) > 0 {
		f.servedBy.Store(leader.Key{Topic: topic, Partition: partition}, meta)
	}
}

func (f forwarder) fireBatchRead(key leader.Key, batches []kgo.FetchBatchMetrics) {
	stored, _ := f.servedBy.Load(key)
	meta, _ := stored.(kgo.BrokerMetadata)
	for _, h := range f.batchRead {
		for _, metrics := range batches {
			h.OnFetchBatchRead(meta, key.Topic, key.Partition, metrics)
		}
	}
}
