package main

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/exported"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/storeservers"
	"github.com/ktier/ktier/remotereader"
)

var allExports = flag.Bool("all-exports", false, "export every recorded topic at both levels and in both formats, and kill each run until one finishes")

// usualExports are the topics that are exported without that flag, each with its format.
var usualExports = map[string]string{"orders.v1-eu": "parquet", "txn": "parquet", "append-time": "parquet", "once-compacted": "jsonl"}

// exportCorpus is the command line for a recording, apart from where it is.
func exportCorpus(t *testing.T, c *corpus.Cluster) command {
	cmd := consumeCorpus(t, c).as("export")
	cmd.args[slices.Index(cmd.args, "json")] = "parquet"
	return cmd
}

// killAtRandom kills a run soon after it has changed the destination a random number of times. It
// reports whether the run was still going.
func killAtRandom(t *testing.T, cmd command, random *rand.Rand, changes func() int) bool {
	goal, p, done := changes()+1+random.IntN(8), cmd.start(t), make(chan result)
	go func() { done <- p.wait() }()
	for {
		select {
		case r := <-done:
			if r.status != -1 {
				r.want(0)
			}
			return r.status == -1
		case <-time.After(time.Duration(random.IntN(1000)) * time.Microsecond):
			if changes() >= goal {
				_ = p.cmd.Process.Kill() // it may have ended
			}
		}
	}
}

// changesIn counts the files in a folder and its state, drafts included.
func changesIn(dir string) func() int {
	return func() int {
		state, _ := os.ReadDir(filepath.Join(dir, "_ktier"))
		return len(exported.Names(dir)) + len(state)
	}
}

// wantCorpus compares rows with what the Java consumer read.
func wantCorpus(t *testing.T, c *corpus.Cluster, topic corpus.Topic, committed bool, rows exported.Rows) {
	t.Helper()
	for _, p := range topic.Partitions {
		records, want := rows.Of(p.ID), c.Expected(topic.Name, p.ID, committed)
		for i := range min(len(records), len(want)) {
			records[i].LeaderEpoch = want[i].LeaderEpoch // which an export has no column for
		}
		must(t, c.CheckParsed(topic.Name, p.ID, committed, 0, math.MaxInt64, records))
	}
	for _, row := range rows {
		if want := c.TimestampType(topic.Name, row.Partition); row.TimestampType != want {
			t.Fatalf("offset %d has timestamp type %d, want %d", row.Offset, row.TimestampType, want)
		}
	}
}

// checkKilledExports kills exports of a recording's topics, finishes them, and reads them with
// each reader that is installed.
func checkKilledExports(t *testing.T, c *corpus.Cluster, base command) {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random, kills := rand.New(rand.NewPCG(seed, 0)), 0
	type finished struct {
		dir       string
		topic     corpus.Topic
		committed bool
	}
	byFormat := make(map[string][]finished)
	export := func(topic corpus.Topic, committed bool, format string) {
		dir := t.TempDir()
		cmd := base.with("--topic", topic.Name, "--isolation", isolations[committed], "--format", format, "--to", dir)
		for i := 0; *allExports || i < 2; i++ {
			// Each run has its own size of file, and so would cut the partitions elsewhere.
			if !killAtRandom(t, cmd.with("--file-size", fmt.Sprint(10+random.IntN(40), "KB")), random, changesIn(dir)) {
				break
			}
			kills++
			exported.Read(t, dir) // no file is broken
		}
		cmd.run(t).want(0, "the export is complete")
		wantCorpus(t, c, topic, committed, exported.Read(t, dir))
		wantNoDrafts(t, dir)
		byFormat[format] = append(byFormat[format], finished{dir, topic, committed})
	}
	for _, topic := range c.Topics {
		if format, ok := usualExports[topic.Name]; ok && !*allExports {
			export(topic, true, format)
		}
		for committed := range isolations {
			if *allExports {
				export(topic, committed, "parquet")
				export(topic, committed, "jsonl")
			}
		}
	}
	if t.Logf("%d runs were killed", kills); kills == 0 {
		t.Error("every run finished before it could be killed")
	}

	for _, reader := range []string{"pyarrow", "duckdb", "spark"} {
		for format, exports := range byFormat {
			t.Run(reader+"/"+format, func(t *testing.T) {
				var dirs []string
				for _, each := range exports {
					dirs = append(dirs, each.dir)
				}
				for i, rows := range readWith(t, reader, format, dirs...) {
					wantCorpus(t, c, exports[i].topic, exports[i].committed, rows)
				}
			})
		}
	}
}

