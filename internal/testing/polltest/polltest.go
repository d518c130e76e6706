// Package polltest polls consumers in tests, and compares what they return with
// what plain franz-go reads from a broker.
package polltest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
)

// Patience is how long a test waits for something that should happen.
const Patience = 2 * time.Minute

// ToEnd bounds a client at the log end.
var ToEnd = consumer.Until(kgo.NewOffset().AtEnd())

// Records are those of one topic, by partition.
type Records map[int32][]*kgo.Record

// Add appends a poll's records.
func (rs Records) Add(fetches kgo.Fetches) {
	fetches.EachRecord(func(r *kgo.Record) { rs[r.Partition] = append(rs[r.Partition], r) })
}

// Count returns the number of records.
func (rs Records) Count() (n int) {
	for _, records := range rs {
		n += len(records)
	}
	return n
}

// Context ends with the test, or after Patience.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	tb.Cleanup(cancel)
	return ctx
}

// Isolation returns the option for an isolation level.
func Isolation(committed bool) kgo.Opt {
	if committed {
		return kgo.FetchIsolationLevel(kgo.ReadCommitted())
	}
	return kgo.FetchIsolationLevel(kgo.ReadUncommitted())
}

// NewClient returns a client that is closed with the test.
func NewClient(tb testing.TB, reader remotereader.RemoteStorageReader, base []kgo.Opt, opts ...kgo.Opt) *consumer.Client {
	tb.Helper()
	cl, err := consumer.NewClient(reader, slices.Concat(base, opts)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(cl.CloseAllowingRebalance)
	return cl
}

// UntilError polls until the first error, and returns it with the records before it.
func UntilError(tb testing.TB, cl *consumer.Client) (Records, error) {
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	got := make(Records)
	for {
		fetches := cl.PollFetches(ctx)
		got.Add(fetches)
		if err := fetches.Err(); err != nil {
			return got, err
		}
	}
}

// Drain polls a bounded client to its end, and fails the test on any error.
func Drain(tb testing.TB, cl *consumer.Client) Records {
	tb.Helper()
	got, err := UntilError(tb, cl)
	if !errors.Is(err, consumer.ErrDone) {
		tb.Fatalf("after %d records: %v\n%+v", got.Count(), err, cl.Stats())
	}
	return got
}

// A Poller is a consumer.Client or a kgo.Client.
type Poller interface {
	PollRecords(ctx context.Context, limit int) kgo.Fetches
}

// Take polls exactly n records, and fails the test on any error.
func Take(tb testing.TB, cl Poller, n int) Records {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	got := make(Records)
	for got.Count() < n {
		fetches := cl.PollRecords(ctx, n-got.Count())
		if got.Add(fetches); fetches.Err() != nil {
			tb.Fatalf("after %d of %d records: %v", got.Count(), n, fetches.Err())
		}
	}
	return got
}

// Oracle reads a whole topic with plain franz-go. Each partition must end in a
// record or a marker, and have no open transaction.
func Oracle(tb testing.TB, base []kgo.Opt, topic string, committed bool) Records {
	tb.Helper()
	cl, err := kgo.NewClient(append(slices.Clone(base), kgo.ConsumeTopics(topic), Isolation(committed),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))...)
	if err != nil {
		tb.Fatal(err)
	}
	defer cl.Close()
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	starts, startErr := kadm.NewClient(cl).ListStartOffsets(ctx, topic)
	ends, endErr := kadm.NewClient(cl).ListEndOffsets(ctx, topic)
	if err := errors.Join(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		tb.Fatal(err)
	}
	left := make(map[int32]int64)
	for partition, end := range ends[topic] {
		if end.Offset > starts[topic][partition].Offset {
			left[partition] = end.Offset
		}
	}
	want := make(Records)
	for len(left) > 0 {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			tb.Fatalf("plain franz-go, with %v to go: %v", left, err)
		}
		fetches.EachRecord(func(r *kgo.Record) {
			if !r.Attrs.IsControl() {
				want[r.Partition] = append(want[r.Partition], r)
			}
			if r.Offset+1 >= left[r.Partition] {
				delete(left, r.Partition)
			}
		})
	}
	return want
}

// FirstOpenTransaction uses plain franz-go to find the first offset of a
// transaction that has no marker before end. It returns end if there is none.
func FirstOpenTransaction(tb testing.TB, base []kgo.Opt, topic string, partition int32, end int64) int64 {
	tb.Helper()
	cl, err := kgo.NewClient(append(slices.Clone(base), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))...)
	if err != nil {
		tb.Fatal(err)
	}
	defer cl.Close()
	open := map[int64]int64{-1: end}
	for ctx := Context(tb); ; {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			tb.Fatal(err)
		}
		for r := range fetches.RecordsAll() {
			switch _, began := open[r.ProducerID]; {
			case r.Offset >= end:
				return slices.Min(slices.Collect(maps.Values(open)))
			case r.Attrs.IsControl():
				delete(open, r.ProducerID)
			case r.Attrs.IsTransactional() && !began:
				open[r.ProducerID] = r.Offset
			}
		}
	}
}

// Diff names the first difference between two sets of records, or returns nil.
func Diff(want, got Records) error {
	for partition := range got {
		if len(want[partition]) == 0 && len(got[partition]) > 0 {
			return fmt.Errorf("partition %d: offset %d is extra", partition, got[partition][0].Offset)
		}
	}
	for partition, wanted := range want {
		have := got[partition]
		for i := range min(len(wanted), len(have)) {
			w, g := *wanted[i], *have[i]
			if w.Context, g.Context = nil, nil; w.Offset != g.Offset {
				return fmt.Errorf("partition %d: offset %d came where %d was due", partition, g.Offset, w.Offset)
			}
			if !reflect.DeepEqual(w, g) {
				return fmt.Errorf("partition %d: offset %d differs:\nwant %+v\ngot  %+v", partition, w.Offset, w, g)
			}
		}
		if len(have) < len(wanted) {
			return fmt.Errorf("partition %d: offset %d and %d more are missing", partition, wanted[len(have)].Offset, len(wanted)-len(have)-1)
		}
		if len(have) > len(wanted) {
			return fmt.Errorf("partition %d: offset %d is extra", partition, have[len(wanted)].Offset)
		}
	}
	return nil
}

// Equal fails the test if the records differ.
func Equal(tb testing.TB, want, got Records) {
	tb.Helper()
	if err := Diff(want, got); err != nil {
		tb.Fatal(err)
	}
}

// Eventually waits for a condition, and fails the test after Patience.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
