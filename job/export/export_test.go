package export

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/datafile"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/job/target"
	"github.com/ktier/ktier/internal/testing/exported"
	"github.com/ktier/ktier/job"
)

var seeds = flag.Uint64("seeds", 60, "how many histories of runs to try")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A topic is the offsets that have a record, by partition.
type topic [][]int64

// topicName would hide a file whose name began with it.
const topicName = "_events"

func record(partition int32, offset int64) *kgo.Record {
	return &kgo.Record{
		Topic: topicName, Partition: partition, Offset: offset, LeaderEpoch: int32(offset / 10), Timestamp: time.UnixMilli(offset),
		Value: fmt.Appendf(nil, "%d %d %0100d", partition, offset, 0),
	}
}

func planOf(shards ...[]consumer.Range) func(context.Context) (consumer.Plan, error) {
	var plan consumer.Plan
	for _, ranges := range shards {
		plan.Shards = append(plan.Shards, consumer.Shard{Ranges: ranges})
	}
	return func(context.Context) (consumer.Plan, error) { return plan, nil }
}

func between(partition int32, from, until int64) consumer.Range {
	return consumer.Range{Topic: topicName, Partition: partition, From: from, Until: &until}
}

// A readFunc is an input.Reader.
type readFunc func(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error

func (readFunc) Begin(context.Context, []consumer.Range) error { return nil }

func (read readFunc) Read(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
	return read(ctx, r, take)
}

// read gives a range's records in chunks of up to seven.
func (tp topic) read(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
	if r.LeaderEpoch != nil && *r.LeaderEpoch != record(0, r.From-1).LeaderEpoch {
		panic(fmt.Sprintf("offset %d is said to have epoch %d", r.From-1, *r.LeaderEpoch))
	}
	var records []*kgo.Record
	for _, offset := range tp[r.Partition] {
		if r.From <= offset && offset < *r.Until {
			records = append(records, record(r.Partition, offset))
		}
	}
	for some := range slices.Chunk(records, 7) {
		if err := cmp.Or(take(chunkOf(some...)), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (read readFunc) export(ctx context.Context, options config) (Result, error) {
	options.log = input.Log{Logger: slog.New(slog.DiscardHandler)}
	e, err := open(ctx, options)
	if err != nil {
		return Result{}, err
	}
	return e.write(ctx, read)
}

func (tp topic) export(ctx context.Context, options config) (Result, error) {
	return readFunc(tp.read).export(ctx, options)
}

// compacted returns the topic with some of its records removed, but none at an offset that 3 divides.
func (tp topic) compacted(random *rand.Rand) (left topic) {
	for _, offsets := range tp {
		left = append(left, slices.DeleteFunc(slices.Clone(offsets), func(offset int64) bool { return offset%3 != 0 && random.IntN(3) == 0 }))
	}
	return left
}

// Runs of several shards overlap in time, die at any request, cut their files at different sizes,
// and see a topic that is being compacted. Between rounds, someone may delete a file.
func TestEachRecordIsExportedOnce(t *testing.T) {
	for seed := range *seeds {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var tp topic
			shards := make([][]consumer.Range, 2)
			for partition := range int32(1 + random.IntN(3)*random.IntN(8)) {
				middle := random.Int64N(60)
				end := middle + random.Int64N(60)
				emptyFrom := random.Int64N(end + 1)
				emptyUntil := emptyFrom + random.Int64N(80)
				var offsets []int64
				for offset := range end {
					if offset < emptyFrom || offset >= emptyUntil {
						offsets = append(offsets, offset)
					}
				}
				tp = append(tp, offsets)
				shards[0], shards[1] = append(shards[0], between(partition, 0, middle)), append(shards[1], between(partition, middle, end))
			}
			place := newMemory()
			for round := range 3 {
				var runs sync.WaitGroup
				for i := range 4 {
					process := &process{memory: place, random: rand.New(rand.NewPCG(seed, random.Uint64())), life: 1 << 30}
					if round < 2 || i < 2 && random.IntN(2) == 0 {
						process.life = random.IntN(60)
					}
					options := config{target: process, format: datafile.Parquet, fileSize: 1000 + random.Int64N(6000), plan: planOf(shards...), shard: i % 2}
					seen := tp.compacted(random)
					runs.Go(func() {
						if _, err := seen.export(t.Context(), options); err != nil && !errors.Is(err, errKilled) {
							t.Errorf("seed %d: %v", seed, err)
						}
					})
				}
				runs.Wait()
				if names := place.dataNames(); round < 2 && len(names) > 0 && random.IntN(2) == 0 {
					delete(place.files, names[random.IntN(len(names))])
				}
			}

			files := make(map[string][]byte)
			for _, name := range place.dataNames() {
				files[name] = place.files[name]
			}
			rows := exported.ReadFiles(t, files)
			for partition, offsets := range tp {
				var got []int64
				for _, r := range rows.Of(int32(partition)) {
					if string(r.Value) != string(record(r.Partition, r.Offset).Value) || len(got) > 0 && r.Offset <= got[len(got)-1] {
						t.Fatalf("seed %d: offset %d of partition %d is wrong, or is there twice", seed, r.Offset, partition)
					}
					got = append(got, r.Offset)
				}
				for _, offset := range offsets {
					if offset%3 == 0 && !slices.Contains(got, offset) {
						t.Fatalf("seed %d: offset %d of partition %d is missing", seed, offset, partition)
					}
				}
			}
			if _, ok := place.files[successName]; !ok {
				t.Fatalf("seed %d: there is no %s", seed, successName)
			}
		})
	}
}

func sequence(n int64) (offsets []int64) {
	for offset := range n {
		offsets = append(offsets, offset)
	}
	return offsets
}

func inFolder(dir string, format datafile.Format, shards ...[]consumer.Range) config {
	return config{target: target.Folder{Path: dir, Drafts: stateFolder}, format: format, fileSize: 3000, plan: planOf(shards...)}
}

func TestFilesAreAboutTheSizeAskedFor(t *testing.T) {
	for _, format := range []datafile.Format{datafile.Parquet, datafile.JSONL} {
		dir := t.TempDir()
		options := inFolder(dir, format, []consumer.Range{between(0, 0, 6000)})
		options.fileSize = 20_000
		result, err := topic{sequence(6000)}.export(t.Context(), options)
		must(t, err)
		names := exported.Names(dir)
		if len(names) < 3 || result.Files != int64(len(names)) || result.Records != 6000 {
			t.Fatalf("%+v: %v", result, names)
		}
		for _, name := range names[:len(names)-1] {
			if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() < 15_000 || info.Size() > 21_000 {
				t.Errorf("%s has %d bytes (%v)", name, info.Size(), err)
			}
		}
	}
}

func TestAClaimedFileIsWrittenAgainInLargeBlocks(t *testing.T) {
	dir, tp := t.TempDir(), topic{sequence(300)}
	options := inFolder(dir, datafile.Parquet, []consumer.Range{between(0, 0, 300)})
	options.fileSize = 1 << 30
	first, err := tp.export(t.Context(), options)
	must(t, err)
	must(t, os.Remove(filepath.Join(dir, exported.Names(dir)[0])))
	options.fileSize, first.Resumed = 1000, true
	if again, err := tp.export(t.Context(), options); err != nil || again != first {
		t.Errorf("got %+v, want %+v: %v", again, first, err)
	}
}

func TestTheRootOfANewVolumeCountsAsEmpty(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	result, err := topic{sequence(5)}.export(t.Context(), inFolder(dir, datafile.Parquet, []consumer.Range{between(0, 0, 5)}))
	if err != nil || result.Records != 5 {
		t.Errorf("%+v: %v", result, err)
	}
}

// No partition waits for another to be read to its end, since retention may not wait either.
func TestPartitionsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ranges []consumer.Range
		for partition := range int32(maxTurns + 1) {
			ranges = append(ranges, between(partition, 0, 1000))
		}
		place := &process{memory: newMemory(), random: rand.New(rand.NewPCG(0, 0)), life: 1 << 30}
		noise := make([]byte, 1<<20) // which fills a file
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		var reading atomic.Int32
		var paused atomic.Int64
		enough := errors.New("enough")
		_, err := readFunc(func(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
			if reading.Add(1); r.Partition == maxTurns {
				return enough
			}
			for offset := int64(0); r.Partition == 0 && r.From == 0; offset++ {
				if synctest.Wait(); reading.Load() != maxTurns {
					t.Errorf("at offset %d, %d partitions are being read", offset, reading.Load())
				}
				if err := cmp.Or(take(chunkOf(&kgo.Record{Topic: topicName, Offset: offset, Value: noise})), ctx.Err()); err != nil {
					paused.Store(offset + 1)
					return err
				}
			}
			<-ctx.Done()
			return ctx.Err()
		}).export(t.Context(), config{target: place, format: datafile.Parquet, fileSize: 1 << 20, plan: planOf(ranges)})
		if !errors.Is(err, enough) || paused.Load() != minTurn>>20 {
			t.Errorf("the first partition gave up its turn at offset %d: %v", paused.Load(), err)
		}
	})
}

