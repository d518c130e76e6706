package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/commits"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/layout"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/remotereader"
)

// An origin is the cluster that a run copies from.
type origin interface {
	// expect is told what the jobs are to read, before any of them does.
	expect(planned []progress.Job) error

	// groups returns those that are to be moved, with their commits as they are now.
	groups(ctx context.Context) ([]snapshot.Group, error)

	// unrecorded returns the topics that the bucket has and the snapshot lacks, of those that were asked for.
	unrecorded(ctx context.Context) ([]StoredTopic, error)
}

// A tieredOrigin is a bucket, with the brokers, a snapshot or neither.
type tieredOrigin struct {
	*input.Input
	to     Options
	scan   *input.Scan
	admin  *kadm.Client  // nil with no broker
	bucket layout.Reader // nil if the reader cannot list

	names      []string // of the topics to copy
	warnedLive map[string]bool

	listing sync.Once
	stored  []remotereader.Partition
	listErr error
}

// listBucket lists it once. It takes one that is empty for a mistake, so that a wrong prefix does
// not pass for topics that were never tiered.
func (o *tieredOrigin) listBucket(ctx context.Context) ([]remotereader.Partition, error) {
	o.listing.Do(func() {
		if o.stored, o.listErr = o.bucket.ListPartitions(ctx); o.listErr != nil {
			o.listErr = fmt.Errorf("listing the bucket: %w", o.listErr)
		} else if len(o.stored) == 0 {
			o.listErr = errors.New("the bucket has no topic at all: check the key prefix and the layout")
		}
	})
	return o.stored, o.listErr
}

func newOrigin(in *input.Input, to Options) (o *tieredOrigin, err error) {
	o = &tieredOrigin{Input: in, to: to, scan: new(*in).Scan(job.ReadCommitted), warnedLive: make(map[string]bool)}
	if o.bucket, _ = in.Reader.(layout.Reader); o.bucket == nil && in.NoBroker && (to.AllTopics || to.Snapshot != nil) {
		return nil, errors.New("job.Source.Reader cannot list the bucket's topics, which topiccopy.Options.AllTopics and topiccopy.Options.Snapshot need")
	}
	if !in.NoBroker {
		o.admin, err = kadm.NewOptClient(append(slices.Clone(in.Options), kgo.DialTimeout(input.BrokerTimeout))...)
	}
	return o, err
}

func (o *tieredOrigin) close() {
	if o.scan.Close(); o.admin != nil {
		o.admin.Close()
	}
}

