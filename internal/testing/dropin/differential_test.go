package dropin

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/polltest"
)

var dropinSeeds = flag.Int("dropin.seeds", 4, "scripts for each commit mode in the differential test")

// A script has one step in each slot of the fake clock. Steps start a slot, and
// clients open late in one, so that autocommits fall between the same steps
// however long each client takes over them.
const (
	dropinSlot  = 4 * time.Second
	dropinOpens = 3 * time.Second
	dropinLooks = 3500 * time.Millisecond
)

// A dropinPlayer plays one seeded script.
type dropinPlayer struct {
	*dropinRig
	random   *rand.Rand
	mode     string
	eager    bool
	callback bool // an OnPartitionsRevoked commits through the client that it is given
	open     func() dropinClient
	began    time.Time

	cl     dropinClient
	next   map[int32]int // index in want
	polled []*kgo.Record // since the last assignment
}

func TestDropinDifferential(t *testing.T) {
	for mode := range dropinModes {
		for seed := range *dropinSeeds {
			t.Run(fmt.Sprintf("%s/seed=%d", mode, seed), func(t *testing.T) {
				dropinCompare(t, func(r *dropinRig, open func(...kgo.Opt) dropinClient, note func(string, ...any)) {
					r.fill("in", 2, 18)
					p := &dropinPlayer{dropinRig: r, random: rand.New(rand.NewPCG(uint64(seed), uint64(len(mode)+int(mode[0])))), mode: mode, eager: seed%2 == 0, callback: seed%4 >= 2}
					p.open = func() dropinClient { return open(p.options()...) }
					p.play(note)
				})
			})
		}
	}
}

func (p *dropinPlayer) options() []kgo.Opt {
	opts := dropinGroup(dropinModes[p.mode], kgo.AutoCommitInterval(3*dropinSlot), kgo.HeartbeatInterval(3*time.Second),
		kgo.FetchMaxWait(500*time.Millisecond))
	if p.eager {
		opts = append(opts, dropinProtocols["eager"])
	}
	if p.callback {
		opts = append(opts, kgo.OnPartitionsRevoked(func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
			commit := cl.CommitUncommittedOffsets
			if p.mode == "marks" { // see OnPartitionsRevoked in docs/franz-go.md
				commit = cl.CommitMarkedOffsets
			}
			if err := commit(ctx); err != nil {
				p.t.Error(err)
			}
		}))
	}
	return opts
}

func (p *dropinPlayer) play(note func(string, ...any)) {
	steps := []func() string{
		p.poll, p.poll, p.poll, p.poll, p.poll, p.pollPaused, p.drain, p.mark, p.mark, p.commit, p.commit, p.seek, p.seek, p.rebalance, p.reopen,
	}
	for i := range 40 {
		p.began = time.Now()
		step := steps[p.random.IntN(len(steps))]
		if i == 0 {
			step = p.reopen
		}
		did := step()
		p.waitUntil(dropinLooks)
		note("%d. %s: group %v, committed %v, uncommitted %v, marked %v", i, did, p.show(p.commits("g")),
			p.show(p.cl.CommittedOffsets()["in"]), p.show(p.cl.UncommittedOffsets()["in"]), p.show(p.cl.MarkedOffsets()["in"]))
		p.waitUntil(dropinSlot)
	}
	p.cl.Close()
	note("closed: group %v", p.show(p.commits("g")))
}

func (p *dropinPlayer) waitUntil(d time.Duration) {
	if time.Since(p.began) > d {
		p.t.Fatalf("a step took %v", time.Since(p.began))
	}
	time.Sleep(d - time.Since(p.began))
}

// show leaves out a commit of the start, where the embedded client can make one: see
// Client.CommitMarkedOffsets in docs/franz-go.md.
func (p *dropinPlayer) show(offsets map[int32]kgo.EpochOffset) string {
	if p.mode != "marks" || !p.callback {
		return fmt.Sprint(offsets)
	}
	offsets = maps.Clone(offsets)
	maps.DeleteFunc(offsets, func(_ int32, o kgo.EpochOffset) bool { return o == kgo.EpochOffset{Epoch: -1, Offset: 0} })
	return fmt.Sprint(offsets)
}

func (p *dropinPlayer) moveTo(partition int32, offset int64) {
	p.next[partition], _ = slices.BinarySearchFunc(p.want[partition], offset, func(r *kgo.Record, o int64) int { return int(r.Offset - o) })
}

