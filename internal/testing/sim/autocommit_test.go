package sim

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const autocommitInterval = 100 * time.Millisecond

// work is the records that an application with default autocommit is working on:
// those of its last poll, until it polls again or its revoke callback is done.
type work struct {
	mu    sync.Mutex      // guards first
	first map[int32]int64 // by partition
}

func (k *work) begin(fetches kgo.Fetches) {
	first := map[int32]int64{}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) > 0 {
			first[p.Partition] = p.Records[0].Offset
		}
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	k.first = first
}

func (k *work) finish() { k.begin(nil) }

// onRevoked outlasts several autocommit ticks. It then commits what was polled, so
// that no record comes twice.
func (w *world) onRevoked(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
	w.note("a revoke starts")
	time.Sleep(3 * autocommitInterval)
	w.work.finish()
	if err := cl.CommitUncommittedOffsets(context.WithoutCancel(ctx)); err != nil {
		w.note("the revoke's commit failed: %v", err)
	}
}

// checkCommit runs on a broker's goroutine.
func (w *world) checkCommit(req *kmsg.OffsetCommitRequest) {
	w.work.mu.Lock()
	defer w.work.mu.Unlock()
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			w.note("p%d: commit %d", p.Partition, p.Offset)
			if first, ok := w.work.first[p.Partition]; ok && p.Offset > first {
				w.setFailure(fmt.Sprintf("p%d: offset %d was committed while %d was being worked on", p.Partition, p.Offset, first))
			}
		}
	}
}
