package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/layout"
)

const (
	// saveEvery is how often progress is committed or checkpointed.
	saveEvery = time.Second

	// newPartitionsEvery is how often an open-ended run looks for new partitions.
	newPartitionsEvery = 30 * time.Second

	// partitionFetchBytes reads one partition's tail faster than franz-go's 1 MiB.
	partitionFetchBytes = 8 << 20
)

type consumeFlags struct {
	sourceFlags
	span

	group            string
	sessionTimeout   time.Duration
	plan, checkpoint string
	shard            int

	format               string
	fallback             fallback.Policy
	memory, storageRate  int64
	skipHoles, abortOpen bool
	trustPipe            bool
	stallTimeout         time.Duration
	checkPeriod          time.Duration
	cpuProfile           string
}

func consumeCommand() *cobra.Command {
	var c consumeFlags
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Print a topic's records",
		Long: `Print a topic's records: the tiered part from the bucket, and the rest from the brokers.

Records go to standard output; progress and a summary go to standard error. The
exit status is 0 only if everything asked for was printed.`,
		Example: `  # A whole topic, as JSON lines
  ktier consume --brokers kafka:9092 --storage s3://bucket/tiered/ --topic orders --until end --format json

  # One day's committed records, failing rather than loading the brokers
  ktier consume --brokers kafka:9092 --storage s3://bucket/tiered/ --topic orders \
    --from 2026-01-02 --until 2026-01-03 --isolation read_committed --fallback off

  # What the bucket holds of a lost cluster, resuming if run again
  ktier consume --no-broker --storage s3://bucket/tiered/ --topic orders --checkpoint orders.checkpoint >> orders.txt`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.validate(cmd); err != nil {
				return err
			}
			format, err := parseFormat(c.format)
			if err != nil {
				return fmt.Errorf("--format: %w", err)
			}
			out := &output{sink: newSink(cmd.OutOrStdout()), format: format}
			if keeps := c.checkpoint != "" || c.group != ""; keeps && out.sink.isPipe && format != nil && !c.trustPipe {
				return errors.New("standard output is a pipe or a socket, so --checkpoint and --group would count records that its reader " +
					"may never keep: write to a file, or give --trust-pipe to accept that loss")
			}
			return failed(c.run(cmd, out))
		},
	}
	c.sourceFlags.register(cmd)
	c.span.register(cmd)
	f := cmd.Flags()
	f.Var(parsed(&c.group, "name", "", nonEmpty), "group", "share the topic with a consumer group, whose commits win over --from")
	f.DurationVar(&c.sessionTimeout, "session-timeout", 45*time.Second, "how long the group waits before it replaces a dead member")
	f.Var(parsed(&c.plan, "file", "", nonEmpty), "plan", "read one shard of what 'ktier plan' printed")
	f.IntVar(&c.shard, "shard", 0, "which shard of --plan, from 0")
	f.Var(parsed(&c.checkpoint, "file", "", nonEmpty), "checkpoint", "keep progress in this file, and resume from it if it exists")
	f.BoolVar(&c.trustPipe, "trust-pipe", false, "let --checkpoint or --group count what was written to a pipe or socket")
	f.StringVar(&c.format, "format", defaultFormat, "json, none, or a franz-go `layout` such as '%p %o %k %v\\n'")
	f.Lookup("format").DefValue = "" // which pflag would print with its backslash doubled
	f.Lookup("format").Usage += " (default '" + defaultFormat + "')"
	registerReading(cmd, &c.fallback, &c.memory, &c.storageRate)
	f.BoolVar(&c.abortOpen, "abort-undecided", false, "with --no-broker, treat a transaction that has no marker in the bucket as aborted")
	f.BoolVar(&c.skipHoles, "skip-holes", false, "go on, with a warning, past offsets that the bucket lacks (--no-broker or --layout pinterest)")
	f.DurationVar(&c.stallTimeout, "stall-timeout", 2*time.Minute, "fail when storage or the brokers have held a partition up for this long; 0 waits for ever")
	f.DurationVar(&c.checkPeriod, "check-period", 10*time.Second, "how often leaders are asked for permission, the log's start and its end")
	f.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile to this file")
	f.Lookup("cpuprofile").Hidden = true
	suggest(cmd, "format", "json", "none")
	return cmd
}

