package clients

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
)

const sparkVariable = "KTIER_SPARK"

// TestSpark runs the script of docs/tasks/backfill-from-spark.md, and reads its table back.
func TestSpark(t *testing.T) {
	if os.Getenv(sparkVariable) == "" {
		t.Skipf(`needs Spark: set %s to the folder that ".ci/clients.sh spark" prints`, sparkVariable)
	}
	for _, name := range corpus.Names {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, name)
			for committed, isolation := range isolations {
				t.Run(isolation, func(t *testing.T) {
					r.checkSpark(t, r.addr, committed, wholeSpans(r.corpus, committed, logEnds(r.corpus)))
				})
			}
			t.Run("no-broker", func(t *testing.T) {
				// With no broker, a trimmed log also gives records that the recording lacks.
				spans := slices.DeleteFunc(wholeSpans(r.corpus, true, r.bucketEnds[true]), func(s span) bool { return s.from > 0 })
				r.checkSpark(t, r.noBrokerAddr, true, spans)
			})
		})
	}
}

func (r *rig) checkSpark(t *testing.T, addr string, committed bool, spans []span) {
	var topics []string
	for _, s := range spans {
		topics = append(topics, s.topic)
	}
	home, scratch := os.Getenv(sparkVariable), t.TempDir()
	jars, err := filepath.Glob(filepath.Join(home, "jars", "*.jar"))
	must(t, err)
	script, err := filepath.Abs("testdata/spark_batch.py")
	must(t, err)
	job := replaceOnce(t, recipeBlock(t, "backfill-from-spark.md", "python"), "read_committed", isolations[committed])
	must(t, os.WriteFile(filepath.Join(scratch, "backfill.py"), []byte(job), 0o600))

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(home, "bin", "python"), "-B", script,
		"backfill.py", addr, strings.Join(slices.Compact(topics), ","), filepath.Join(scratch, "table"))
	var stderr polltest.Buffer
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = scratch, &stderr, time.Minute
	cmd.Env = append(cmd.Environ(), "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1", "SPARK_LOCAL_DIRS="+scratch,
		"PYSPARK_SUBMIT_ARGS=--master local[4] --driver-class-path "+strings.Join(jars, ":")+
			" --driver-java-options -XX:TieredStopAtLevel=1 --conf spark.driver.host=127.0.0.1 --conf spark.driver.bindAddress=127.0.0.1"+
			" --conf spark.ui.enabled=false pyspark-shell")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%.6000s", err, stderr.String())
	}

	first, rest, _ := bytes.Cut(out, []byte("\n"))
	if tasks, _ := strconv.Atoi(string(first)); tasks < 2*len(spans) {
		t.Errorf("%q tasks read %d partitions, which is too few to show that they were split", first, len(spans))
	}
	records, err := corpus.ParseJSON(rest)
	must(t, err)
	t.Logf("%s tasks read %d records of %d partitions", first, len(records), len(spans))
	r.addEpochs(records)
	r.checkAgainstJava(t, committed, spans, records)
}