// take checks n records of one partition.
func (p *dropinPlayer) take(partition int32, n int) {
	got := polltest.Take(p.t, p.cl, n)
	polltest.Equal(p.t, polltest.Records{partition: p.want[partition][p.next[partition]:][:n]}, got)
	p.next[partition] += n
	p.polled = append(p.polled, got[partition]...)
}

// poll pauses the other partition, and takes its last record alone, so that the
// previous poll ends at the same offset however a client cuts its polls.
func (p *dropinPlayer) poll() string {
	partition := p.random.Int32N(2)
	n := min(1+p.random.IntN(25), len(p.want[partition])-p.next[partition])
	if n == 0 {
		return p.seek()
	}
	other := map[string][]int32{"in": {1 - partition}}
	paused := p.cl.PauseFetchPartitions(other)
	defer p.cl.ResumeFetchPartitions(other)
	p.take(partition, n-1)
	p.take(partition, 1)
	return fmt.Sprintf("poll %d of %d with %v paused", n, partition, paused)
}

func (p *dropinPlayer) pollPaused() string {
	paused := p.cl.PauseFetchTopics("in")
	defer p.cl.ResumeFetchTopics("in")
	return fmt.Sprintf("poll with %v paused gives %q", paused, dropinQuiet(p.cl, time.Second))
}

func (p *dropinPlayer) drain() string {
	for partition, records := range p.want {
		p.next[partition] = len(records)
	}
	return "drain gives " + dropinQuiet(p.cl, 2*time.Second)
}

// recent returns one of the last records polled, or none.
func (p *dropinPlayer) recent() ([]*kgo.Record, dropinOffsets) {
	if len(p.polled) == 0 {
		return nil, nil
	}
	r := p.polled[len(p.polled)-1-p.random.IntN(min(len(p.polled), 4))]
	return []*kgo.Record{r}, dropinOffsets{"in": {r.Partition: dropinAfter(r)}}
}

func (p *dropinPlayer) mark() string {
	records, offsets := p.recent()
	if p.random.IntN(2) == 0 {
		p.cl.MarkCommitRecords(records...)
	} else {
		p.cl.MarkCommitOffsets(offsets)
	}
	return fmt.Sprint("mark ", offsets)
}

func (p *dropinPlayer) commit() string {
	ctx := p.t.Context()
	records, offsets := p.recent()
	done := make(chan error, 1)
	onDone := func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, _ *kmsg.OffsetCommitResponse, err error) { done <- err }
	switch p.random.IntN(5) {
	case 0:
		if p.mode != "marks" && p.random.IntN(2) == 0 {
			return fmt.Sprint("the embedded client's CommitUncommittedOffsets ", dropinEmbedded(p.cl).CommitUncommittedOffsets(ctx))
		}
		return fmt.Sprint("CommitUncommittedOffsets ", p.cl.CommitUncommittedOffsets(ctx))
	case 1:
		return fmt.Sprint("CommitMarkedOffsets ", p.cl.CommitMarkedOffsets(ctx))
	case 2:
		return fmt.Sprint("CommitRecords ", offsets, p.cl.CommitRecords(ctx, records...))
	case 3:
		p.cl.CommitOffsetsSync(ctx, offsets, onDone)
		return fmt.Sprint("CommitOffsetsSync ", offsets, <-done)
	}
	p.cl.CommitOffsets(ctx, offsets, onDone)
	return fmt.Sprint("CommitOffsets ", offsets, <-done)
}

func (p *dropinPlayer) seek() string {
	partition := p.random.Int32N(2)
	to := dropinAfter(p.want[partition][p.random.IntN(len(p.want[partition]))])
	if p.random.IntN(3) == 0 {
		to.Epoch = -1
	}
	p.cl.SetOffsets(dropinOffsets{"in": {partition: to}})
	p.moveTo(partition, to.Offset)
	return fmt.Sprint("seek ", partition, to)
}

func (p *dropinPlayer) resume() {
	p.polled, p.next = nil, make(map[int32]int)
	for partition, commit := range p.commits("g") {
		p.moveTo(partition, commit.Offset)
	}
}

func (p *dropinPlayer) rebalance() string {
	p.cl.ForceRebalance()
	if time.Sleep(time.Second); p.eager {
		p.resume()
	}
	return "rebalance"
}

func (p *dropinPlayer) reopen() string {
	if p.cl != nil {
		p.cl.Close()
	}
	p.resume()
	p.waitUntil(dropinOpens)
	p.cl = p.open()
	return "reopen"
}
