package consumer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/remotereader"
)

const (
	// planVersion is the only version of the file so far.
	planVersion = 1

	maxPlanBytes = 256 << 20
)

// A Plan divides offset ranges among shards, each for one process to consume
// with [ConsumeRanges]. A checkpoint is a plan of one shard. Its JSON form is a
// stored format, which every later release reads.
type Plan struct {
	Version int `json:"version"`

	// Label is free text. The command notes in it what a checkpoint is for.
	Label string `json:"label,omitempty"`

	Shards []Shard `json:"shards"`
}

// A Shard is one part of a [Plan]. It has at most one range in each partition.
type Shard struct {
	// Bytes is an estimate of the ranges' size in the log, if one was made.
	Bytes  int64   `json:"bytes,omitempty"`
	Ranges []Range `json:"ranges"`
}

// A Range is the offsets [From, Until) of one partition.
type Range struct {
	Topic string `json:"topic"`

	// TopicID, unless zero, must be the topic's: a range means nothing in a
	// topic that has been deleted and created again.
	TopicID remotereader.UUID `json:"topic_id,omitzero"`

	Partition int32 `json:"partition"`
	From      int64 `json:"from"`

	// Until is nil for no end.
	Until *int64 `json:"until,omitempty"`

	// LeaderEpoch, if not nil, is that of the offset before From. It reveals a
	// log that was truncated after the range was written.
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`
}

func (r Range) key() leader.Key { return leader.Key{Topic: r.Topic, Partition: r.Partition} }

func (r Range) start() kgo.EpochOffset {
	if r.LeaderEpoch == nil {
		return kgo.EpochOffset{Epoch: -1, Offset: r.From}
	}
	return kgo.EpochOffset{Epoch: *r.LeaderEpoch, Offset: r.From}
}

func validateRanges(ranges []Range) error {
	seen, ids := make(map[leader.Key]bool), make(map[string]remotereader.UUID)
	for _, r := range ranges {
		if r.TopicID != (remotereader.UUID{}) {
			if id, ok := ids[r.Topic]; ok && id != r.TopicID {
				return fmt.Errorf("topic %q has two IDs, %s and %s", r.Topic, id, r.TopicID)
			}
			ids[r.Topic] = r.TopicID
		}
		switch {
		case r.Topic == "":
			return errors.New("a range names no topic")
		case r.Partition < 0 || r.From < 0:
			return fmt.Errorf("the range of %s from %d has a negative number", r.key(), r.From)
		case r.Until != nil && *r.Until < r.From:
			return fmt.Errorf("the range of %s ends at %d, before its start at %d", r.key(), *r.Until, r.From)
		case seen[r.key()]:
			return fmt.Errorf("%s has two ranges in one shard", r.key())
		}
		seen[r.key()] = true
	}
	return nil
}

// ReadPlan reads a plan or a checkpoint, of at most 256 MiB. A missing file
// matches fs.ErrNotExist. A range must have its topic, partition and from.
func ReadPlan(path string) (Plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return Plan{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPlanBytes+1))
	if err != nil {
		return Plan{}, err
	}
	if len(data) > maxPlanBytes {
		return Plan{}, fmt.Errorf("%s: not a plan: it is larger than 256 MiB", path)
	}
	plan, err := parsePlan(data)
	if err != nil {
		return Plan{}, fmt.Errorf("%s: %w", path, err)
	}
	return plan, nil
}

func parsePlan(data []byte) (plan Plan, err error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return plan, notAPlan(data, err)
	}
	if head.Version == 0 {
		return plan, fmt.Errorf(`not a plan: it lacks "version": %d`, planVersion)
	}
	if head.Version != planVersion {
		return plan, fmt.Errorf("the plan has version %d, and this release reads version %d", head.Version, planVersion)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields() // a misspelt "until" would read for ever
	if err := decoder.Decode(&plan); err != nil {
		return plan, notAPlan(data, err)
	}
	if len(plan.Shards) == 0 {
		return plan, errors.New("the plan has no shards")
	}
	for i, shard := range plan.Shards {
		if err := validateRanges(shard.Ranges); err != nil {
			return plan, fmt.Errorf("shard %d: %w", i, err)
		}
	}
	return plan, requireNumbers(data)
}

// requireNumbers refuses a range that leaves out what would be read as 0.
func requireNumbers(data []byte) error {
	var given struct {
		Shards []struct {
			Ranges []struct{ Partition, From *int64 }
		}
	}
	if err := json.Unmarshal(data, &given); err != nil {
		return notAPlan(data, err)
	}
	for i, shard := range given.Shards {
		for _, r := range shard.Ranges {
			if r.Partition == nil || r.From == nil {
				return fmt.Errorf(`shard %d: a range lacks "partition" or "from"`, i)
			}
		}
	}
	return nil
}

func notAPlan(data []byte, err error) error {
	line := func(position int64) int { return 1 + bytes.Count(data[:min(position, int64(len(data)))], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not a plan, which is JSON in UTF-8: line %d: %w", line(syntax.Offset), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("not a plan: line %d: %s cannot be this %s", line(wrong.Offset), cmp.Or(wrong.Field, "the file"), wrong.Value)
	}
	return fmt.Errorf("not a plan: %w", err)
}

// WriteFile replaces a file with the plan, so that a crash leaves either the
// old contents or the new.
func (p Plan) WriteFile(path string) error {
	p.Version = planVersion
	data, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Checkpoint returns what polls have yet to return, as a plan of one shard in
// which a finished partition has an empty range. Save it once the records polled
// so far, or yielded by [Client.Records], are safe, and resume with [ConsumeRanges]. ok is false while some
// partition's bounds are not yet known, and in a group, which has commits.
func (c *Client) Checkpoint() (plan Plan, ok bool) {
	c.mu.Lock()
	defer c.unlock()
	if c.discovery == nil || c.closed || !c.discovery.complete() {
		return Plan{}, false
	}
	ranges := []Range{}
	for _, p := range c.sortedPartitions() {
		pos := p.pos
		if p.yielding {
			pos = p.delivered // Records has yet to yield the rest of its poll
		}
		r := Range{Topic: p.key.Topic, Partition: p.key.Partition, From: pos.Offset}
		switch {
		case p.settled:
			r.TopicID = p.view.Partition.TopicID
			if pos.Epoch >= 0 && r.From <= p.until {
				r.LeaderEpoch = new(pos.Epoch)
			}
			if p.until != leader.Unbounded {
				r.From, r.Until = min(r.From, p.until), new(p.until)
			}
		case p.bounds != nil && p.want.at == p.bounds.From:
			r = *p.bounds
		default:
			return Plan{}, false
		}
		ranges = append(ranges, r)
	}
	return Plan{Version: planVersion, Shards: []Shard{{Ranges: ranges}}}, true
}