func (c *consumeFlags) validate(cmd *cobra.Command) error {
	err := cmp.Or(
		c.sourceFlags.validate(cmd),
		c.span.validate(cmd),
		exclude(cmd, "group", "the group assigns the partitions and keeps the progress", "partitions", "plan", "checkpoint"),
		exclude(cmd, "group", "a group needs brokers", "no-broker"),
		exclude(cmd, "plan", "the plan says what to read", "partitions", "from", "until", "stamped"),
		need(cmd, "no-broker", "abort-undecided"),
		need(cmd, "plan", "shard"),
		need(cmd, "topic", "topic-id"),
		need(cmd, "group", "session-timeout"))
	switch {
	case err != nil:
		return err
	case c.topic == "" && c.plan == "":
		return errors.New("give --topic, or --plan")
	case c.skipHoles && !c.noBroker && c.layout != layout.Pinterest:
		return errors.New("--skip-holes needs --no-broker or --layout pinterest; for records that retention deleted, use --allow-loss")
	case c.stallTimeout < 0:
		return errors.New("--stall-timeout is negative")
	case c.checkPeriod <= 0:
		return errors.New("--check-period must be more than 0")
	case c.sessionTimeout < time.Second:
		return errors.New("--session-timeout is at least 1s")
	}
	c.allowLoss = c.allowLoss || c.skipHoles
	if !given(cmd, "shard") {
		c.shard = onlyShard
	} else if c.shard < 0 {
		return errors.New("--shard counts from 0")
	}
	return nil
}

func (c *consumeFlags) run(cmd *cobra.Command, out *output) error {
	ctx, log, began := cmd.Context(), newConsole(cmd.ErrOrStderr()), time.Now()
	limitMemory(c.memory)
	if c.cpuProfile != "" {
		stop, err := startProfile(c.cpuProfile)
		if err != nil {
			return fmt.Errorf("--cpuprofile: %w", err)
		}
		defer stop()
	}
	src, err := c.open(ctx, log)
	if err != nil {
		return err
	}
	defer src.close()
	j, err := c.chooseJob(ctx, src, out, log)
	if err != nil {
		return err
	}
	waits := newWaitReporter(c, j, log)
	connected, disconnect := context.WithCancel(context.Background())
	defer disconnect()
	client, err := consumer.NewClient(src.reader, append(append(c.options(src, log), j.opts...), kgo.WithHooks(waits), kgo.WithContext(connected))...)
	if err != nil {
		return err
	}
	defer func() {
		time.AfterFunc(brokerTimeout, disconnect) // leaving the group must not wait for brokers that are gone
		client.CloseAllowingRebalance()
	}()
	if j.addsPartitions {
		client.AddConsumeTopics(c.topic)
	}
	if c.noBroker {
		log.printf(noBrokerCaveat)
	}

	showing, stopShowing := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		showProgress(showing, client, log, isTerminal(log.w) && (out.format == nil || !isTerminal(out.sink.w)))
	})
	l := loop{client: client, out: out, log: log, job: j, waits: waits, triage: newTriage(c, client, log)}
	err = l.run(ctx)
	stopShowing()
	wg.Wait()

	log.flushSuppressed(0)
	stats := client.Stats()
	summarize(log, stats, time.Since(began))
	if out.dropped > 0 {
		log.printf("  read, but left for another run or member to print: %s records", humanize.Comma(out.dropped))
	}
	if !j.resumed {
		c.explain(log)
		if c.noBroker && c.until.kind != atOffset {
			c.warnOfTimeLikeOffsets(log, highestEnd(stats))
		}
	}
	if given(cmd, "memory") {
		log.printf("--memory %s was read as %d bytes", cmd.Flag("memory").Value, c.memory)
	}
	return err
}

func (c *consumeFlags) options(src *source, log *console) []kgo.Opt {
	opts := append(src.options(),
		consumer.ReuseBuffers(), consumer.ReportLoss(true), consumer.Memory(c.memory), consumer.Fallback(c.fallback),
		consumer.StorageRate(c.storageRate), consumer.CheckPeriod(c.checkPeriod),
		consumer.OnSwitch(func(s consumer.Switch) { announce(log, s) }),
		kgo.MetadataMaxAge(newPartitionsEvery), kgo.FetchMaxPartitionBytes(partitionFetchBytes))
	if !c.noBroker {
		opts = append(opts, kgo.WithHooks(dialWatcher{log}))
	}
	if c.abortOpen {
		opts = append(opts, consumer.AbortUndecided())
	}
	if c.skipHoles {
		opts = append(opts, consumer.SkipHoles())
	}
	return opts
}

func highestEnd(stats consumer.Stats) (end int64) {
	for _, p := range stats.Partitions {
		end = max(end, p.End)
	}
	return end
}

func startProfile(path string) (stop func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, nil
}
