package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/topiccopy"
	"github.com/ktier/ktier/remotereader"
)

// legalName is Kafka's rule for the name of a topic.
var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

type copyFlags struct {
	readFlags

	to              connectionFlags
	toTopic, append string

	// level is the isolation that the source is read at. Only the flag can make it
	// read_uncommitted, since aborted records are committed ones in the target.
	level string
}

func (c *copyFlags) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy",
		Short: "Replay a topic into another topic or cluster, exactly once",
		Long: `Replay a topic into another topic or cluster, up to where it ends when the copy is first run.

Each record keeps its partition, order, timestamp, key, value and headers. Readers
that use read_committed see it once, however often the copy is killed and run again.
The target topic is created if it does not exist.`,
		Example: `  # Restore a topic of a lost cluster from its bucket
  ktier copy --no-broker --storage s3://bucket/tiered/ --topic orders --to-brokers new:9092

  # Replay one day into a topic of its own
  ktier copy --brokers kafka:9092 --storage s3://bucket/tiered/ --topic orders \
    --from 2026-01-02 --until 2026-01-03 --to-brokers kafka:9092 --to-topic orders-replay`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.validate(cmd); err != nil {
				return err
			}
			return failed(c.run(cmd))
		},
	}
	c.register(cmd)
	c.to.register(cmd, "to-")
	f := cmd.Flags()
	f.Lookup("to-brokers").Usage = "seed brokers of the target cluster, which takes only the --to-* settings"
	f.Var(parsed(&c.toTopic, "name", "", parseName), "to-topic", "the target topic; by default it has the source's name")
	f.Var(parsed(&c.append, "name", "", parseName), "append", "add to a target that holds other records, as the copy of this name")
	f.Lookup("isolation").DefValue = "read_committed"
	f.Lookup("isolation").Usage = "read_committed, or read_uncommitted to copy aborted records too, as committed ones"
	f.Lookup("stall-timeout").Usage = "fail when the source or the target has held the copy up for this long; 0 waits for ever"
	return cmd
}

func parseName(text string) (string, error) {
	if !legalName.MatchString(text) {
		return "", errors.New("want up to 249 letters, digits, dots, underscores and dashes")
	}
	return text, nil
}

func (c *copyFlags) validate(cmd *cobra.Command) error {
	if err := cmp.Or(c.readFlags.validate(cmd), c.to.validate(cmd)); err != nil {
		return err
	}
	if c.level = "read_committed"; given(cmd, "isolation") {
		c.level = c.isolation
	}
	c.isolation, c.isolationGiven = c.level, false // a plan's level will be replaced, so it cannot conflict
	if len(c.to.brokers) == 0 {
		return errors.New("give --to-brokers or --to-command-config for the cluster to copy to, even if it is the source's")
	}
	return nil
}

func (c *copyFlags) run(cmd *cobra.Command) error {
	r, err := c.begin(cmd)
	if err != nil {
		return err
	}
	defer r.close()
	job := topiccopy.Job{Append: c.append, Partitions: numberList(c.partitions), StallTimeout: c.stallTimeout, Logf: r.log.printf}
	if job.Connection, err = c.to.clientOptions(); err != nil {
		return err
	}
	source := &copySource{run: r, name: c.topic}
	what := c.canonical(true)
	if c.plan != "" {
		if job.Shards, err = c.readCopyPlan(source); err != nil {
			return err
		}
		job.Shard, what = max(c.shard, 0), "the plan "+fingerprint(job.Shards)
	}
	if c.isolation, c.isolationGiven = c.level, true; c.level != "read_committed" {
		r.log.printf("warning: with --isolation %s, aborted records become committed ones in the target", c.level)
	}
	// The progress stores this text, so its wording must not change.
	job.Settings = fmt.Sprintf("--topic %s --isolation %s %s", source.name, c.level, what)
	job.Topic, job.Source = cmp.Or(c.toTopic, source.name), source
	return topiccopy.Run(cmd.Context(), job)
}

// readCopyPlan returns all the shards of --plan, and tells the source its own and its topic.
func (c *copyFlags) readCopyPlan(source *copySource) ([]consumer.Shard, error) {
	shard, err := c.readShard()
	if err != nil {
		return nil, err
	}
	for _, r := range shard {
		r.Isolation = c.level
		source.shard = append(source.shard, r)
	}
	plan, err := consumer.ReadPlan(c.plan)
	if err != nil {
		return nil, fmt.Errorf("--plan: %w", err)
	}
	if i := slices.IndexFunc(plan.Shards, func(s consumer.Shard) bool { return len(s.Ranges) > 0 }); i >= 0 {
		first := plan.Shards[i].Ranges[0]
		if c.topic, source.name = first.Topic, first.Topic; c.noBroker {
			c.topicID = cmp.Or(c.topicID, first.TopicID) // which an empty shard would not know
		}
	}
	if source.name == "" {
		return nil, fmt.Errorf("--plan: %s has no ranges; give --topic to create an empty copy", c.plan)
	}
	return plan.Shards, nil
}

// fingerprint tells plans apart by what they read. Copies and exports store it, so it must not change.
func fingerprint(shards []consumer.Shard) string {
	sum := sha256.New()
	for i, shard := range shards {
		for _, r := range shard.Ranges {
			until := cmp.Or(r.Until, new(int64(-1)))
			fmt.Fprintln(sum, i, r.Topic, r.TopicID, r.Partition, r.From, *until, r.Stamped.From.UnixMilli(), r.Stamped.Until.UnixMilli())
		}
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// A copySource is the topiccopy.Source that a run reads.
type copySource struct {
	*run
	name  string
	shard []consumer.Range // with --plan
}

func (s *copySource) Ranges(ctx context.Context) ([]consumer.Range, error) {
	if s.plan != "" {
		return s.shard, nil
	}
	return s.ranges(ctx)
}

func (s *copySource) Read(ctx context.Context, ranges []consumer.Range, w *topiccopy.Writer) error {
	return s.read(ctx, ranges, w)
}

func (s *copySource) Describe(ctx context.Context, id remotereader.UUID) (t topiccopy.SourceTopic, err error) {
	t.ID = s.topicID
	found, err := s.src.lookUp(ctx, wanted{topic: s.name, id: cmp.Or(id, s.topicID)})
	if err != nil {
		return t, err
	}
	t.Partitions = slices.Max(found.partitions) + 1
	if !s.noBroker {
		if t.ID, t.Configs, err = s.askBrokers(ctx); err != nil {
			return t, fmt.Errorf("describing the source topic %q: %w", s.name, err)
		}
	}
	if none := (remotereader.UUID{}); id != none && t.ID != none && t.ID != id {
		return t, fmt.Errorf("this copy is of the topic %q that had the ID %s, and the source has the ID %s, so it was deleted and created again: "+
			"choose another --to-topic, or give --append NAME", s.name, id, t.ID)
	}
	return t, nil
}

// askBrokers returns the topic's ID, and its settings if the user may see them.
func (s *copySource) askBrokers(ctx context.Context) (id remotereader.UUID, configs map[string]string, err error) {
	client, err := kgo.NewClient(s.src.connection...)
	if err != nil {
		return id, nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	topics, err := admin.ListTopicsWithInternal(ctx, s.name)
	if err = cmp.Or(err, topics[s.name].Err); err != nil {
		return id, nil, err
	}
	configs, err = topiccopy.TopicConfigs(ctx, admin, s.name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		s.log.printf("warning: a new target will not take the settings of %s, since the source's user lacks DescribeConfigs on it", s.name)
		configs, err = nil, nil
	}
	return remotereader.UUID(topics[s.name].ID), configs, err
}
