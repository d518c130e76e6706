package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/job/topiccopy"
	"github.com/ktier/ktier/remotereader"
)

// This file has what users do with a copy's target, on real Kafka.

// killMidway kills a slow run as soon as it has added to its target.
func killMidway(t *testing.T, broker *realkafka.Broker, cmd command, target string) {
	before, p := sumOfEnds(t, broker, target), cmd.with("--storage-rate", "200KiB/s", "--memory", "1MiB").start(t)
	polltest.Eventually(t, "the copy writes", func() bool { return sumOfEnds(t, broker, target) > before })
	p.signal(os.Kill).wait().want(-1)
}

// restoreWithNoSnapshot finishes a copy that was killed, and then moves a group to a time.
func restoreWithNoSnapshot(t *testing.T, broker *realkafka.Broker) {
	const segments, resumeAt = 10, 873
	w := newWorld(t, embedded.Options{}, 1, 0)
	w.addTopic("orders", 2, segments)
	cmd := ktier("copy", "--no-broker", "--storage", w.StorageURL(), "--topic", "orders", "--to-brokers", broker.Addr, "--to-partitions", "6")
	killMidway(t, broker, cmd, "orders")
	cmd.run(t).want(0)

	// These are the requests of kafka-consumer-groups.sh --reset-offsets --to-datetime.
	found := broker.OffsetsAfter(t, "orders", firstMillis+resumeAt*60_000)
	commits, err := broker.Admin().CommitOffsets(t.Context(), "billing", kadm.ListedOffsets{"orders": found}.Offsets())
	must(t, err)
	must(t, commits.Error())
	member, err := kgo.NewClient(append(broker.Opts(), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))...)
	must(t, err)
	defer member.Close()
	got := polltest.Take(t, member, 2*(segments*segmentOffsets-resumeAt))
	for partition := range int32(2) {
		wantOffsets(t, withSourceOffsets(got[partition]), resumeAt, segments*segmentOffsets)
	}
	if sum := sumOfEnds(t, broker, "orders"); len(found) != 6 || sum != 2*segments*segmentOffsets {
		t.Errorf("the topic has %d partitions and %d offsets", len(found), sum)
	}
}

// copyAndExpire copies 100 days of small records, and then keeps a week of them.
func copyAndExpire(t *testing.T, broker *realkafka.Broker) {
	const perDay, records = 24, 100 * 24
	w, now := newWorld(t, embedded.Options{}, 1, 0), time.Now()
	p := w.topic.Partition(0)
	for hoursAgo := records; hoursAgo > 0; hoursAgo-- {
		stamp := now.Add(-time.Duration(hoursAgo) * time.Hour).UnixMilli()
		must(t, p.Append(batchtest.Batch{BaseOffset: p.State().End, Records: []batchtest.Record{{Timestamp: stamp}}}.Bytes()))
	}
	w.source.as("copy").with("--topic", "events", "--from", "20", "--to-brokers", broker.Addr, "--to-topic", "expiring").run(t).want(0)
	setConfig(t, broker, "expiring", "retention.ms", fmt.Sprint((7 * 24 * time.Hour).Milliseconds()))
	var left int64
	polltest.Eventually(t, "at most the week and one segment.ms are left", func() bool {
		starts, _ := broker.Admin().ListStartOffsets(t.Context(), "expiring")
		left = records - starts["expiring"][0].Offset
		return left <= 16*perDay
	})
	if left < 7*perDay-1 {
		t.Errorf("only %d records are left", left)
	}
}

// copyThrottled has the broker make the copy wait for longer than its stall timeout.
func copyThrottled(t *testing.T, broker *realkafka.Broker) {
	const records = 40
	w := newWorld(t, embedded.Options{}, 1, 0)
	p := w.topic.Partition(0)
	for i := range records {
		value := make([]byte, 22_000)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(value)
		must(t, p.Append(batchtest.Batch{BaseOffset: p.State().End, Records: []batchtest.Record{{Timestamp: firstMillis, Value: value}}}.Bytes()))
	}
	quotas, err := broker.Admin().AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("slow")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 50_000}},
	}})
	must(t, err)
	must(t, quotas[0].Err)
	w.source.as("copy").with("--topic", "events", "--from", "20", "--to-topic", "throttled", "--stall-timeout", "5s",
		"--to-command-config", properties(t, "bootstrap.servers="+broker.Addr, "client.id=slow")).run(t).want(0, "throttles", "copied 40 records")
	if end := sumOfEnds(t, broker, "throttled"); end != records {
		t.Errorf("the target ends at offset %d", end)
	}
}