// A partition goes on where its last turn ended.
func TestTurnsLoseAndRepeatNothing(t *testing.T) {
	const records = minTurn>>20 + 5
	ranges, value := []consumer.Range{between(0, 0, records)}, make([]byte, 1<<20)
	for partition := range int32(maxTurns) {
		ranges = append(ranges, between(partition+1, 0, 1))
	}
	synctest.Test(t, func(t *testing.T) {
		dir, lastBegun := t.TempDir(), make(chan struct{})
		var starts []int64
		options := inFolder(dir, datafile.Parquet, ranges)
		options.fileSize = 200_000
		result, err := readFunc(func(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
			if r.Partition == maxTurns {
				close(lastBegun)
			}
			if r.Partition > 0 {
				<-lastBegun
				return nil
			}
			starts = append(starts, r.From)
			for offset := r.From; offset < *r.Until; offset++ {
				if err := cmp.Or(take(chunkOf(&kgo.Record{Topic: topicName, Offset: offset, Value: value})), ctx.Err()); err != nil {
					return err
				}
				synctest.Wait()
			}
			return nil
		}).export(t.Context(), options)
		if err != nil || result.Records != records || len(starts) != 2 || len(exported.Read(t, dir)) != records {
			t.Errorf("%+v, in turns from %v: %v", result, starts, err)
		}
	})
}

func TestSmallPartitionsShareTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ranges []consumer.Range
		for partition := range int32(100) {
			ranges = append(ranges, between(partition, 0, 1))
		}
		var reading atomic.Int32
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := readFunc(func(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
			if r.Partition < maxTurns {
				return take(chunkOf(record(r.Partition, 0)))
			}
			reading.Add(1)
			<-ctx.Done()
			return ctx.Err()
		}).export(ctx, inFolder(t.TempDir(), datafile.Parquet, ranges))
		if !errors.Is(err, context.DeadlineExceeded) || reading.Load() != maxTurns*shares {
			t.Errorf("%d partitions are read at once: %v", reading.Load(), err)
		}
	})
}

// A second run of a shard takes the first's drafts for leftovers, and then dies.
func TestARunSurvivesTheLossOfItsDraft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, tp, passes := t.TempDir(), topic{sequence(100)}, 0
		options := inFolder(dir, datafile.Parquet, []consumer.Range{between(0, 0, 100)})
		_, err := readFunc(func(ctx context.Context, r consumer.Range, take func(input.Chunk) error) error {
			if passes++; passes == 1 {
				err := tp.read(ctx, between(0, 0, 7), take)
				synctest.Wait()
				if _, openErr := open(ctx, options); err != nil || openErr != nil {
					return cmp.Or(err, openErr)
				}
				r.From = 7
			}
			return tp.read(ctx, r, take)
		}).export(t.Context(), options)
		// Later files may be published before the first one fails, and each gap then takes a pass.
		if rows := exported.Read(t, dir); err != nil || passes < 2 || len(rows) != 100 {
			t.Errorf("%d passes wrote %d rows: %v", passes, len(rows), err)
		}
	})
}

func TestAPartitionThatFailsKeepsItsRecordsUnlessTheyWereTruncated(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("failure")
	_, err := readFunc(func(_ context.Context, r consumer.Range, take func(input.Chunk) error) error {
		return cmp.Or[error](take(chunkOf(record(r.Partition, 0))), &input.ReadError{Err: []error{failure, new(kgo.ErrDataLoss)}[r.Partition], Alone: true})
	}).export(t.Context(), inFolder(dir, datafile.Parquet, []consumer.Range{between(0, 0, 9), between(1, 0, 9)}))
	if rows := exported.Read(t, dir); !errors.Is(err, failure) || len(rows) != 1 || rows[0].Partition != 0 {
		t.Errorf("got %v: %v", rows, err)
	}
}

