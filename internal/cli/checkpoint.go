package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
)

// A checkpointFile is the ledger of --checkpoint.
type checkpointFile struct {
	path, label string

	latest, saved consumer.Plan
	savedAt       time.Time
	behind        bool // records were written that latest does not account for
}

// open makes sure that the file can be replaced, and returns the ranges that it
// holds, if it exists. shard is that of --plan.
func (f *checkpointFile) open(c *consumeFlags, shard []consumer.Range) (ranges []consumer.Range, exists bool, err error) {
	probe, err := os.CreateTemp(filepath.Dir(f.path), filepath.Base(f.path)+".*.tmp")
	if err != nil {
		return nil, false, fmt.Errorf("cannot write beside %s: %w", f.path, errors.Unwrap(err))
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return nil, false, err
	}
	info, err := os.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0 { // as mktemp leaves it
		return nil, false, nil
	}
	if planInfo, err := os.Stat(c.plan); err == nil && os.SameFile(info, planInfo) {
		return nil, false, errors.New("it is the same file as --plan, which it would overwrite")
	}
	plan, err := consumer.ReadPlan(f.path)
	switch {
	case err != nil:
		return nil, false, err
	case len(plan.Shards) > 1:
		return nil, false, fmt.Errorf("%s is a plan of %d shards, not a checkpoint", f.path, len(plan.Shards))
	case plan.Label != "" && plan.Label != f.label:
		return nil, false, fmt.Errorf("%s is for %s, not %s", f.path, plan.Label, f.label)
	}
	ranges = plan.Shards[0].Ranges
	if c.plan != "" && !restOf(shard, ranges) {
		return nil, false, fmt.Errorf("%s is not for %s of %s: its ranges are others", f.path, f.label, c.plan)
	}
	if w := wantedBy(ranges); c.plan == "" && (len(w) != 1 || w[0].topic != c.topic || c.partitions != nil && !slices.Equal(w[0].partitions, c.partitions)) {
		return nil, false, fmt.Errorf("%s is not for %s: its ranges are others", f.path, f.label)
	}
	// A file that is mounted on its own, or immutable, cannot be replaced.
	return ranges, true, plan.WriteFile(f.path)
}

// restOf reports whether reading shard could have left the ranges rest.
func restOf(shard, rest []consumer.Range) bool {
	byKey := make(map[partitionKey]consumer.Range)
	for _, r := range rest {
		byKey[partitionKey{r.Topic, r.Partition}] = r
	}
	return len(shard) == len(rest) && !slices.ContainsFunc(shard, func(whole consumer.Range) bool {
		r, ok := byKey[partitionKey{whole.Topic, whole.Partition}]
		otherID := whole.TopicID != r.TopicID && whole.TopicID != remotereader.UUID{} && r.TopicID != remotereader.UUID{}
		return !ok || otherID || r.From < whole.From || whole.Until != nil && (r.Until == nil || *r.Until != *whole.Until)
	})
}

func (f *checkpointFile) written(client *consumer.Client, fetches kgo.Fetches, held map[partitionKey]kgo.EpochOffset) error {
	plan, ok := client.Checkpoint()
	if f.behind = !ok && (f.behind || !fetches.Empty()); !ok {
		return nil
	}
	plan.Label = f.label
	for i, r := range plan.Shards[0].Ranges {
		if at, ok := held[partitionKey{r.Topic, r.Partition}]; ok {
			if r.From, r.LeaderEpoch = at.Offset, nil; at.Epoch >= 0 {
				r.LeaderEpoch = &at.Epoch
			}
			plan.Shards[0].Ranges[i] = r
		}
	}
	if f.latest = plan; time.Since(f.savedAt) < saveEvery {
		return nil
	}
	return f.settle(client)
}

func (f *checkpointFile) settle(*consumer.Client) error {
	if f.behind {
		return errors.New("--checkpoint was not saved, since some partition's bounds were never found: the next run will repeat records")
	}
	if reflect.DeepEqual(f.latest, f.saved) {
		return nil
	}
	if err := f.latest.WriteFile(f.path); err != nil {
		return fmt.Errorf("--checkpoint: %w", err)
	}
	f.saved, f.savedAt = f.latest, time.Now()
	return nil
}
