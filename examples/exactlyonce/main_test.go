package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/polltest"
	"github.com/ktier/ktier/internal/realkafka"
)

const partitions, records = 6, 9000

// TestMain lets the test run this binary as the example.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_EXAMPLE") != "" {
		main()
		return
	}
	m.Run()
}

func TestKillAndJoinOnRealKafka(t *testing.T) {
	broker := realkafka.Start(t, realkafka.Options{Properties: map[string]string{
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
	}})
	fill(t, broker)
	ctx, admin := polltest.Context(t), broker.Admin()
	if _, err := admin.CreateTopic(ctx, 2, 1, nil, "out"); err != nil {
		t.Fatal(err)
	}
	start := func(id string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Args[0], "-brokers", broker.Addr, "-dir", broker.TierDir, "-from", "in", "-to", "out", "-id", id, "-batch", "10")
		cmd.Env, cmd.Stderr = append(os.Environ(), "RUN_AS_EXAMPLE=1"), new(bytes.Buffer)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return cmd
	}
	victim, others := start("victim"), []*exec.Cmd{start("b"), start("c")}

	polltest.Eventually(t, "the victim is in a transaction, and not its first", func() bool {
		described, _ := admin.DescribeTransactions(ctx, "victim")
		return described["victim"].State == "Ongoing" && described["victim"].ProducerEpoch > 20
	})
	if err := victim.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if victim.Wait() == nil {
		t.Fatal("the victim finished before it was killed")
	}
	var logs string
	for _, cmd := range append(others, start("newcomer")) {
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd.Args, err, cmd.Stderr)
		}
		logs += fmt.Sprint(cmd.Stderr)
	}
	if t.Log(logs); strings.Count(logs, "done, with 0 records") == 3 {
		t.Error("nothing came from storage")
	}

	polltest.Eventually(t, "no transaction is open", func() bool {
		open, err := admin.ListTransactions(ctx, nil, []string{"Ongoing", "PrepareCommit", "PrepareAbort"})
		return err == nil && len(open) == 0
	})
	times := make(map[string]int)
	for _, partition := range polltest.Oracle(t, broker.Opts(), "out", true) {
		for _, r := range partition {
			times[string(r.Value)]++
		}
	}
	for i := range records {
		if n := times[fmt.Sprintf("%060d", i)]; n != 1 {
			t.Fatalf("record %d is in the output %d times", i, n)
		}
	}
	t.Logf("%d records were written and aborted", polltest.Oracle(t, broker.Opts(), "out", false).Count()-records)
}

// fill writes numbered records to the tiered topic "in", and waits until most
// are in the tier alone.
func fill(t *testing.T, broker *realkafka.Broker) {
	broker.CreateTieredTopic(t, "in", partitions, 16<<10)
	producer, err := kgo.NewClient(append(broker.Opts(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(4<<10))...)
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	var input []*kgo.Record
	for i := range records {
		input = append(input, &kgo.Record{Topic: "in", Partition: int32(i % partitions), Value: fmt.Appendf(nil, "%060d", i)})
	}
	if err := producer.ProduceSync(t.Context(), input...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for partition := range int32(partitions) {
		broker.WaitTiered(t, "in", partition, records/partitions/2)
	}
}
