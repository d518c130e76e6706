package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/tier/locate"
)

type checkFlags struct {
	reportFlags
	span                span
	memory, storageRate int64
}

// A checkReport adds the totals.
type checkReport struct {
	OK bool `json:"ok"`
	consumer.Report
	StorageBytes int64 `json:"storage_bytes"`
	BrokerBytes  int64 `json:"broker_bytes"`
}

func checkCommand() *cobra.Command {
	var c checkFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find out whether a backfill would lean on the brokers, and what it would cost",
		Long: `Check a backfill before it starts, without making a broker read the tier.

For each partition it prints what the bucket covers, what only the broker has,
and holes; in total, bytes, requests, time, and whether retention would overtake
the run. The exit status is 1 if there is a problem, and each names its fix.`,
		Example: `  ktier check --brokers kafka:9092 --storage s3://bucket/tiered/ --topic orders`,
	}
	c.attach(cmd, func() error { return c.span.validate(cmd) }, c.run)
	c.span.register(cmd)
	cmd.Flags().Var(parsed(&c.memory, "size", "256MiB", parseMemory), "memory", "the budget that the run will have, which bounds its speed")
	cmd.Flags().Var(parsed(&c.storageRate, "rate", "", parseRate), "storage-rate", "the cap that the run will have")
	return cmd
}

func (c *checkFlags) run(cmd *cobra.Command, src *source) error {
	ctx, log := cmd.Context(), consoleOf(cmd)
	opts := append(append(src.options(), c.span.options()...), consumer.ReportLoss(!c.span.allowLoss && !c.span.acceptsTrimmedStart()),
		consumer.Memory(c.memory), consumer.StorageRate(c.storageRate), consumer.ReuseBuffers()) // so that the sample runs as fast as consume would
	switch topic, err := src.lookUp(ctx, c.wanted()); {
	case err == nil:
		if !c.noBroker {
			c.span.warnOfTimeLikeOffsets(log, topic.end)
		}
		opts = append(opts, consumeFrom(c.topic, topic.partitions, c.span.from))
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, locate.ErrBucket) && len(storedUnderName(err)) == 0:
		opts = append(opts, kgo.ConsumeTopics(c.topic)) // for Check to name the fix
	default:
		return err
	}
	if c.noBroker {
		log.printf(noBrokerCaveat)
	}
	found, err := consumer.Check(ctx, src.reader, opts...)
	if err != nil {
		return c.span.filterBoundsError(err)
	}
	report := checkReport{OK: found.Err() == nil, Report: found}
	for _, p := range found.Partitions {
		report.StorageBytes, report.BrokerBytes = report.StorageBytes+p.StorageBytes, report.BrokerBytes+p.BrokerBytes
	}
	if err := printReport(cmd, c.format, report, writeCheck); err != nil {
		return err
	}
	c.span.explain(log)
	if !report.OK {
		return fmt.Errorf("the backfill would lean on the brokers, or stop: %s", found.Problems[0].Fix)
	}
	return nil
}

func writeCheck(w io.Writer, r checkReport) {
	if len(r.Partitions) > 0 {
		writeCoverage(w, r)
	}
	for _, p := range r.Problems {
		where := ""
		if p.Partitions > 1 {
			where = fmt.Sprintf(", in %d partitions", p.Partitions)
		}
		fmt.Fprintf(w, "\nProblem (%s%s): %s\nFix: %s\n", p.Kind, where, p.Detail, p.Fix)
	}
	if r.OK {
		fmt.Fprintln(w, "\nOK: the brokers would serve only what is not tiered.")
	}
}

func writeCoverage(w io.Writer, r checkReport) {
	fmt.Fprintln(w, "PARTITION\tBUCKET\tSIZE\tBROKER ONLY\tHOLES\tLOCATOR")
	retention, about := make(map[string][]int32), ""
	for _, p := range r.Partitions {
		var holes []string
		for _, hole := range p.Holes {
			holes = append(holes, offsetRun(hole.From, hole.Until))
		}
		bytes := size(p.StorageBytes)
		if p.Estimated {
			bytes, about = "~"+bytes, "about "
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\t%s\n", p.Partition, offsetRun(p.From, p.TierEnd), bytes,
			offsetRun(p.TierEnd, p.Until), cmp.Or(strings.Join(holes, ","), "-"), cmp.Or(p.Locator, "-"))
		if p.StorageBytes > 0 {
			retention[p.Retention] = append(retention[p.Retention], p.Partition)
		}
	}
	if about != "" {
		fmt.Fprintln(w, "~ is an estimate from some of the listed segments, between which a hole can be missed.")
	}
	fmt.Fprintf(w, "\nFrom the bucket:\t%s%s\nFrom the brokers:\tabout %s\n", about, size(r.StorageBytes), size(r.BrokerBytes))
	if r.Duration == 0 {
		fmt.Fprintln(w, "Time:\tunknown, as no sample was read")
		return
	}
	unit := time.Second
	if r.Duration < time.Minute {
		unit = time.Millisecond
	}
	fmt.Fprintf(w, "Requests:\tabout %d\nTime:\tabout %v, at the sample's %s/s\n",
		r.Requests, max(r.Duration.Round(unit), unit), size(int64(float64(r.StorageBytes)/r.Duration.Seconds())))
	switch {
	case retention["overtakes"] != nil:
		fmt.Fprintf(w, "Retention:\tWARNING: it may overtake the run in partitions %s; raise retention.ms and retention.bytes until the run ends\n",
			numberList(retention["overtakes"]))
	case retention["unknown"] != nil:
		fmt.Fprintln(w, "Retention:\tunknown; it takes a broker that does the tiering, and DescribeConfigs on the topic")
	default:
		fmt.Fprintln(w, "Retention:\twould not overtake the run")
	}
}