// python returns the interpreter that has a reader. Spark is not part of CI.
func python(t *testing.T, reader string) string {
	variable := "KTIER_CLIENTS"
	if reader == "spark" {
		variable = "KTIER_SPARK"
	}
	if os.Getenv(variable) == "" && (os.Getenv("CI") != "true" || reader == "spark") {
		t.Skipf("%s is not set: see .ci/clients.sh", variable)
	}
	return filepath.Join(os.Getenv(variable), "bin", "python")
}

// readWith returns each folder's rows as a query engine reads them.
func readWith(t *testing.T, reader, format string, dirs ...string) (all []exported.Rows) {
	script, err := filepath.Abs("testdata/read_export.py")
	must(t, err)
	cmd := exec.CommandContext(t.Context(), python(t, reader), append([]string{"-B", script, reader, format}, dirs...)...)
	var stderr polltest.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir(), &stderr
	cmd.Env = append(cmd.Environ(), "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1", "SPARK_LOCAL_DIRS="+cmd.Dir,
		"PYSPARK_SUBMIT_ARGS=--master local[2] --conf spark.driver.host=127.0.0.1 --conf spark.ui.enabled=false pyspark-shell")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%.6000s", err, stderr.String())
	}
	var lines []byte
	for line := range bytes.Lines(out) {
		if len(line) > 1 {
			lines = append(lines, line...)
			continue
		}
		rows, err := exported.ParseLines(lines)
		must(t, err)
		all, lines = append(all, rows), nil
	}
	if len(all) != len(dirs) {
		t.Fatalf("%d of %d folders were read", len(all), len(dirs))
	}
	return all
}

func TestExportToEveryStore(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	c := corpus.Load(t, corpus.KafkaLocal)
	topic := c.Topic(t, "txn")
	cmd := exportCorpus(t, c).with("--brokers", recorded.Start(t, c, embedded.Options{}).Addrs()[0], "--storage", folderURL(t, c),
		"--topic", topic.Name, "--isolation", "read_committed")
	for _, server := range storeservers.All() {
		if !server.HasURL || strings.HasPrefix(server.Name, "real-") { // from which nothing would delete the files
			continue
		}
		t.Run(server.Name, func(t *testing.T) {
			bucket := server.Start(t, map[string][]byte{"out-of-it": nil})
			reader, cmd := remotereader.NewBucket(bucket.Store, remotereader.RetryPolicy{}), cmd.with("--to", bucket.URL("out")).withEnv(bucket.Env...)
			keys := func() (keys []string) {
				for page, err := range reader.List(t.Context(), remotereader.ListQuery{Prefix: "out/"}) {
					must(t, err)
					for _, object := range page.Objects {
						keys = append(keys, object.Key)
					}
				}
				return keys
			}
			killAtRandom(t, cmd.with("--file-size", "10KB"), rand.New(rand.NewPCG(1, 2)), func() int { return len(keys()) })
			other := cmd.with("--file-size", "30KB").start(t)
			cmd.with("--file-size", "20KB").run(t).want(0, "the export is complete")
			other.wait().want(0, "the export is complete")
			if r := cmd.run(t).want(0, "wrote 0 records"); !slices.Contains(keys(), "out/_SUCCESS") {
				t.Errorf("there is no _SUCCESS: %s", r.stderr)
			}
			cmd.with("--format", "jsonl").run(t).want(1, "other settings (--format parquet)")

			files := make(map[string][]byte)
			for _, key := range keys() {
				if name := strings.TrimPrefix(key, "out/"); name[0] != '_' {
					data, err := reader.ReadAll(t.Context(), key, 1<<30)
					must(t, err)
					files[name] = data
				}
			}
			wantCorpus(t, c, topic, true, exported.ReadFiles(t, files))

			// A server that ignored the condition would be warned of.
			fresh := cmd.with("--to", bucket.URL("other/"), "--until", "1").run(t).want(0)
			if strings.Contains(fresh.stderr, "warning") {
				t.Error(fresh.stderr)
			}
		})
	}
}
