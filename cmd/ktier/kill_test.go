package main

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
)

const killPartitions, killRecords = 6, 5000

// A pacer reads processes' output only while the test waits for something, and then
// only a few lines at a time, so that they are still at work when the test acts.
type pacer struct {
	t       *testing.T
	permits []chan struct{} // one for each process that is held back; a value lets it print a line
	wg      sync.WaitGroup

	mu      sync.Mutex
	results map[*process]result
}

func newPacer(t *testing.T) *pacer {
	pc := &pacer{t: t, results: make(map[*process]result)}
	t.Cleanup(pc.drain)
	return pc
}

func (pc *pacer) start(cmd command) *process {
	p, permits := cmd.start(pc.t), make(chan struct{}, 3)
	pc.permits = append(pc.permits, permits)
	pc.wg.Go(func() {
		for range permits {
			p.next()
		}
		r := p.wait()
		pc.mu.Lock()
		defer pc.mu.Unlock()
		pc.results[p] = r
	})
	return p
}

// until lets each process print a few more lines each time that it checks a condition.
func (pc *pacer) until(what string, holds func() bool) {
	pc.t.Helper()
	polltest.Eventually(pc.t, what, func() bool {
		for _, permits := range pc.permits {
			for range cap(permits) - len(permits) {
				permits <- struct{}{}
			}
		}
		return holds()
	})
}

// drain reads the rest of each process's output.
func (pc *pacer) drain() {
	for _, permits := range pc.permits {
		close(permits)
	}
	pc.permits = nil
	pc.wg.Wait()
}

// finish checks that all but the victim succeed, and that between them they
// printed every record.
func (pc *pacer) finish(victim *process) (repeats int) {
	t := pc.t
	pc.drain()
	seen := make(map[[2]int64]bool)
	for p, r := range pc.results {
		if p == victim {
			r.want(-1)
		} else {
			r.want(0, "by fallback: 0 records")
		}
		for partition, records := range parse(r) {
			for _, record := range records {
				if string(record.Value) != fmt.Sprint(partition, record.Offset, padding) {
					t.Fatalf("offset %d of partition %d has the value %.20q", record.Offset, partition, record.Value)
				}
				seen[[2]int64{int64(partition), record.Offset}] = true
				repeats++
			}
		}
	}
	if len(seen) != killPartitions*killRecords {
		t.Fatalf("%d of %d records were printed", len(seen), killPartitions*killRecords)
	}
	t.Logf("%d records were printed again", repeats-len(seen))
	return repeats - len(seen)
}

func TestLoginsAndKillsOnRealKafka(t *testing.T) {
	broker := realkafka.Start(t, realkafka.Options{TLS: true, ClientCAFile: keytoolFile(t, "ca.pem"), Properties: map[string]string{"group.min.session.timeout.ms": "1000"}})
	broker.CreateTieredTopic(t, "events", killPartitions, 1<<20)
	producer, err := kgo.NewClient(append(broker.Opts(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(32<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	must(t, err)
	defer producer.Close()
	for partition := range int32(killPartitions) {
		var records []*kgo.Record
		for offset := range killRecords {
			records = append(records, &kgo.Record{Topic: "events", Partition: partition, Value: []byte(fmt.Sprint(partition, offset, padding))})
		}
		must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	}
	for partition := range int32(killPartitions) {
		broker.WaitTiered(t, "events", partition, killRecords/2)
	}
	broker.Allow(t, kadm.OpRead, realkafka.Topic("*"))
	source := ktier("consume", "--brokers", broker.UserAddr, "--tls-ca", broker.CAFile, "--sasl", "scram-sha-512", "--sasl-user", broker.User,
		"--storage", "file://"+broker.TierDir, "--layout", "kafka-local", "--topic", "events").withEnv("KTIER_SASL_PASSWORD=" + broker.Password)
	consume := source.with("--format", "json", "--fallback", "off", "--memory", "2MiB", "--trust-pipe")

	t.Run("refusals", func(t *testing.T) {
		consume.withEnv("KTIER_SASL_PASSWORD=wrong").run(t).want(1, "SASL_AUTHENTICATION_FAILED")
		consume.with("--group", "g").run(t).want(1, "GROUP_AUTHORIZATION_FAILED")
	})

	t.Run("token", func(t *testing.T) { tokenLogin(t, broker) })
	t.Run("properties", func(t *testing.T) { loginsFromProperties(t, broker) })

	t.Run("group", func(t *testing.T) {
		broker.Allow(t, kadm.OpRead, realkafka.Group("g"))
		member, pc := consume.with("--group", "g", "--session-timeout", "4s", "--until", "end"), newPacer(t)
		printed := func(ps ...*process) {
			for _, p := range ps {
				pc.until("each member to print", func() bool { return p.stdout.String() != "" })
			}
		}
		victim := pc.start(member)
		printed(victim, pc.start(member), pc.start(member))
		pc.until("a commit in each partition", func() bool {
			commits, _ := broker.Admin().FetchOffsets(t.Context(), "g")
			return len(commits["events"]) == killPartitions
		})
		victim.signal(os.Kill)
		printed(pc.start(member))
		pc.finish(victim)

		commits, err := broker.Admin().FetchOffsets(t.Context(), "g")
		must(t, err)
		for partition := range int32(killPartitions) {
			if at := commits["events"][partition].At; at != killRecords {
				t.Errorf("partition %d is committed at %d", partition, at)
			}
		}
	})

	t.Run("shard", func(t *testing.T) {
		plan := writeFile(t, source.as("plan").with("--shards", "4").run(t).want(0).stdout)
		checkpoint, pc := writeFile(t, ""), newPacer(t)
		first := consume.with("--plan", plan, "--shard", "0", "--checkpoint", checkpoint)
		victim := pc.start(first)
		pc.until("progress in the checkpoint", func() bool { return savedFrom(checkpoint) > 300 })
		victim.signal(os.Kill)
		pc.drain()
		saved, printed := savedFrom(checkpoint), parse(pc.results[victim]).Count()

		pc.start(first)
		for shard := 1; shard < 4; shard++ {
			pc.start(consume.with("--plan", plan, "--shard", fmt.Sprint(shard)))
		}
		if repeats := pc.finish(victim); repeats > printed-int(saved) {
			t.Errorf("%d records were printed again, though %d of %d were in the checkpoint", repeats, saved, printed)
		}
	})
}
