//go:build linux

package bench

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// idleFor is how long the broker is watched at rest, before each round of readers.
const idleFor = 3 * time.Second

type named struct {
	name string
	reader
}

func wanted(name string) bool { return regexp.MustCompile(*readersFlag).MatchString(name) }

// compare runs the readers in turn, several times over. Each round starts one reader further
// on, so that the same one does not always follow the pause.
func (r *rig) compare(b *testing.B, w *workload, readers ...named) *comparison {
	syscall.Sync() // or writing the workload back would run beside the readers
	if w.scale <= 1 {
		r.warm(b, w)
	}
	for _, each := range readers {
		if each.onPlugin != nil {
			readers = append(readers, named{each.name + withPlugin, *each.onPlugin})
		}
		if *baseFlag != "" && each.args[0] == r.command {
			each.name += baseline
			each.args = append([]string{*baseFlag}, r.completed(w, each)[1:]...)
			readers = append(readers, each)
		}
	}
	readers = slices.DeleteFunc(readers, func(each named) bool { return !wanted(each.name) })
	for i := range readers {
		each := &readers[i]
		if each.args[0] == r.command {
			each.args = r.completed(w, *each)
		}
		if strings.Contains(each.name, "broker") || each.around != nil { // a copy also goes through it
			r.measure(b, each.reader) // so that the broker's compiler has seen the path
		}
	}
	c := r.report.begin(w)
	for round := range *runsFlag {
		r.rest(b, c)
		for turn := range readers {
			each := readers[(round+turn)%len(readers)]
			c.add(each.name, r.measure(b, each.reader))
		}
	}
	return c
}

// rest notes what each broker uses with no reader.
func (r *rig) rest(b *testing.B, c *comparison) {
	before := map[int]time.Duration{r.broker.Pid: cpuOf(b, r.broker.Pid)}
	if r.plugin != nil {
		before[r.plugin.Pid] = cpuOf(b, r.plugin.Pid)
	}
	time.Sleep(idleFor)
	for pid, cpu := range before {
		c.idle[pid] = append(c.idle[pid], sample{wall: idleFor, brokerCPU: cpuOf(b, pid) - cpu})
	}
}

// measure runs a reader once, and adds what it cost the store, its broker and its gateway.
func (r *rig) measure(b *testing.B, each reader) sample {
	if each.around != nil {
		defer each.around(b)()
	}
	r.store.slowTail.Store(each.slowTail)
	defer r.store.slowTail.Store(false)
	broker, g := cmp.Or(each.broker, r.broker).Pid, each.gateway
	before := sample{requests: r.store.requests.Load(), sent: r.store.sent.Load(), brokerCPU: cpuOf(b, broker), storeCPU: cpuOf(b, os.Getpid())}
	if g != nil {
		before.gatewaySent, before.gatewayCPU = g.sent(b), cpuOf(b, g.pid)
	}
	s := each.run(b)
	s.requests, s.sent = r.store.requests.Load()-before.requests, r.store.sent.Load()-before.sent
	s.brokerPid, s.brokerCPU, s.storeCPU = broker, cpuOf(b, broker)-before.brokerCPU, cpuOf(b, os.Getpid())-before.storeCPU
	if g != nil {
		s.gatewayCPU, s.gatewaySent, s.gatewayPeak = cpuOf(b, g.pid)-before.gatewayCPU, g.sent(b)-before.gatewaySent, peakResident(g.pid)
	}
	return s
}

// completed adds the flags that most runs of the command share.
func (r *rig) completed(w *workload, each named) []string {
	args := slices.Clone(each.args)
	if !slices.Contains(args, "--brokers") {
		args = append(args, "--brokers", r.broker.Addr)
	}
	if *profileFlag != "" {
		args = append(args, "--cpuprofile", filepath.Join(*profileFlag, w.topic+" "+each.name+".prof"))
	}
	return args
}

// warm reads a workload's files into the page cache.
func (r *rig) warm(b *testing.B, w *workload) {
	_ = filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, _ error) error {
		if !strings.Contains(path, "/"+w.topic+"-") {
			return nil
		}
		if file, err := os.Open(path); err == nil { // the broker may be deleting it
			_, _ = io.Copy(io.Discard, file)
			must(b, file.Close())
		}
		return nil
	})
}
