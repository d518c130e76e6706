// Package topiccopy replays topics into others, exactly once for every reader, and moves their
// groups to the same records. With a [snapshot.Snapshot], it restores a lost cluster from its bucket.
//
// A target gets no transaction, since a marker has the broker's clock, which would spoil
// Kafka's search by time and its retention. Three things take a transaction's place:
//
//   - Every run of a job writes as the same idempotent producer, and goes on with its
//     sequence numbers. The broker takes only the next batch, whichever run sends it.
//   - A run announces batches in the job's progress before it sends them. After a kill or a
//     lost answer, the target's own batches show which of them were written.
//   - The progress is committed to [ProgressTopic] under a transactional ID, which a new run
//     takes over. A run sends only for a short lease after each commit, and a new run waits for
//     that to end. This matters because a broker soon forgets a producer whose records are
//     old, and then takes any sequence.
//
// Each topic is a job of its own, so topics can be copied together in one run, and alone in the
// next. docs/formats.md describes the stored format.
package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
)

// ProgressTopic is _ktier_copy_progress, which holds the progress of all copies to a cluster.
const ProgressTopic = progress.Topic

// Options say where the records go. Each keeps its partition, order, timestamp, key, value and headers.
type Options struct {
	// Connection is how a client reaches the target cluster: its seed brokers, TLS and SASL.
	// Nothing is taken from the source's.
	Connection []kgo.Opt

	// Topics are copied in place of the source's Topic, each with the source's partitions and bounds.
	// AllTopics stands for those of the snapshot, or else of the brokers or the bucket, but for
	// [ProgressTopic] and any whose name starts with two underscores.
	Topics    []string
	AllTopics bool

	// A target has its source's name after Prefix, unless Topic names that of a lone source. It is
	// created if it does not exist.
	Topic, Prefix string

	// Partitions is how many a new target gets. The default is the source's number, which
	// only a broker or a snapshot knows.
	Partitions int32

	// Append, unless empty, lets a target hold other records. It tells this copy from others,
	// so give it again to resume.
	Append string

	// Snapshot, which needs consumer.NoBroker, gives new targets their old size and settings, and
	// keeps deleted records out. If it shows that records are lost, the run does all that it can,
	// and then fails with [ErrIncomplete] unless the source allows loss.
	Snapshot *snapshot.Snapshot

	// KeepOffsets gives each record the offset that it had. An empty target is first padded, at ten
	// bytes for each offset, with records that no consumer is given and that are then deleted. A
	// partition with a gap, as transactions and compaction leave, is refused.
	KeepOffsets bool

	// Groups get commits in the targets, at the records that they would read next in the source or the
	// snapshot. AllGroups stands for all that have a commit in the topics. A group that has members in
	// the target's cluster is refused, and none is ever moved back.
	Groups    []string
	AllGroups bool
}

// ErrIncomplete is the error of a run whose [Result] names records that it could not restore.
var ErrIncomplete = errors.New("the restore is incomplete")

// Run copies the source's records that the targets lack, and returns nil once they have them all and
// the groups have been moved. It takes over from any other run of the same copy. A topic's failure
// stops no other, and the result says what was done even after an error. If ctx ends, what has been
// read still has 22 seconds to be sent.
//
// Aborted records would become committed ones in a target, so only the source's Isolation can
// ask for them, and not its plan.
func Run(ctx context.Context, from job.Source, to Options) (Result, error) {
	in, err := input.New(from)
	if err != nil {
		return Result{}, err
	}
	if err := to.validate(in); err != nil {
		return Result{}, err
	}
	o, err := newOrigin(in, to)
	if err != nil {
		return Result{}, err
	}
	defer o.close()
	s := session{connection: to.Connection, stallTimeout: in.StallTimeout, allowLoss: in.AllowsLoss(), log: in.Log, origin: o}
	if s.jobs, err = o.jobs(ctx); err != nil {
		return Result{}, err
	}
	return s.run(ctx)
}

func (to Options) validate(in *input.Input) error {
	several, groups := to.AllTopics || len(to.Topics) > 1, to.AllGroups || len(to.Groups) > 0
	one := *in
	if to.AllTopics || len(to.Topics) > 0 {
		one.Topic = "any"
	}
	switch {
	case len(to.Connection) == 0:
		return errors.New("give topiccopy.Options.Connection, even if the target is in the source's cluster")
	case one.Topic != in.Topic && (in.Topic != "" || in.Plan != nil) || to.AllTopics && len(to.Topics) > 0:
		return errors.New("give only one of job.Source.Topic, job.Source.Plan, topiccopy.Options.Topics and topiccopy.Options.AllTopics")
	case to.Topic != "" && (several || to.Prefix != ""):
		return errors.New("topiccopy.Options.Topic names the target of one topic: for several, give topiccopy.Options.Prefix instead")
	case !wire.IsTopicName(cmp.Or(to.Topic, "t")) || !wire.IsTopicName(cmp.Or(to.Append, "a")) || !wire.IsTopicName(to.Prefix+"t"):
		return errors.New("topiccopy.Options.Topic, topiccopy.Options.Prefix and topiccopy.Options.Append take up to 249 letters, digits, dots, underscores and dashes")
	case to.Partitions < 0:
		return errors.New("topiccopy.Options.Partitions is negative")
	case to.Snapshot != nil && !in.NoBroker:
		return errors.New("topiccopy.Options.Snapshot needs consumer.NoBroker: brokers know all that it has")
	case in.Plan != nil && (to.Snapshot != nil || groups):
		return errors.New("job.Source.Plan cannot be used with topiccopy.Options.Snapshot or topiccopy.Options.Groups: " +
			"share the work out by topic, or with job.Source.Partitions")
	case groups && in.NoBroker && to.Snapshot == nil:
		return errors.New("the bucket has no commits, so with consumer.NoBroker, topiccopy.Options.Groups needs topiccopy.Options.Snapshot")
	case groups && to.Append != "":
		return errors.New("topiccopy.Options.Groups cannot be used with topiccopy.Options.Append: a group would skip the target's other records")
	case to.AllGroups && len(to.Groups) > 0:
		return errors.New("give topiccopy.Options.Groups or topiccopy.Options.AllGroups, and not both")
	case to.KeepOffsets && (in.StampedFrom.Kind != "" || in.StampedUntil.Kind != ""):
		return errors.New("job.Source.StampedFrom..StampedUntil leaves gaps, so it cannot be used with topiccopy.Options.KeepOffsets")
	case to.Snapshot != nil:
		return cmp.Or(to.Snapshot.Validate(), one.Validate())
	}
	return one.Validate()
}

func checkTargetName(name string) error {
	switch {
	case !wire.IsTopicName(name):
		return fmt.Errorf("%q cannot be a topic's name, which has up to 249 letters, digits, dots, underscores and dashes", name)
	case name == ProgressTopic:
		return fmt.Errorf("%s holds the progress of copies, so it cannot be a target", ProgressTopic)
	}
	return nil
}
