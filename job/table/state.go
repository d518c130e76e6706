package table

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"

	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/table/internal/icetable"
	"github.com/ktier/ktier/remotereader"
)

const (
	// versionProperty marks a table as ours, and has the version of all that we store in it.
	versionProperty, version = "ktier.version", "1"

	// stateProperty has a state, both in each snapshot of ours and in the table. The one goes back
	// with a rollback, and the other outlives the snapshots.
	stateProperty = "ktier.state"
)

// A state is what a commit stores beside its files. One of a table with no commit is zero.
type state struct {
	// Sequence is the sequence number of the commit's snapshot.
	Sequence int64 `json:"sequence"`

	// Rollbacks rises whenever a commit of ours is found to have been undone.
	Rollbacks int `json:"rollbacks,omitempty"`

	settings

	// Began is when the first run did, in milliseconds, and PartitionCount how many it saw.
	Began          int64 `json:"began"`
	PartitionCount int32 `json:"partition_count"`

	// Witness is a row of the last commit that had any.
	Witness *witness `json:"witness,omitempty"`

	Offsets ledger `json:"offsets"`
}

// settings decide which records a table has, and in what form. All its runs have the same.
type settings struct {
	Topic     string            `json:"topic"`
	TopicID   remotereader.UUID `json:"topic_id,omitzero"`
	Isolation string            `json:"isolation"`

	// Bounds have no end and no age.
	job.Bounds

	// Decoded is false if the value is one column of bytes.
	Decoded bool `json:"decoded"`
}

// A witness is a row by which a table shows that it still has a commit.
type witness struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	Millis    int64 `json:"timestamp"`
}

func (s state) exists() bool { return s.Sequence > 0 }

func parseState(text string) (s state, err error) {
	if err := json.Unmarshal([]byte(text), &s); err != nil || !s.exists() || s.Topic == "" || s.Offsets == nil {
		return state{}, fmt.Errorf("its %s is damaged", stateProperty)
	}
	for _, spans := range s.Offsets {
		end := int64(-1)
		for _, each := range spans {
			if each.from() <= end || each.until() < each.from() {
				return state{}, fmt.Errorf("its %s is damaged: its offsets do not rise", stateProperty)
			}
			end = each.until()
		}
	}
	return s, nil
}

// refuseForeign keeps a run from a table whose rows the ledger would not account for.
func refuseForeign(meta *icetable.Metadata) error {
	switch stored := meta.Properties[versionProperty]; stored {
	case version:
		return nil
	case "":
		return errors.New("ktier did not create it, and cannot know which records it has: name a new table")
	default:
		return fmt.Errorf("it has ktier's version %s, and this release knows only version %s", stored, version)
	}
}

// stateOf returns the state of the table's current snapshot.
func (r *run) stateOf(ctx context.Context, meta *icetable.Metadata) (latest state, err error) {
	if err := refuseForeign(meta); err != nil {
		return state{}, err
	}
	if text, ok := meta.Properties[stateProperty]; ok {
		if latest, err = parseState(text); err != nil {
			return state{}, err
		}
	}
	history := meta.History()
	for _, snapshot := range history {
		if snapshot.Summary[stateProperty] != "" {
			s, err := parseState(snapshot.Summary[stateProperty])
			if s.Sequence < latest.Sequence {
				s.Rollbacks = latest.Rollbacks + 1
			}
			return s, err
		}
	}
	// No snapshot of ours leads to this one. Usually another engine has compacted the table, and expired them.
	switch {
	case len(history) == 0:
		return state{Rollbacks: int(latest.Sequence)}, nil
	case !latest.exists():
		return state{}, fmt.Errorf("it has snapshots but no %s, so ktier cannot know which records it has", stateProperty)
	case history[len(history)-1].SequenceNumber < latest.Sequence:
		return state{}, errors.New("it was rolled back to a snapshot whose offsets have expired: " +
			"make a snapshot that ktier committed the current one, or name a new table")
	}
	return latest, r.checkWitness(ctx, meta, latest.Witness)
}

// checkWitness catches a table that was rolled back or replaced before its snapshots expired.
func (r *run) checkWitness(ctx context.Context, meta *icetable.Metadata, w *witness) error {
	if w == nil || r.witnessed == meta.CurrentSnapshotID {
		return nil
	}
	values := map[string]int64{partitionColumn: int64(w.Partition), offsetColumn: w.Offset}
	if dayOf(w.Millis) != noDay {
		values[timestampColumn] = w.Millis * 1000
	}
	schema := meta.CurrentSchema()
	found, err := r.files.HasFile(ctx, meta, func(f iceberg.DataFile) bool {
		for name, value := range values {
			if field, _ := schema.FindFieldByName(name); value < integer(f.LowerBoundValues()[field.ID], value) || value > integer(f.UpperBoundValues()[field.ID], value) {
				return false
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	if missing := fmt.Sprintf("no longer has offset %d of partition %d, from ktier's last commit, whose snapshot has expired", w.Offset, w.Partition); !found {
		if !r.in.AllowLoss {
			return fmt.Errorf("it %s: if it was rolled back, name a new table; if the rows were meant to go, job.Source.AllowLoss goes on after them", missing)
		}
		r.in.Log.Warn("the table " + missing)
	}
	r.witnessed = meta.CurrentSnapshotID
	return nil
}

// integer reads a bound, which may be absent.
func integer(bound []byte, absent int64) int64 {
	switch len(bound) {
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(bound)))
	case 8:
		return int64(binary.LittleEndian.Uint64(bound))
	}
	return absent
}
