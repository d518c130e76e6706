package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// savedFrom returns where a checkpoint's first range starts, or -1.
func savedFrom(path string) int64 {
	plan, err := consumer.ReadPlan(path)
	if err != nil {
		return -1
	}
	return plan.Shards[0].Ranges[0].From
}

func TestStoppedRunsResumeExactly(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 30)
	for name, cmd := range map[string]command{
		"checkpoint": w.consume.with("--checkpoint", writeFile(t, "")),
		"group":      w.consume.with("--group", "g"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := cmd.with("--from", "10", "--until", "end")
			var results []result
			for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
				p := cmd.start(t)
				p.read(100)
				results = append(results, p.signal(signal).wait().want(1, "interrupted before the end"))
			}
			results = append(results, cmd.run(t).want(0), cmd.run(t).want(0, "read 0 records"))
			wantOffsets(t, parse(results...)[0], 10, 3020)
		})
	}
}

func TestClosedPipe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 20)
	checkpoint := writeFile(t, "")
	for _, tc := range []struct {
		cmd    command
		status int
		saved  func() int64
	}{
		{w.consume.with("--until", "end", "--checkpoint", checkpoint), 1, func() int64 { return savedFrom(checkpoint) }},
		{w.consume.with("--group", "g"), 0, func() int64 { return w.committed("g") }},
	} {
		p := tc.cmd.start(t)
		p.read(500)
		must(t, p.pipe.Close())
		p.wait().want(tc.status)
		if saved, inPipe := tc.saved(), int64(70); saved == 0 || saved > 500+inPipe {
			t.Errorf("%v saved offset %d after 500 records were read", tc.cmd.args, saved)
		}
	}
}

func TestCheckpointOfSomethingElseIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 2, 2)
	planOf := func(shards string) string {
		return writeFile(t, w.source.as("plan").with("--topic", "events", "--shards", shards).run(t).want(0).stdout)
	}
	plan, ofShard, ofOne := planOf("4"), writeFile(t, ""), writeFile(t, "")
	w.consume.with("--plan", plan, "--shard", "1", "--checkpoint", ofShard).run(t).want(0)
	w.consume.with("--partitions", "0", "--until", "5", "--checkpoint", ofOne).run(t).want(0)

	w.consume.with("--plan", plan, "--shard", "0", "--checkpoint", ofShard).run(t).want(1, "is for shard 1, not shard 0")
	w.consume.with("--plan", planOf("6"), "--shard", "1", "--checkpoint", ofShard).run(t).want(1, "is not for shard 1")
	w.consume.with("--partitions", "0", "--checkpoint", ofShard).run(t).want(1, "is for shard 1")
	w.consume.with("--checkpoint", ofOne).run(t).want(1, "is for partitions 0 of topic events, not topic events")
	w.source.with("--topic", "other", "--partitions", "0", "--checkpoint", ofOne, "--trust-pipe").run(t).want(1, "not partitions 0 of topic other")
	w.consume.with("--checkpoint", plan).run(t).want(1, "a plan of 4 shards")
	w.consume.with("--plan", plan, "--shard", "0", "--checkpoint", plan).run(t).want(1, "the same file as --plan")
	w.consume.with("--plan", plan).run(t).want(1, "--shard from 0 to 3")
	w.consume.with("--plan", plan, "--shard", "4").run(t).want(1, "--shard from 0 to 3")

	must(t, w.DeleteTopic("events"))
	_, err := w.ScriptTopic("events", embedded.TopicOptions{Partitions: 2, ID: [16]byte{9}})
	must(t, err)
	w.consume.with("--plan", plan, "--shard", "0").run(t).want(1, "deleted and created again")
}

