package topiccopy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
)

var seeds = flag.Int("seeds", 40, "how many histories of a copy to try")

const historyRecords = 300

// A history is a copy by runs that overlap, and that are killed or held up at any request,
// while leaders change and the source is compacted.
type history struct {
	*rig
	source  *fakeSource
	targets []string // each gets a copy in every run

	// Either requests arrive late or the broker forgets the producer, since nothing can guard against both.
	late bool

	// Others write to the targets, or they are trimmed, or groups are moved in them. Both of the
	// first two would stop a copy with a question.
	shared, trimmed bool

	// start, unless zero, is the source's first offset. Offsets are then kept, so nothing is compacted.
	start int64

	mu     sync.Mutex // guards random
	random *rand.Rand

	seen map[position]*kgo.Record // in the targets, whether or not they have been trimmed
}

func TestEachRecordIsCopiedOnce(t *testing.T) {
	n := *seeds
	if testing.Short() { // under the race detector
		n = 4
	}
	for seed := range uint64(n) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inRig(t, func(_ *testing.T, r *rig) {
				kind := seed / 2 % 4
				h := &history{
					rig: r, late: seed%2 == 0, shared: kind == 0, trimmed: kind == 1, targets: []string{"target"},
					random: rand.New(rand.NewPCG(seed, 0)), seen: make(map[position]*kgo.Record),
				}
				if kind == 3 {
					h.start = int64(1 + h.roll(1000))
				}
				if h.roll(4) == 0 {
					h.targets = append(h.targets, "second")
				}
				h.play()
				for _, target := range h.targets {
					h.check(target)
				}
			}, kfake.Ports(9092, 9093, 9094))
		})
	}
}

func (h *history) roll(n int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.random.IntN(n)
}

func (h *history) sleep(most time.Duration) { time.Sleep(time.Duration(h.roll(int(most)))) }

func (h *history) play() {
	partitions := 1 + h.roll(3)
	h.source = newSource(partitions, 0)
	h.source.start = h.start
	for p := range int32(partitions) {
		for offset := h.start; offset < h.start+historyRecords; offset++ {
			h.source.add(p, kgo.Record{Key: fmt.Append(nil, offset), Value: make([]byte, 20), Timestamp: time.Now()})
			h.source.records[p][offset-h.start].Offset = offset
		}
	}
	for _, target := range h.targets {
		h.create(target, int32(partitions), "max.message.bytes=600")
	}
	var runs sync.WaitGroup
	defer runs.Wait() // even after a failure, since kfake must outlive them
	for range 6 {
		jobs, groups := h.nextJobs(), h.groups
		runs.Go(func() { _, _ = h.runAll(jobs, groups, h.fault) })
		if h.sleep(6 * time.Second); h.shared {
			h.produce(int32(h.roll(partitions)), "theirs")
		} else if h.trimmed && h.roll(2) == 0 {
			h.trim()
		}
	}
	last := func() error {
		_, err := h.runAll(h.nextJobs(), h.groups, func(*exchange) {})
		return err
	}
	if err := last(); errors.Is(err, progress.ErrFenced) { // by a run that was slow to start
		runs.Wait()
		must(h.t, last())
	} else {
		must(h.t, err)
	}
	runs.Wait()
	time.Sleep(time.Minute)
}

// nextJobs may first compact the source, which never removes a partition's last record. It adds a
// group, whose commit earlier runs may have passed.
func (h *history) nextJobs() (jobs []config) {
	if h.start == 0 && h.roll(3) == 0 {
		compacted := *h.source
		compacted.records = make(polltest.Records)
		for p := range int32(len(h.source.records)) {
			compacted.records[p] = slices.DeleteFunc(slices.Clone(h.source.records[p]), func(r *kgo.Record) bool { return r.Offset < historyRecords-1 && h.roll(10) == 0 })
		}
		h.source = &compacted
	}
	g := snapshot.Group{Name: fmt.Sprint(len(h.groups))}
	source := h.source.with(func(*kgo.Record) bool { return h.roll(6) == 0 }, func(context.Context, *kgo.Record) error {
		h.sleep(240 * time.Millisecond)
		return nil
	})
	for _, target := range h.targets {
		job := h.job(source)
		job.Topic, job.Settings.Topic, job.KeepOffsets = target, "source of "+target, h.start > 0
		if h.shared {
			job.Append = "ours"
		}
		jobs = append(jobs, job)
		g.Commits = append(g.Commits, snapshot.Commit{Topic: job.Settings.Topic, Offset: h.start + int64(h.roll(historyRecords+1))})
	}
	if !h.shared && !h.trimmed {
		h.groups = append(slices.Clip(h.groups), g)
	}
	return jobs
}