func TestWhatWouldRepeatARecordIsRefused(t *testing.T) {
	whole := []consumer.Range{between(0, 0, 100)}
	for phrase, damage := range map[string]func(dir string, names []string) error{
		"notes.txt, which is not part": func(dir string, _ []string) error { return os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o600) },
		"overlap": func(dir string, _ []string) error {
			return os.WriteFile(filepath.Join(dir, place{labelOf(topicName, 0), 1}.dataName(99, ".parquet")), nil, 0o600)
		},
		"0101.parquet, which is not part": func(dir string, _ []string) error {
			return os.WriteFile(filepath.Join(dir, place{labelOf(topicName, 0), 100}.dataName(101, ".parquet")), nil, 0o600)
		},
		"and no export": func(dir string, _ []string) error { return os.RemoveAll(filepath.Join(dir, stateFolder)) },
		"what is left of an export": func(dir string, names []string) (err error) {
			for _, name := range append(names, successName, manifestName) {
				err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
			}
			return err
		},
		"has version 3": func(dir string, _ []string) error {
			return os.WriteFile(filepath.Join(dir, manifestName), []byte(`{"version":3}`), 0o600)
		},
	} {
		dir := t.TempDir()
		_, err := topic{sequence(100)}.export(t.Context(), inFolder(dir, datafile.Parquet, whole))
		must(t, err)
		must(t, damage(dir, exported.Names(dir)))
		if _, err = (topic{sequence(100)}).export(t.Context(), inFolder(dir, datafile.Parquet, whole)); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
	_, err := topic{}.export(t.Context(), inFolder(t.TempDir(), datafile.Parquet, whole, []consumer.Range{between(0, 99, 120)}))
	if err == nil || !strings.Contains(err.Error(), "two shards of the plan have offset 99") {
		t.Error(err)
	}
}

func TestALongTopicNameFitsAFileName(t *testing.T) {
	long := strings.Repeat("t", 248)
	a, b := place{labelOf(long+"a", 1<<30), 0}, place{labelOf(long+"b", 1<<30), 0}
	name := a.dataName(5, datafile.JSONL.Suffix)
	if from, until, ok := parseDataName(name, datafile.JSONL.Suffix); a == b || len(name) > 255 || from != a || until != 5 || !ok {
		t.Errorf("%s was read as %v, %d", name, from, until)
	}
}

// The sample is a run that was killed after it had claimed its second file.
func TestAnExportOfVersion1IsFinished(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	options := inFolder(dir, datafile.Parquet)
	options.fileSize = 1 << 20
	options.settings.Selection = input.Selection{Topic: topicName, Bounds: job.Bounds{From: job.Start(), Until: job.Bound{Kind: job.AtEnd}}}
	result, err := topic{sequence(30), nil}.export(t.Context(), options)
	must(t, err)
	var got []int64
	for _, r := range exported.Read(t, dir) {
		got = append(got, r.Offset)
	}
	if !slices.Equal(got, sequence(30)) || result.Files != 2 {
		t.Errorf("%+v: got offsets %v", result, got)
	}
}

func TestTheSettingsOfVersion1(t *testing.T) {
	m, err := parseVersion1([]byte(`{"settings":{"format":"jsonl","isolation":"read_committed","topic":"t","partitions":"0-2,5","no-broker":"true",
		"from":"7","until":"-24h0m0s","stamped":"2026-01-02T00:00:00.25Z.."}}`))
	must(t, err)
	stored, err := json.Marshal(m.Settings)
	const want = `{"format":"jsonl","topic":"t","isolation":"read_committed","from":{"kind":"offset","value":7},"until":{"kind":"age","value":86400000},` +
		`"stamped_from":{"kind":"time","value":1767312000250},"partitions":[0,1,2,5],"no_broker":true}`
	if string(stored) != want {
		t.Errorf("got %s: %v", stored, err)
	}
}

// chunkOf returns a chunk that has one or more records, and no stored bytes.
func chunkOf(records ...*kgo.Record) input.Chunk {
	b, last := input.Batch{Cut: true, Records: func() ([]*kgo.Record, error) { return records, nil }}, records[len(records)-1]
	return input.Chunk{Batches: slices.Values([]input.Batch{b}), Next: kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1}}
}
