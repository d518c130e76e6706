package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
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
	broker.FillTiered(t, "in", partitions, records)
	ctx, admin := polltest.Context(t), broker.Admin()
	broker.CreateTopic(t, "out", 2)
	start := func(id string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Args[0], "-brokers", broker.Addr, "-dir", broker.TierDir, "-from", "in", "-to", "out", "-id", id, "-batch", "10")
		cmd.Env, cmd.Stderr = append(os.Environ(), "RUN_AS_EXAMPLE=1"), new(bytes.Buffer)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return cmd
	}
	// Each transaction raises the producer's epoch.
	inTransaction := func(id string, after int16) {
		polltest.Eventually(t, id+" is in a transaction", func() bool {
			described, _ := admin.DescribeTransactions(ctx, id)
			return described[id].State == "Ongoing" && described[id].ProducerEpoch > after
		})
	}
	// The victim starts first, or the others could leave it nothing to do.
	victim := start("victim")
	inTransaction("victim", 0)
	others := []*exec.Cmd{start("b"), start("c")}
	inTransaction("victim", 20)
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