func TestOpenEndedCheckpointFindsNewPartitions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 0)
	_, err := w.CreateTopic("live", 1)
	must(t, err)
	produce := func(partition int32) {
		cl, err := kgo.NewClient(append(w.ClientOpts(), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
		must(t, err)
		defer cl.Close()
		if partition > 0 {
			_, err = kadm.NewClient(cl).CreatePartitions(t.Context(), 1, "live")
			must(t, err)
			cl.ForceMetadataRefresh()
		}
		must(t, cl.ProduceSync(t.Context(), &kgo.Record{Topic: "live", Partition: partition}).FirstErr())
	}
	cmd := w.source.with("--topic", "live", "--format", `%p %o\n`, "--checkpoint", writeFile(t, ""), "--trust-pipe")
	for partition := range int32(2) {
		produce(partition)
		p := cmd.start(t)
		p.read(1)
		if got := p.signal(os.Interrupt).wait().want(0).stdout; got != fmt.Sprintln(partition, 0) {
			t.Fatalf("run %d printed %q", partition, got)
		}
	}
}

func TestShardsAreTheTopicOnce(t *testing.T) {
	t.Parallel()
	for committed, level := range isolations {
		w := newWorld(t, embedded.Options{}, 2, 1)
		for i, p := range w.topic.Partitions() {
			for range 3 {
				must(t, p.Tier(embedded.TierOptions{}))
				w.write(p, 7, 50)
				_, err := p.Upload(p.State().TieredEnd, p.State().End-1, embedded.UploadOptions{})
				must(t, err)
				w.write(p, 7, 50)
				must(t, p.Append(batchtest.Marker(p.State().End, 0, 7, firstMillis, i == 0)))
			}
		}
		want := polltest.Oracle(t, w.ClientOpts(), "events", committed)
		w.ResetStats()
		source := w.source.with("--isolation", level)
		plan := writeFile(t, source.as("plan").with("--topic", "events", "--shards", "5").run(t).want(0, "in 5 shards").stdout)
		for _, p := range w.topic.Partitions() {
			w.write(p, 0, 50)
			must(t, p.Tier(embedded.TierOptions{}))
		}
		source.with("--plan", plan, "--shard", "0", "--isolation", isolations[!committed]).run(t).want(1, "was made for --isolation "+level)
		var results []result
		for shard := range 5 {
			results = append(results, w.source.with("--plan", plan, "--shard", fmt.Sprint(shard), "--format", `%p %o %v\n`).run(t).want(0))
		}
		for partition, records := range want {
			var expected, got strings.Builder
			for _, r := range records {
				fmt.Fprintf(&expected, "%d %d %s\n", partition, r.Offset, r.Value)
			}
			for _, r := range results {
				for line := range strings.Lines(r.stdout) {
					if strings.HasPrefix(line, fmt.Sprint(partition, " ")) {
						got.WriteString(line)
					}
				}
			}
			if got.String() != expected.String() {
				t.Errorf("%s: partition %d has %d bytes of output, want %d", level, partition, got.Len(), expected.Len())
			}
		}
		if s := w.Stats(); s.RemoteFetches != 0 {
			t.Errorf("the broker served the tier: %+v", s)
		}
	}
}

func TestHandWrittenPlan(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 3, 1)
	plan := writeFile(t, `{"version": 1, "shards": [{"ranges": [
		{"topic": "events", "partition": 0, "from": 5, "until": 8},
		{"topic": "events", "partition": 2, "from": 90}]}]}`)
	p := w.consume.with("--plan", plan).start(t)
	p.read(33)
	got := parse(p.signal(os.Interrupt).wait().want(0))
	wantOffsets(t, got[0], 5, 8)
	wantOffsets(t, got[2], 90, 120)

	cmd := w.noBroker().with("--plan", plan, "--checkpoint", writeFile(t, ""))
	wantOffsets(t, parse(cmd.run(t).want(0), cmd.run(t).want(0))[2], 90, 100)
}

func TestRefusedGroupIsFatal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{Kafka: []kfake.Opt{kfake.GroupMaxSessionTimeout(10 * time.Second)}}, 1, 1)
	w.consume.with("--group", "g", "--session-timeout", "1m").run(t).want(1, "INVALID_SESSION_TIMEOUT")
}
