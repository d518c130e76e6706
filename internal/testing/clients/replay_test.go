package clients

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/gateway"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

const replayRecipe = "replay-into-a-service.md"

// recipeBlock returns the first block of code in a language on a page of docs/tasks.
func recipeBlock(t *testing.T, page, language string) string {
	_, rest, found := strings.Cut(readText(t, filepath.Join("../../../docs/tasks", page)), "```"+language+"\n")
	if !found {
		t.Fatalf("%s has no %s block", page, language)
	}
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n") // as git may check it out on Windows
}

// replaceOnce changes a setting in a recipe's code.
func replaceOnce(t *testing.T, code, old, replacement string) string {
	if n := strings.Count(code, old); n != 1 {
		t.Fatalf("the recipe has %q %d times", old, n)
	}
	return strings.Replace(code, old, replacement, 1)
}

// replay is the recipe's function, word for word.
func replay(ctx context.Context, reader remotereader.RemoteStorageReader, brokers []string, since time.Time, handle func(*kgo.Record) error) error {
	client, err := consumer.NewClient(reader,
		kgo.SeedBrokers(brokers...),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumerGroup("orders-replay"),
		kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(since.UnixMilli())), // until the group has a commit
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		consumer.ReportLoss(true), // fail if retention has deleted records that the replay needs
	)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	for {
		fetches := client.PollRecords(ctx, 1000)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if err := handle(r); err != nil {
				return err
			}
		}
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			return err
		}
		client.AllowRebalance()
	}
}

func TestReplayRecipe(t *testing.T) {
	t.Run("go", func(t *testing.T) {
		if !strings.Contains(readText(t, "replay_test.go"), recipeBlock(t, replayRecipe, "go")) {
			t.Fatalf("replay differs from the function in %s", replayRecipe)
		}
		cluster, all := startOrders(t)
		since := all[len(all)/4].Timestamp
		want := all[slices.IndexFunc(all, func(r *kgo.Record) bool { return !r.Timestamp.Before(since) }):]
		if len(want) == len(all) {
			t.Fatal("the start time leaves no record out")
		}

		// replayUntil returns what a service handles before it crashes on a record.
		errCrash := errors.New("the service crashed")
		replayUntil := func(last *kgo.Record) (got []*kgo.Record) {
			err := replay(polltest.Context(t), cluster.Reader(), cluster.Addrs(), since, func(r *kgo.Record) error {
				if got = append(got, r); r.Offset >= last.Offset {
					return errCrash
				}
				return nil
			})
			if !errors.Is(err, errCrash) {
				t.Fatalf("after %d records: %v", len(got), err)
			}
			return got
		}
		crash := len(want) / 2
		polltest.Equal(t, polltest.Records{0: want[:crash+1]}, polltest.Records{0: replayUntil(want[crash])})
		rest := replayUntil(want[len(want)-1])
		resumed := len(want) - len(rest)
		if resumed <= 0 || resumed > crash {
			t.Fatalf("it crashed on record %d, and resumed at %d", crash, resumed)
		}
		polltest.Equal(t, polltest.Records{0: want[resumed:]}, polltest.Records{0: rest})
	})

	t.Run("python", func(t *testing.T) {
		requireClients(t)
		cluster, want := startOrders(t)
		g, err := gateway.New(cluster.Reader(), gateway.Config{Brokers: cluster.ClientOpts()})
		must(t, err)
		defer g.Close()
		addr, err := g.Listen(t.Context(), gateway.Listener{Addr: "127.0.0.1:0"})
		must(t, err)

		// The service stops on a record in the middle, and then on the last, without handling either.
		var got []byte
		for _, stop := range []*kgo.Record{want[len(want)/2], want[len(want)-1]} {
			script := fmt.Sprintf(pythonHandler, stop.Offset) + replaceOnce(t, recipeBlock(t, replayRecipe, "python"), "127.0.0.1:9192", addr)
			cmd := exec.CommandContext(polltest.Context(t), filepath.Join(os.Getenv(clientsVariable), "bin", "python"), "-c", script)
			var stderr strings.Builder
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			if err != nil {
				t.Fatalf("%v\n%s", err, &stderr)
			}
			got = append(got, out...)
		}
		var lines []byte
		for _, r := range want[:len(want)-1] {
			lines = fmt.Appendln(lines, r.Offset, crc32.ChecksumIEEE(r.Value))
		}
		if !bytes.Equal(got, lines) {
			t.Errorf("the service handled %d records that are not the log's first %d", bytes.Count(got, []byte("\n")), len(want)-1)
		}
	})
}

const pythonHandler = `import sys, zlib
def handle(message):
    if message.offset() == %d:
        sys.exit()
    print(message.offset(), zlib.crc32(message.value()))
`

// startOrders returns a cluster and its committed records. The test fails if a broker
// then serves anything that is tiered.
func startOrders(t *testing.T) (*embedded.Cluster, []*kgo.Record) {
	cluster, err := demo.Start(t.Context(), embedded.Options{})
	must(t, err)
	t.Cleanup(cluster.Close)
	records := polltest.Oracle(t, cluster.ClientOpts(), demo.Topic, true)[0]
	cluster.ResetStats()
	t.Cleanup(func() {
		if remote, local := cluster.TieredBytesServed(); remote+local > 0 {
			t.Errorf("the broker served %d tiered bytes", remote+local)
		}
	})
	return cluster, records
}
