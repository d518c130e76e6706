package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/upload"
)

func TestBoundsAndFormats(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 2, 3)
	must(t, w.topic.Partition(1).SetLogStart(30))
	one := w.consume.with("--partitions", "1")

	got := parse(one.with("--from", "2026-01-02 01:00", "--until", "2026-01-02T04:00:00+01:00").run(t).
		want(0, "--from 2026-01-02 01:00 was read as 2026-01-02T01:00:00Z", "was read as 2026-01-02T03:00:00Z"))
	wantOffsets(t, got[1], 60, 180)
	wantOffsets(t, got[0])
	wantOffsets(t, parse(one.with("--from", "35", "--until", "end").run(t).want(0))[1], 35, 320)
	wantOffsets(t, parse(one.with("--from", "20260102", "--until", "end").run(t).want(0, "for a time, write 2026-01-02T00:00:00Z"))[1])
	w.noBroker().with("--from", "1767312000").run(t).want(0, "for a time, write 2026-01-02T00:00:00Z")

	two := w.source.with("--topic", "events", "--partitions", "0", "--from", "99", "--until", "101")
	for format, want := range map[string]string{"": "99" + padding + "\n100" + padding + "\n", `%p:%o\n`: "0:99\n0:100\n", "none": ""} {
		cmd := two
		if format != "" {
			cmd = cmd.with("--format", format)
		}
		if got := cmd.run(t).want(0, "read 2 records").stdout; got != want {
			t.Errorf("--format %s printed %q", format, got)
		}
	}
	if s := w.Stats(); s.RemoteFetches+s.RemoteTimestampLookups != 0 {
		t.Errorf("the broker served the tier: %+v", s)
	}
}

func TestOffsetPastTheEndStartsAtTheEnd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	checkpoint := filepath.Join(t.TempDir(), "checkpoint")
	p := w.consume.with("--from", "5000", "--checkpoint", checkpoint).start(t)
	polltest.Eventually(t, "the move to the end", func() bool { return savedFrom(checkpoint) == 120 })
	w.write(w.topic.Partition(0), 0, 10)
	p.read(10)
	wantOffsets(t, parse(p.signal(os.Interrupt).wait().want(0))[0], 120, 130)
}

func TestMistakesFailAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 3, 1)
	w.source.with("--topic", "evnets").run(t).want(1, `no topic "evnets"`)
	w.source.as("plan").with("--topic", "evnets", "--shards", "2").run(t).want(1, `no topic "evnets"`)
	w.consume.with("--partitions", "0,3").run(t).want(1, "no partition 3, only 0-2")
	w.noBroker().with("--partitions", "7").run(t).want(1, "no partition 7, only 0-2")
	w.noBroker().with("--layout", "kafka-local").run(t).want(1, "the layout")
	w.consume.with("--checkpoint", filepath.Join(t.TempDir(), "no", "such")).run(t).want(1, "--checkpoint: cannot write")

	// Nothing answers on a connection's own end, and no other test can take its port.
	conn, err := net.Dial("tcp", w.Addrs()[0])
	must(t, err)
	defer conn.Close()
	dead := conn.LocalAddr().(*net.TCPAddr)
	ktier("consume", "--brokers", dead.String(), "--storage", w.StorageURL(), "--topic", "events").run(t).want(1, "connecting to "+dead.String())
	w.consume.with("--brokers", dead.String(), "--until", "1").run(t).want(0)

	w.Deny("events", embedded.DenyRead)
	w.consume.run(t).want(1, "TOPIC_AUTHORIZATION_FAILED")
	w.Deny("events", embedded.DenyDescribe)
	w.consume.run(t).want(1, "TOPIC_AUTHORIZATION_FAILED")
	w.Allow("events")

	w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
		if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
			metadata.Brokers[0].Port = int32(dead.Port)
		}
	})
	w.consume.run(t).want(1, dead.String())
}

func TestFallback(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 8, 2)
	for _, p := range w.topic.Partitions() {
		w.Store().Delete(p.Segments()[1].Keys[0])
	}
	cmd := w.consume.with("--until", "end")
	r := cmd.run(t).want(0, "falls back to the broker", "and 3 more switches to fallback (missing)", "by fallback: 800 records", "8 missing")
	for _, p := range w.topic.Partitions() {
		wantOffsets(t, parse(r)[p.ID().Index], 0, 220)
	}

	cmd = cmd.with("--partitions", "0")
	r = cmd.with("--fallback", "off").run(t).want(1, w.topic.Partition(0).Segments()[1].Keys[0], "at offset 100")
	wantOffsets(t, parse(r)[0], 0, 100)
}

