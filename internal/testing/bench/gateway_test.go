//go:build linux

package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

// BenchmarkGateway reads with franz-go's default settings, from the broker and through ktier
// serve. It prints its own table; run it with -benchtime 1x.
func BenchmarkGateway(b *testing.B) {
	r := newRig(b)
	defer r.report.print()
	for _, w := range []workload{
		{topic: "1KiB", partitions: 1, recordBytes: 1024},
		{topic: "16x1KiB", partitions: 16, recordBytes: 1024},
		{topic: "untiered", partitions: 1, recordBytes: 1024, untiered: true},
	} {
		b.Run(w.topic, func(b *testing.B) {
			w := r.load(b, w)
			addr, pid := r.serve(b)
			client := role{Name: "franz-go", FetchBytes: 1 << 20}
			direct := r.role(b, w, client)
			client.Brokers = addr
			r.compare(b, w, named{broker1, direct}, named{"through the gateway", r.role(b, w, client)})
			r.report.notes = append(r.report.notes, fmt.Sprintf("The gateway on %s: %d MiB resident at most, and %.1f s of CPU a run.",
				w.topic, peakResident(pid)>>20, cpuOf(b, pid).Seconds()/float64(*runsFlag)))
		})
	}
}

// serve runs a gateway until the benchmark ends. Fallback is off, so a read that finishes
// proves that storage served every tiered record.
func (r *rig) serve(b *testing.B) (addr string, pid int) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	addr = free.Addr().String()
	must(b, free.Close())
	cmd := exec.CommandContext(b.Context(), r.command, "serve", "--listen", addr, "--brokers", r.broker.Addr,
		"--storage", r.store.s3URL(""), "--layout", "kafka-local", "--fallback", "off")
	cmd.Env, cmd.Stderr = slices.Concat(os.Environ(), cloudEnv), os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	must(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() }) // which reports the cancellation
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	must(b, err)
	defer client.Close()
	polltest.Eventually(b, "the gateway listens", func() bool { return client.Ping(context.Background()) == nil })
	return addr, cmd.Process.Pid
}