// jobs returns one for each topic, by name.
func (o *tieredOrigin) jobs(ctx context.Context) (jobs []config, err error) {
	level, planned := o.Isolation, remotereader.UUID{}
	switch {
	case o.to.AllTopics:
		if o.names, err = o.allTopics(ctx); err != nil {
			return nil, err
		}
	case len(o.to.Topics) > 0:
		o.names = slices.Compact(slices.Sorted(slices.Values(o.to.Topics)))
	case o.Plan != nil:
		for _, r := range input.RangesOf(*o.Plan) {
			if o.Topic, level = cmp.Or(o.Topic, r.Topic), cmp.Or(level, r.Isolation); r.Topic != o.Topic {
				return nil, fmt.Errorf("the copy of a plan reads one topic, and the plan has %s and %s", o.Topic, r.Topic)
			}
			planned = cmp.Or(planned, r.TopicID)
		}
		if o.Topic == "" {
			return nil, errors.New("the plan has no ranges; give job.Source.Topic to create an empty copy")
		}
		fallthrough
	default:
		o.names = []string{o.Topic}
	}
	recorded := o.recordedTopics()
	for _, name := range o.names {
		own := &tieredSource{Input: new(*o.Input), scan: o.scan, admin: o.admin, planned: planned}
		own.Topic = name
		j := config{
			Topic: cmp.Or(o.to.Topic, o.to.Prefix+name), Append: o.to.Append, Partitions: input.NumberList(o.Partitions), Shard: o.Shard,
			Settings: own.Selection(cmp.Or(level, job.ReadCommitted)), KeepOffsets: o.to.KeepOffsets, TargetPartitions: o.to.Partitions,
			IsolationChosen: o.Isolation != "" || len(o.names) > 1, // since they share a scanner
			AllowLoss:       o.AllowLoss, AbortUndecided: o.AbortUndecided, StallTimeout: o.StallTimeout, Source: own, Log: o.Log,
		}
		if j.Settings.Topic = name; o.Plan != nil {
			j.Shards = o.Plan.Shards
		}
		if recorded[name] != nil {
			j.Source = &recordedSource{tieredSource: own, bucket: o.bucket, snapshot: o.to.Snapshot, topic: recorded[name], listBucket: o.listBucket}
		} else if o.to.Snapshot != nil {
			o.Log.Warnf("the snapshot has no topic %s, so its settings, its groups and what it has lost are unknown", name)
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}

func (o *tieredOrigin) recordedTopics() map[string]*snapshot.Topic {
	recorded := make(map[string]*snapshot.Topic)
	if o.to.Snapshot != nil {
		for i, t := range o.to.Snapshot.Topics {
			recorded[t.Name] = &o.to.Snapshot.Topics[i]
		}
	}
	return recorded
}

// isInternal reports whether a topic is a cluster's own, or ktier's.
func isInternal(name string) bool { return strings.HasPrefix(name, "__") || name == ProgressTopic }

func (o *tieredOrigin) allTopics(ctx context.Context) (names []string, err error) {
	switch {
	case o.to.Snapshot != nil:
		names = slices.Collect(maps.Keys(o.recordedTopics()))
	case o.NoBroker:
		stored, err := o.listBucket(ctx)
		if err != nil {
			return nil, err
		}
		for _, p := range stored {
			names = append(names, p.Topic)
		}
	default:
		topics, err := o.admin.ListTopics(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the source's topics: %w", err)
		}
		names = topics.Names()
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if internal := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isInternal(name) }); len(internal) > 0 {
		o.Log.Infof("leaving out %s, as a cluster's own topics", strings.Join(internal, ", "))
	}
	if names = slices.DeleteFunc(names, isInternal); len(names) == 0 {
		return nil, errors.New("the source has no topic to copy")
	}
	return names, nil
}

func (o *tieredOrigin) expect(planned []progress.Job) error {
	var ranges []consumer.Range
	o.scan.Options = slices.Clone(o.scan.Options)
	for _, p := range planned {
		if ranges = append(ranges, p.RangesLeft()...); o.NoBroker && p.SourceTopicID != (remotereader.UUID{}) {
			o.scan.Options = append(o.scan.Options, consumer.TopicID(p.SourceTopic, p.SourceTopicID))
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	return o.scan.Expect(ranges)
}

func (o *tieredOrigin) groups(ctx context.Context) (groups []snapshot.Group, err error) {
	if !o.to.AllGroups && len(o.to.Groups) == 0 {
		return nil, nil
	}
	var live map[string]bool
	if o.to.Snapshot != nil {
		groups = o.to.Snapshot.Groups
	} else if groups, live, err = o.liveGroups(ctx); err != nil {
		return nil, fmt.Errorf("the source cluster: %w", err)
	}
	var chosen []snapshot.Group
	for _, g := range groups {
		g.Commits = slices.DeleteFunc(slices.Clone(g.Commits), func(c snapshot.Commit) bool {
			_, copied := slices.BinarySearch(o.names, c.Topic)
			return !copied
		})
		if len(g.Commits) > 0 && (o.to.AllGroups || slices.Contains(o.to.Groups, g.Name)) {
			if chosen = append(chosen, g); live[g.Name] && !o.warnedLive[g.Name] {
				o.warnedLive[g.Name] = true
				o.Log.Warnf("the group %q still has members in the source: stop them and run the copy again before it starts on the target", g.Name)
			}
		}
	}
	for _, name := range o.to.Groups {
		if !slices.ContainsFunc(chosen, func(g snapshot.Group) bool { return g.Name == name }) {
			return nil, fmt.Errorf("the group %q has no commit in the topics that are to be copied", name)
		}
	}
	return chosen, nil
}

func (o *tieredOrigin) liveGroups(ctx context.Context) (groups []snapshot.Group, live map[string]bool, err error) {
	names := slices.Compact(slices.Sorted(slices.Values(o.to.Groups)))
	if live, err = commits.Groups(ctx, o.admin); err != nil {
		return nil, nil, err
	} else if o.to.AllGroups {
		names = slices.Sorted(maps.Keys(live))
	}
	committed, err := commits.Fetch(ctx, o.admin, names)
	for _, name := range names {
		g := snapshot.Group{Name: name}
		for _, c := range committed[name].Sorted() {
			g.Commits = append(g.Commits, snapshot.Commit{Topic: c.Topic, Partition: c.Partition, Offset: c.At, Metadata: c.Metadata})
		}
		groups = append(groups, g)
	}
	return groups, live, err
}

func (o *tieredOrigin) unrecorded(ctx context.Context) (topics []StoredTopic, err error) {
	if o.to.Snapshot == nil || !o.to.AllTopics {
		return nil, nil
	}
	stored, err := o.listBucket(ctx)
	if err != nil {
		return nil, err
	}
	recorded := o.recordedTopics()
	for _, p := range stored {
		if t := recorded[p.Topic]; !isInternal(p.Topic) && (t == nil || p.TopicID != t.ID && p.TopicID != remotereader.UUID{}) {
			topics = append(topics, StoredTopic{p.Topic, p.TopicID})
		}
	}
	slices.SortFunc(topics, func(a, b StoredTopic) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID.String(), b.ID.String()))
	})
	return slices.Compact(topics), nil
}