func TestStall(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 2)
	w.DenyBucket()
	w.FailRemoteReads(kerr.UnknownServerError)
	cmd := w.consume.with("--until", "end", "--check-period", "200ms")
	patient := cmd.start(t)
	cmd.with("--stall-timeout", "100ms").run(t).want(1, "no progress for 100ms", "denied", "and from the broker")

	polltest.Eventually(t, "a warning", func() bool { return strings.Contains(patient.stderr.String(), "and from the broker") })
	w.RepairBucket()
	wantOffsets(t, parse(patient.wait().want(0, "back on storage"))[0], 0, 220)
}

func TestRetentionOvertakesARun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 3)
	plan := writeFile(t, w.source.as("plan").with("--topic", "events", "--shards", "1").run(t).want(0).stdout)
	must(t, w.topic.Partition(0).SetLogStart(150))
	cmd := w.consume.with("--plan", plan, "--checkpoint", writeFile(t, ""))
	for range 2 { // the checkpoint must not hide the loss from the next run
		wantOffsets(t, parse(cmd.run(t).want(1, "offsets 0 to 149 of events-0", "--allow-loss"))[0])
	}
	wantOffsets(t, parse(cmd.with("--allow-loss").run(t).want(0, "warning: offsets 0 to 149", "150 lost"))[0], 150, 320)
}

func TestTruncationIsALoss(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	cmd, p := w.consume.with("--checkpoint", writeFile(t, "")), w.topic.Partition(0)
	first := cmd.start(t)
	first.read(120)
	first.signal(os.Interrupt).wait().want(0)
	must(t, p.Elect(embedded.Election{Unclean: true, TruncateTo: 110}))
	w.write(p, 0, 30)
	for range 2 {
		wantOffsets(t, parse(cmd.run(t).want(1, "lost records", "--allow-loss"))[0])
	}
	last := cmd.with("--allow-loss").start(t)
	last.read(30)
	wantOffsets(t, parse(last.signal(os.Interrupt).wait().want(0, "warning", "lost records"))[0], 110, 140)
}

func TestWithNoBrokerOnePartitionDoesNotStopTheRest(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 3, 8)
	holed, open := w.topic.Partition(0), w.topic.Partition(1)
	must(t, holed.DeleteSegment(holed.Segments()[1].ID))
	w.write(open, 7, 10)
	w.write(open, 0, 10)
	_, err := open.Upload(800, 839, embedded.UploadOptions{})
	must(t, err)

	cmd := w.noBroker().with("--isolation", "read-committed", "--memory", "1MiB", "--checkpoint", writeFile(t, ""))
	got := parse(cmd.run(t).want(1, "--skip-holes", "events-1 at offset 820", "--abort-undecided"))
	wantOffsets(t, got[0], 0, 100)
	wantOffsets(t, got[1], 0, 820)
	wantOffsets(t, got[2], 0, 800)

	got = parse(cmd.with("--skip-holes", "--abort-undecided").run(t).want(0, "offsets 100 to 199 of events-0", "10 aborted"))
	wantOffsets(t, got[0], 200, 800)
	wantOffsets(t, got[1], 830, 840)
	wantOffsets(t, got[2])
}

func TestPinterest(t *testing.T) {
	t.Parallel()
	for _, bits := range []int{0, 3} {
		w := newWorld(t, embedded.Options{Metadata: embedded.Sidecar, Layout: upload.Pinterest{Prefix: "base", Cluster: "main", EntropyBits: bits}}, 2, 2)
		dir := t.TempDir()
		for _, key := range w.Store().Keys() {
			data, _ := w.Store().Get(key)
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, key)), 0o700))
			must(t, os.WriteFile(filepath.Join(dir, key), data, 0o600))
		}
		flags := []string{"--layout", "pinterest", "--entropy-bits", fmt.Sprint(bits), "--until", "end"}
		wantOffsets(t, parse(w.consume.with(flags...).run(t).want(0))[1], 0, 220)
		wantOffsets(t, parse(w.noBroker().with(flags...).with("--storage", "file://"+dir+"/base/main/").run(t).want(0))[1], 0, 200)
	}
}
