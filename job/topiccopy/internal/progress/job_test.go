package progress

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

func TestStoredProgressOpens(t *testing.T) {
	settings := input.Selection{Topic: "orders", Isolation: "read_committed", Bounds: job.Bounds{From: job.Start(), Until: job.Bound{Kind: job.AtEnd}}}
	settings.StampedFrom = job.Bound{Kind: job.AtTime, Value: 1767312000000}
	for _, name := range []string{"progress-v1.json", "progress-v2.json"} {
		data, err := os.ReadFile("testdata/" + name)
		must(t, err)
		p, err := parseProgress(data)
		must(t, err)
		left, err := json.Marshal(p.RangesLeft())
		must(t, err)
		const want = `[{"topic":"orders","topic_id":"AQAAAAAAAAAAAAAAAAAAAA","partition":1,"from":52,"until":320,"leader_epoch":3,` +
			`"isolation":"read_committed","stamped":{"from":"2026-01-02T00:00:00Z"}}]`
		if string(left) != want || p.Settings != settings || p.TargetTopicID != (remotereader.UUID{2}) || p.Records != 150 || p.Find(0).Bytes != 13200 {
			t.Errorf("%s is %+v with %s left", name, p, left)
		}
		if written, _ := json.Marshal(p); p.Version == Version && !bytes.Equal(written, bytes.TrimSpace(data)) {
			t.Errorf("%s is written as %s", name, written)
		}
	}
	if _, err := parseProgress([]byte(`{"version":3}`)); err == nil || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("a later version gave %v", err)
	}
}

func TestSequencesWrapAsKafkasDo(t *testing.T) {
	last := target.Sequence(math.MaxInt32)
	p := Job{Partitions: []Partition{{Sequence: last - 1, Pending: []PendingBatch{{Sequence: last - 1, Records: 5, From: 5}, {Sequence: 3, Records: 1}}}}}
	part := &p.Partitions[0]
	if p.Pass(part, part.Pending[0]); part.Sequence != 3 || p.Records != 5 || len(part.Pending) != 1 || last.Since(0) != -1 {
		t.Errorf("got %+v", p)
	}
}

func TestABatchFromAfterATruncationMovesThePartitionBack(t *testing.T) {
	p := Job{Partitions: []Partition{{Until: 200}}}
	part := &p.Partitions[0]
	p.Pass(part, PendingBatch{Records: 100, From: 100, LeaderEpoch: new(int32(1))})
	if p.Pass(part, PendingBatch{Sequence: 100, Records: 10, From: 90, LeaderEpoch: new(int32(2))}); part.From != 90 || *part.LeaderEpoch != 2 {
		t.Errorf("got %+v", part)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
