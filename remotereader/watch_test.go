package remotereader_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

// These tests run on synctest's clock, so their times are exact.
const (
	firstByte = 30 * time.Millisecond
	usualRate = 90_000_000
)

var usual = memstore.Fault{Delay: firstByte, Rate: usualRate}

// readMany returns the times of all the reads, in rising order.
func (r *rig) readMany(workers, each int, size int64) []time.Duration {
	times := make([]time.Duration, workers*each)
	var wg sync.WaitGroup
	for mine := range slices.Chunk(times, each) {
		wg.Go(func() {
			for i := range mine {
				var err error
				if mine[i], err = r.read(0, size); err != nil {
					r.t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	slices.Sort(times)
	return times
}

func TestOneInAHundredLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, each, size = 32, 50, 64 << 10
		r := newRig(t, remotereader.RetryPolicy{}, func(request int64) memstore.Fault {
			f := usual
			if request%100 == 0 {
				f.Delay += 2 * time.Second
			}
			return f
		})
		times := r.readMany(workers, each, size)
		delay := times[len(times)-1] - times[0]
		ratio := float64(r.memory.BytesRead()) / (workers * each * size)
		t.Logf("worst delay %v, %d races, %.4f of the bytes asked for", delay, r.stats.Races.Load(), ratio)
		if delay >= 100*time.Millisecond || ratio > 1.02 {
			t.Error("want a delay under 100ms and at most 1.02 of the bytes")
		}
	})
}

func TestRace(t *testing.T) {
	const warmUp = 3
	late := memstore.Fault{Delay: 2 * time.Second}
	for _, c := range []struct {
		name       string
		faults     []memstore.Fault // of the slow request and its rivals
		races      int64
		delay      time.Duration // at most
		extraBytes int64         // at most
	}{
		{"late answer", []memstore.Fault{late}, 1, 61 * time.Millisecond, 0},
		{"stall in the body", []memstore.Fault{{Delay: firstByte, Rate: usualRate, At: 1 << 20, Stall: true}}, 1, 130 * time.Millisecond, 1},
		{"trickle", []memstore.Fault{{Delay: firstByte, Rate: 1_000_000}}, 1, 100 * time.Millisecond, 50_000},
		{"half speed", []memstore.Fault{{Delay: firstByte, Rate: usualRate / 2}}, 0, 50 * time.Millisecond, 0},
		{"first request wins", []memstore.Fault{{Delay: 70 * time.Millisecond, Rate: usualRate}}, 1, 41 * time.Millisecond, 0},
		{"rival is late too", []memstore.Fault{late, late}, 2, 250 * time.Millisecond, 0},
		{"rival fails", []memstore.Fault{late, {Err: remotereader.ErrDenied}}, 2, 250 * time.Millisecond, 0},
		{"winner is cut", []memstore.Fault{late, {Delay: firstByte, At: 1 << 20, Cut: true}}, 1, 100 * time.Millisecond, 1},
		{"winner stalls", []memstore.Fault{late, {Delay: firstByte, At: 1000, Stall: true}}, 2, 190 * time.Millisecond, 1},
	} {
		bubble(t, c.name, func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{}, func(request int64) memstore.Fault {
				if i := int(request - warmUp); i >= 0 && i < len(c.faults) {
					return c.faults[i]
				}
				return usual
			})
			normal := r.readMany(1, warmUp, objectSize)[0]
			delay := r.readMany(1, 1, objectSize)[0] - normal
			extra := r.memory.BytesRead() - (warmUp+1)*objectSize
			if races := r.stats.Races.Load(); races != c.races || delay > c.delay || extra > c.extraBytes {
				t.Errorf("%d races, delay %v, %d extra bytes; want %d, %v and %d", races, delay, extra, c.races, c.delay, c.extraBytes)
			}
		})
	}
}

func TestRacesAreCapped(t *testing.T) {
	for name, delay := range map[string]func(request int64) time.Duration{
		"store turns slow": func(request int64) time.Duration {
			if request < 100 {
				return firstByte
			}
			return 20 * firstByte
		},
		"a third are late": func(request int64) time.Duration {
			if rand.New(rand.NewPCG(1, uint64(request))).IntN(3) == 0 {
				return time.Second
			}
			return firstByte
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{}, func(request int64) memstore.Fault { return memstore.Fault{Delay: delay(request)} })
			reads := int64(len(r.readMany(32, 40, 100)))
			if races := r.stats.Races.Load(); races == 0 || races > 12+reads/25 {
				t.Errorf("%d races in %d reads", races, reads)
			}
		})
	}
}

func TestDisableRacing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, remotereader.RetryPolicy{DisableRacing: true}, script(usual, memstore.Fault{Delay: 2 * time.Second}))
		if times := r.readMany(1, 2, 100); times[1] != 2*time.Second || r.stats.Requests.Load() != 2 {
			t.Errorf("%d requests took %v", r.stats.Requests.Load(), times)
		}
	})
}
