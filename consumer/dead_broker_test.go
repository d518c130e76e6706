package consumer_test

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
)

func TestPlanAndCheckWaitOnlyForAnElection(t *testing.T) {
	const alias = "seed.invalid:9092" // reaches a broker, but none advertises it
	calls := map[string]func(*world, []kgo.Opt) error{
		"NewPlan": func(w *world, opts []kgo.Opt) error {
			_, err := consumer.NewPlan(w.Context(), w.reader(), 2, opts...)
			return err
		},
		"Check": func(w *world, opts []kgo.Opt) error {
			report, err := consumer.Check(w.Context(), w.reader(), opts...)
			return errors.Join(err, report.Err())
		},
	}
	for name, tc := range map[string]struct {
		allDead, viaAlias bool
		electAfter        time.Duration
		want              string // in the error
		within            time.Duration
	}{
		"the leader is replaced":        {electAfter: 20 * time.Second, within: 30 * time.Second},
		"the leader is not replaced":    {want: "no leader answered within 1m0s", within: 70 * time.Second},
		"all are dead":                  {allDead: true, want: "connecting to", within: time.Second},
		"all advertise a wrong address": {allDead: true, viaAlias: true, want: "the address that it advertises", within: 10 * time.Second},
	} {
		for caller, call := range calls {
			t.Run(name+"/"+caller, func(t *testing.T) {
				inWorld(t, embedded.Options{Brokers: 3}, 1, func(w *world) {
					w.fill(2)
					addrs, dead := w.Addrs(), w.p.State().Leader
					seeds := []string{addrs[dead], addrs[(dead+1)%3], addrs[(dead+2)%3]}
					if tc.viaAlias {
						seeds = []string{alias}
					}
					var refusals atomic.Int64
					dialer := kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
						if addr == alias {
							return w.Dial(ctx, network, addrs[0])
						}
						if tc.allDead || addr == addrs[dead] {
							refusals.Add(1)
							return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
						}
						return w.Dial(ctx, network, addr)
					})
					if tc.electAfter > 0 {
						defer time.AfterFunc(tc.electAfter, func() {
							if err := w.p.Elect(embedded.Election{Leader: (dead + 1) % 3}); err != nil {
								w.Error(err)
							}
						}).Stop()
					}
					began := time.Now()
					err := call(w, []kgo.Opt{kgo.SeedBrokers(seeds...), dialer, kgo.ConsumeTopics(worldTopic)})
					if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
						w.Errorf("got %v, want %q", err, tc.want)
					}
					if took := time.Since(began); took < tc.electAfter || took > tc.within || refusals.Load() == 0 {
						w.Errorf("it took %v, and met %d refusals", took, refusals.Load())
					}
				})
			})
		}
	}
}