// copyToATrimmedTarget leaves only the broker's memory of the producer to say what a killed run wrote.
func copyToATrimmedTarget(t *testing.T, broker *realkafka.Broker) {
	w := newWorld(t, embedded.Options{}, 1, 10)
	cmd := w.source.as("copy").with("--topic", "events", "--to-brokers", broker.Addr, "--to-topic", "shared", "--append", "ours")
	killMidway(t, broker, cmd, "shared")
	other, err := kgo.NewClient(broker.Opts()...)
	must(t, err)
	defer other.Close()
	theirs, err := other.ProduceSync(t.Context(), &kgo.Record{Topic: "shared"}).First()
	must(t, err)
	var trim kadm.Offsets
	trim.AddOffset("shared", 0, theirs.Offset+1, -1)
	deleted, err := broker.Admin().DeleteRecords(t.Context(), trim)
	must(t, err)
	must(t, deleted.Error())
	cmd.run(t).want(0)
	wantOffsets(t, withSourceOffsets(polltest.Oracle(t, broker.Opts(), "shared", false)[0]), theirs.Offset, 10*segmentOffsets+20)
}

// copyFromVersion1 finishes copies as the first release left them when it was killed: with the
// progress in testdata, the records that it counts, and more in a transaction that is still open.
func copyFromVersion1(t *testing.T, broker *realkafka.Broker) {
	w := newWorld(t, embedded.Options{}, 1, 10)
	plan := w.source.as("plan").with("--topic", "events", "--shards", "1", "--isolation", "read_uncommitted").run(t).want(0).stdout
	plan = regexp.MustCompile(`"topic_id": ?"[^"]*",`).ReplaceAllString(plan, "") // so that its digest is the sample's
	for _, c := range []struct {
		name, key string
		flags     []string
	}{
		{"bounds", "job", []string{"--topic", "events", "--from", "0", "--until", "-24h", "--stamped", "2026-01-02.."}},
		{"plan", "job:shard=0", []string{"--plan", writeFile(t, plan)}},
	} {
		target := "begun-with-" + c.name
		createTopic(t, broker, target, "retention.ms=-1")
		cmd := w.source.as("copy").with("--to-brokers", broker.Addr, "--to-topic", target).with(c.flags...)
		sample, err := os.ReadFile("../../job/topiccopy/internal/progress/testdata/progress-v1-" + c.name + ".json")
		must(t, err)
		var topics kadm.TopicDetails
		polltest.Eventually(t, "the topic exists", func() bool {
			topics, _ = broker.Admin().ListTopics(t.Context(), target)
			return topics.Has(target)
		})
		ids := strings.NewReplacer("SOURCE", w.topic.ID().String(), "TARGET", remotereader.UUID(topics[target].ID).String())
		id := "ktier-copy:" + target + ":" + c.key
		old, err := kgo.NewClient(append(broker.Opts(), kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))...)
		must(t, err)
		defer old.Close()
		transact := func(from, until int64, progress string) {
			records := []*kgo.Record{{Topic: topiccopy.ProgressTopic, Key: []byte(id), Value: []byte(progress)}}
			for offset := from; offset < until; offset++ {
				records = append(records, &kgo.Record{Topic: target, Timestamp: time.UnixMilli(firstMillis + offset*60_000), Value: fmt.Append(nil, offset, padding)})
			}
			must(t, old.BeginTransaction())
			must(t, old.ProduceSync(t.Context(), records...).FirstErr())
		}
		var copied int64
		_, err = fmt.Sscan(regexp.MustCompile(`"records":(\d+)`).FindStringSubmatch(string(sample))[1], &copied)
		must(t, err)
		transact(0, copied, ids.Replace(string(sample)))
		must(t, old.EndTransaction(t.Context(), kgo.TryCommit))
		transact(copied, copied+50, "not committed")

		cmd.run(t).want(0, "an earlier release", fmt.Sprintf("after %d records", copied))
		cmd.run(t).want(0, "already finished")
		wantOffsets(t, withSourceOffsets(polltest.Oracle(t, broker.Opts(), target, true)[0]), 0, 10*segmentOffsets+20)
	}
}

// copyPastTheLastSequence keeps offsets with a sequence that wraps in the padding, as it does after
// two billion. kfake wraps one too early.
func copyPastTheLastSequence(t *testing.T, broker *realkafka.Broker) {
	w := newWorld(t, embedded.Options{}, 1, 10)
	must(t, w.topic.Partition(0).SetLogStart(905))
	createTopic(t, broker, "wrapping", "max.message.bytes=2000", "compression.type=zstd")
	cmd := w.source.as("copy").with("--topic", "events", "--keep-offsets", "--to-brokers", broker.Addr, "--to-topic", "wrapping")
	cmd.run(t).want(1, "compression.type=producer")
	setConfig(t, broker, "wrapping", "compression.type", "producer")

	client, err := kgo.NewClient(append(broker.Opts(), kgo.ConsumeTopics(topiccopy.ProgressTopic))...)
	must(t, err)
	defer client.Close()
	var stored *kgo.Record
	for stored == nil || string(stored.Key) != "ktier-copy:wrapping:job" {
		stored = polltest.Take(t, client, 1)[0][0]
	}
	edited := strings.Replace(string(stored.Value), `"padded":true`, fmt.Sprint(`"padded":true,"sequence":`, math.MaxInt32-300), 1)
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: stored.Topic, Key: stored.Key, Value: []byte(edited)}).FirstErr())
	cmd.run(t).want(0, "copied 115 records")
	wantOffsets(t, polltest.Oracle(t, broker.Opts(), "wrapping", false)[0], 905, 1020)
}
