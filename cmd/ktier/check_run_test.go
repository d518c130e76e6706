package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
)

var allEstimates = flag.Bool("estimates", false, "compare check's estimate with a real run for every topic of the corpora")

// checked puts "check" before the command's subcommand.
func (c command) checked() command { return command{append([]string{"check"}, c.args...), c.env} }

func TestCheckTakesARunsCommandLine(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 4)
	w.addTopic("refunds", 1, 1)
	wantSpans := func(cmd command, want string) {
		t.Helper()
		var got []string
		for _, p := range reportOf[consumer.Report](cmd.with("--format", "json").run(t).want(0)).Partitions {
			got = append(got, fmt.Sprint(p.Topic, " ", p.From, p.Until))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q: got %q, want %q", cmd.args, got, want)
		}
	}
	dir := t.TempDir()
	consume := w.consume.with("--fallback", "off", "--stall-timeout", "1m", "--metrics-listen", "127.0.0.1:0", "--format", `%o\n`)
	wantSpans(consume.checked().with("--topic", "refunds", "-n", "5"), "events 0 420, refunds 0 120")
	consume.as("check").with("--topic", "refunds").run(t).want(0).prints("events-0", "refunds-0", "OK")

	for _, saver := range [][]string{{"--checkpoint", filepath.Join(dir, "checkpoint")}, {"--group", "g"}} {
		wantSpans(consume.with(saver...).checked(), "events 0 420")
		consume.with(saver...).with("-n", "123").run(t).want(0)
		wantSpans(consume.with(saver...).checked(), "events 123 420")
	}

	planned := w.source.as("plan").with("--topic", "events", "--shards", "2", "--until", "400").run(t).want(0)
	shard := w.source.with("--plan", writeFile(t, planned.stdout), "--shard", "1")
	second := fmt.Sprint("events ", reportOf[consumer.Plan](planned).Shards[1].Ranges[0].From, 400)
	for _, cmd := range []command{
		shard,
		shard.as("export").with("--to", filepath.Join(dir, "export"), "--format", "jsonl", "--file-size", "1MiB"),
		shard.as("copy").with("--to-brokers", w.Addrs()[0], "--to-topic", "replay"),
	} {
		wantSpans(cmd.checked(), second)
		wantSpans(cmd.as("check"), second)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 || w.Topic("replay") != nil {
		t.Errorf("check wrote something: the folder has %v", left)
	}

	must(t, w.topic.Partitions()[0].DeleteSegment(w.topic.Partitions()[0].Segments()[1].ID))
	w.alone("check").run(t).want(1).prints("Problem (hole)")
	w.alone("check").with("--skip-holes").run(t).want(0).prints("100-199", "OK")
	must(t, w.topic.Partitions()[0].SetLogStart(300))
	shard.checked().run(t).want(1, "--allow-loss")
	wantSpans(shard.checked().with("--allow-loss"), "events 300 400")
}

var storageRequests = regexp.MustCompile(`storage requests: ([\d,]+) \((\d+) retries, (\d+) races`)

// wantEstimate compares check's estimate with the requests that the run then makes. Only
// check is given the flags in slowed.
func wantEstimate(t *testing.T, run command, slowed ...string) {
	t.Helper()
	estimate := float64(reportOf[consumer.Report](run.checked().with(slowed...).with("--format", "json").run(t).want(0)).Requests)
	summary := storageRequests.FindStringSubmatch(run.with("--format", "none").run(t).want(0).stderr)
	var counts [3]float64
	_, err := fmt.Sscan(strings.ReplaceAll(strings.Join(summary[1:], " "), ",", ""), &counts[0], &counts[1], &counts[2])
	must(t, err)
	made := counts[0] - counts[1] - counts[2]
	if t.Logf("estimated %v, made %v", estimate, made); math.Abs(estimate-made) > made/5+3 {
		t.Errorf("%q: estimated %v requests, and the run says %s)", run.args, estimate, summary[0])
	}
}

// eachWay calls fn with each way to locate segments that the cluster allows, at both isolation levels.
func eachWay(t *testing.T, cluster *embedded.Cluster, fn func(t *testing.T, flags ...string)) {
	for _, level := range isolations {
		t.Run("broker/"+level, func(t *testing.T) { fn(t, "--isolation", level, "--brokers", cluster.Addrs()[0], "--until", "end") })
		t.Run("no broker/"+level, func(t *testing.T) { fn(t, "--isolation", level, "--no-broker", "--abort-undecided") })
	}
}

func TestCheckEstimatesTheRequestsOfTheCorpora(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	for _, name := range corpus.Names {
		c := corpus.Load(t, name)
		cluster, cmd := recorded.Start(t, c, embedded.Options{}), consumeCorpus(t, c).with("--storage", folderURL(t, c))
		for _, topic := range c.Topics {
			if *allEstimates && topic.Name != "recreated" || slices.Contains([]string{"orders.v1-eu", "txn"}, topic.Name) {
				t.Run(name+"/"+topic.Name, func(t *testing.T) {
					eachWay(t, cluster, func(t *testing.T, flags ...string) { wantEstimate(t, cmd.with("--topic", topic.Name).with(flags...)) })
				})
			}
		}
	}
}

// Here a segment takes many requests, and the rate keeps check's sample to a part of the log.
func TestCheckEstimatesTheRequestsOfLargeSegments(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 3, 0)
	for i, segmentBytes := range []int{8 << 20, 4 << 20, 40 << 10} {
		p := w.topic.Partitions()[i]
		for round := range []int{160, 80, 10}[i] {
			w.write(p, 7, 100)
			must(t, p.Append(batchtest.Marker(p.State().End, 0, 7, firstMillis, round%4 > 0)))
		}
		must(t, p.Tier(embedded.TierOptions{SegmentBytes: segmentBytes}))
	}
	cmd := ktier("consume", "--storage", w.StorageURL(), "--topic", "events", "--memory", "8MiB")
	eachWay(t, w.Cluster, func(t *testing.T, flags ...string) {
		t.Parallel()
		wantEstimate(t, cmd.with(flags...), "--storage-rate", "2MiB/s")
	})
	wantEstimate(t, cmd.with("--no-broker", "--stamped", "2026-01-10..", "--from", "start"))
}

// With no metadata topic, check describes only some of a long partition's segments.
func TestCheckEstimatesTheRequestsOfManyListedSegments(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	w := newWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent}, 1, 0)
	w.write(w.topic.Partitions()[0], 0, 5000)
	must(t, w.topic.Partitions()[0].Tier(embedded.TierOptions{SegmentBytes: 1}))
	wantEstimate(t, w.consume.with("--until", "end"), "--storage-rate", "512KiB/s")
}