func (h *history) fault(e *exchange) {
	if !h.late {
		h.aliases.forget()
	}
	odds := 150
	if e.hasBatch() {
		odds = 25
	}
	switch h.roll(odds) {
	case 0:
		killBefore(e)
	case 1:
		killAfter(e)
	case 2:
		e.lost = true
	case 3:
		e.answerLost = true
	case 4:
		e.answered = func() { h.sleep(9 * time.Second) }
	case 5:
		h.kafka.ShufflePartitionLeaders()
	case 6:
		h.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "target", Err: kerr.NotEnoughReplicasAfterAppend})
	case 7, 8:
		if h.late {
			h.sleep(8 * time.Second)
		}
	}
}

func (h *history) look(target string) polltest.Records {
	records := polltest.Oracle(h.t, h.opts, target, false)
	for p, records := range records {
		for _, r := range records {
			h.seen[position{target, p, r.Offset}] = r
		}
	}
	return records
}

func (h *history) trim() {
	for p, records := range h.look("target") {
		must(h.t, h.kafka.DeleteRecords("target", p, records[len(records)-1].Offset+1))
	}
}

// check wants the source's records in order, none twice, and each that the source still has.
func (h *history) check(target string) {
	h.look(target)
	for p, want := range h.source.records {
		last, log := int64(-1), h.kafka.PartitionInfo(target, p)
		if h.start > 0 && log.LogStartOffset != h.start {
			h.t.Fatalf("partition %d starts at offset %d, want %d", p, log.LogStartOffset, h.start)
		}
		for offset := h.start; offset < log.HighWatermark; offset++ {
			r := h.seen[position{target, p, offset}]
			if r == nil {
				h.t.Fatalf("offset %d of partition %d has no record", offset, p)
			}
			if string(r.Key) == "theirs" {
				continue
			}
			from := sourceOffset(r)
			if from <= last || len(want) == 0 || from > want[0].Offset {
				h.t.Fatalf("offset %d of partition %d has the source's %d after its %d\n%s", offset, p, from, last, h.log.String())
			}
			if last = from; from == want[0].Offset {
				want = want[1:]
			}
		}
		if len(want) > 0 {
			h.t.Fatalf("partition %d lacks the source's offsets from %d\n%s", p, want[0].Offset, h.log.String())
		}
	}
	for _, g := range h.groups {
		h.checkGroup(target, g.Name, g.Commits[slices.Index(h.targets, target)].Offset)
	}
}

func sourceOffset(r *kgo.Record) int64 {
	offset, _ := strconv.ParseInt(string(r.Key), 10, 64)
	return offset
}

// checkGroup wants a group to get no record from below its commit, and to miss none that the source still has.
func (h *history) checkGroup(target, group string, commit int64) {
	commits, err := h.admin.FetchOffsets(h.t.Context(), group)
	must(h.t, err)
	moved, found := commits.Lookup(target, 0)
	next, before := h.seen[position{target, 0, moved.At}], h.seen[position{target, 0, moved.At - 1}]
	missed := before != nil && slices.ContainsFunc(h.source.records[0], func(r *kgo.Record) bool { return r.Offset >= commit && r.Offset <= sourceOffset(before) })
	if !found || missed || next != nil && sourceOffset(next) < commit || next == nil && before == nil {
		h.t.Fatalf("the commit %d of the group %s became %d\n%s", commit, group, moved.At, h.log.String())
	}
}
