package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/exported"
)

func TestTheRecipeForOneDayToParquet(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/tasks/day-to-parquet.md")
	must(t, err)
	w := newWorld(t, embedded.Options{}, 1, 0)
	orders, err := w.ScriptTopic("orders", embedded.TopicOptions{})
	must(t, err)
	const day = 24 * 60 // offsets
	w.write(orders.Partition(0), 0, day+60)
	must(t, orders.Partition(0).Tier(embedded.TierOptions{}))

	dir := t.TempDir()
	run := func(t *testing.T, program, script string) string {
		cmd := exec.CommandContext(t.Context(), program, "-c", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"),
			"BROKERS="+w.Addrs()[0], "STORAGE="+w.StorageURL())
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	run(t, "sh", string(shellBlock.FindSubmatch(page)[1]))
	wantOffsets(t, exported.Read(t, filepath.Join(dir, "orders", "2026-01-02")).Of(0), 0, day)
	t.Run("pyarrow", func(t *testing.T) {
		script := regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(page)[1]
		if out := run(t, python(t, "pyarrow"), string(script)); !strings.Contains(out, "1440 records") {
			t.Error(out)
		}
	})
}

func TestTheArgumentsOfTheKubernetesJob(t *testing.T) {
	t.Parallel()
	job, err := os.ReadFile("../../deploy/export-job.yaml")
	must(t, err)
	w, dir := newWorld(t, embedded.Options{}, 1, 1), t.TempDir()
	plan := writeFile(t, w.source.as("plan").with("--topic", "events", "--shards", "2").run(t).want(0).stdout)
	for shard := range 2 {
		pod := strings.NewReplacer("$(BROKERS)", w.Addrs()[0], "$(STORAGE)", w.StorageURL(), "$(DESTINATION)", dir, "$(SHARD)", strconv.Itoa(shard),
			"/plan/plan.json", plan, "0.0.0.0:9464", "127.0.0.1:0")
		var cmd command
		for _, arg := range regexp.MustCompile(`(?m)^ +- (export|--.*)$`).FindAllSubmatch(job, -1) {
			cmd = cmd.with(pod.Replace(string(arg[1])))
		}
		cmd.run(t).want(0, `"records_written"`)
	}
	if wantOffsets(t, exported.Read(t, dir).Of(0), 0, 120); !complete(dir) {
		t.Error("there is no _SUCCESS")
	}
}
