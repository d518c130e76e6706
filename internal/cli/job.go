package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
)

// onlyShard stands for a --shard that was not given.
const onlyShard = -1

// A job is what one run of consume is to read, and where it keeps its progress.
type job struct {
	opts            []kgo.Opt
	saver           progressSaver
	bounded         bool
	addsPartitions  bool // it also reads partitions that are added to the topic
	resumed         bool // from a checkpoint
	boundsUnchecked bool // CheckBounds has yet to pass, so nothing may be printed
}

func (c *consumeFlags) chooseJob(ctx context.Context, src *source, out *output, log *console) (j job, err error) {
	j.saver = noSaver{}
	var ranges []consumer.Range
	if c.plan != "" {
		if ranges, err = c.readShard(); err != nil {
			return j, err
		}
		if err := c.adoptIsolation(ranges, c.plan); err != nil {
			return j, err
		}
	}
	if c.checkpoint != "" {
		file := &checkpointFile{path: c.checkpoint, subject: c.subject(), out: out}
		if c.plan == "" {
			file.bounds = c.canonical(c.noBroker)
		}
		saved, exists, err := file.open(c, ranges)
		if err != nil {
			return j, fmt.Errorf("--checkpoint: %w", err)
		}
		if j.saver, j.resumed = file, exists; exists {
			if err := c.adoptIsolation(saved, c.checkpoint); err != nil {
				return j, err
			}
			ranges = saved
			if slices.ContainsFunc(saved, func(r consumer.Range) bool { return r.Until == nil || r.From < *r.Until }) {
				log.printf("resuming from %s", c.checkpoint)
			} else {
				log.printf("resuming from %s, whose run has finished: delete it to read again", c.checkpoint)
			}
		}
	}
	if c.plan != "" || j.resumed {
		return j, c.takeRanges(ctx, src, &j, ranges)
	}

	topic, err := src.lookUp(ctx, c.wanted())
	if err != nil {
		return j, err
	}
	if !c.noBroker {
		c.warnOfTimeLikeOffsets(log, topic.end)
	}
	j.bounded = c.noBroker || c.until.kind != unset || !c.window().IsZero()
	j.opts, j.boundsUnchecked = c.span.options(), c.needsBoundsCheck()
	if c.from.kind == atOffset {
		// Past the end of the log, this goes to the end. The default is the start.
		j.opts = append(j.opts, kgo.ConsumeResetOffset(c.from.offset()))
	}
	if c.group != "" {
		group := newGroupSaver(c, out, log)
		j.saver = group
		j.opts = append(j.opts, kgo.ConsumeTopics(c.topic), kgo.ConsumeStartOffset(c.from.offset()))
		j.opts = append(j.opts, group.options()...)
		return j, nil
	}
	// Whatever --from says, a partition that is added later is read whole.
	j.opts = append(j.opts, consumeFrom(c.topic, topic.partitions, c.from), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()))
	j.addsPartitions = !j.bounded && c.partitions == nil
	return j, nil
}

func (c *consumeFlags) takeRanges(ctx context.Context, src *source, j *job, ranges []consumer.Range) error {
	for _, w := range wantedBy(ranges) {
		if w.topic == c.topic && c.topicID != (remotereader.UUID{}) {
			if w.id != (remotereader.UUID{}) && w.id != c.topicID {
				return fmt.Errorf("--topic-id is %s, but the ranges to read are for %s", c.topicID, w.id)
			}
			w.id = c.topicID
		}
		if _, err := src.lookUp(ctx, w); err != nil {
			return err
		}
	}
	j.opts = []kgo.Opt{consumer.ConsumeRanges(ranges...)}
	j.bounded = c.noBroker || !slices.ContainsFunc(ranges, func(r consumer.Range) bool { return r.Until == nil })
	j.addsPartitions = !j.bounded && c.plan == "" && c.partitions == nil
	return nil
}

// adoptIsolation takes the isolation level that a file's ranges record, if they do.
func (c *consumeFlags) adoptIsolation(ranges []consumer.Range, file string) error {
	for _, r := range ranges {
		switch {
		case r.Isolation == "":
		case c.isolationGiven && r.Isolation != c.isolation:
			return fmt.Errorf("%s was made for --isolation %s, and cannot be read at %s", file, r.Isolation, c.isolation)
		default:
			c.isolation, c.isolationGiven = r.Isolation, true
		}
	}
	return nil
}

// wantedBy groups ranges by topic.
func wantedBy(ranges []consumer.Range) (all []wanted) {
	for _, r := range ranges {
		i := slices.IndexFunc(all, func(w wanted) bool { return w.topic == r.Topic })
		if i < 0 {
			i, all = len(all), append(all, wanted{topic: r.Topic})
		}
		if all[i].partitions = append(all[i].partitions, r.Partition); r.TopicID != (remotereader.UUID{}) {
			all[i].id = r.TopicID
		}
	}
	for _, w := range all {
		slices.Sort(w.partitions)
	}
	return all
}

func (c *consumeFlags) readShard() ([]consumer.Range, error) {
	plan, err := consumer.ReadPlan(c.plan)
	if err != nil {
		return nil, fmt.Errorf("--plan: %w", err)
	}
	if n := len(plan.Shards); c.shard >= n || c.shard == onlyShard && n > 1 {
		return nil, fmt.Errorf("give a --shard from 0 to %d: those are the shards of %s", n-1, c.plan)
	}
	ranges := plan.Shards[max(c.shard, 0)].Ranges
	for _, r := range ranges {
		if c.topic != "" && r.Topic != c.topic {
			return nil, fmt.Errorf("--topic is %q, but --plan is for %q", c.topic, r.Topic)
		}
	}
	return ranges, nil
}

// subject names the partitions that the flags ask for. It is stored in checkpoints,
// so its wording must not change.
func (c *consumeFlags) subject() string {
	switch {
	case c.plan != "":
		return fmt.Sprintf("shard %d", max(c.shard, 0))
	case c.partitions != nil:
		return fmt.Sprintf("partitions %s of topic %s", numberList(c.partitions), c.topic)
	}
	return "topic " + c.topic
}
