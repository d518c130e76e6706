package endtoend

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/internal/testing/storeservers"
	"github.com/ktier/ktier/remotereader"
)

var (
	readCommitted = polltest.Isolation(true)
	noFallback    = consumer.Fallback(fallback.Off())
)

// A corpusRun reads a recorded cluster with fallback off.
type corpusRun struct {
	*corpus.Cluster
	reader  remotereader.RemoteStorageReader
	opts    []kgo.Opt
	locator string // that must serve every partition
	note    string // that its LocatorNote must contain
}

func (c corpusRun) eachTopic(t *testing.T, test func(t *testing.T, topic corpus.Topic, committed bool)) {
	for _, topic := range c.Topics {
		for _, committed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/committed=%v", topic.Name, committed), func(t *testing.T) { test(t, topic, committed) })
		}
	}
}

func (c corpusRun) read(t *testing.T, committed bool, opts ...kgo.Opt) (polltest.Records, consumer.Stats) {
	t.Helper()
	cl := polltest.NewClient(t, c.reader, c.opts, append(opts, noFallback, polltest.Isolation(committed))...)
	defer cl.Close()
	return polltest.Drain(t, cl), cl.Stats()
}

// whole reads every topic from its start to its end.
func (c corpusRun) whole(t *testing.T) {
	c.eachTopic(t, func(t *testing.T, topic corpus.Topic, committed bool) {
		got, stats := c.read(t, committed, kgo.ConsumeTopics(topic.Name), polltest.ToEnd)
		var offsets int64
		for _, p := range topic.Partitions {
			if err := c.Check(topic.Name, p.ID, committed, 0, math.MaxInt64, got[p.ID]); err != nil {
				t.Error(err)
			}
			if s := stats.Partitions[p.ID]; s.Locator != c.locator || !strings.Contains(s.LocatorNote, c.note) {
				t.Errorf("partition %d was located by %q because %q, want %q because %q", p.ID, s.Locator, s.LocatorNote, c.locator, c.note)
			}
			offsets += p.End - p.LogStart
		}
		skipped := stats.Skipped
		if sum := int64(got.Count()) + skipped.Aborted + skipped.Control + skipped.Compacted + skipped.ByBroker; sum != offsets {
			t.Errorf("%d of %d offsets are accounted for: %+v", sum, offsets, skipped)
		}
		if stats.Memory != 0 {
			t.Errorf("%d bytes of the budget are still in use", stats.Memory)
		}
	})
}

// ranges reads between seeded offsets, which fall inside batches, transactions
// and overlaps, with budgets that cut the segments into pieces of every size.
func (c corpusRun) ranges(t *testing.T, rounds int) {
	random := rand.New(rand.NewPCG(1, 2))
	c.eachTopic(t, func(t *testing.T, topic corpus.Topic, committed bool) {
		for round := range rounds {
			var ranges []consumer.Range
			for _, p := range topic.Partitions {
				from := p.LogStart + random.Int64N(p.LocalStart-p.LogStart)
				until := from + 1 + random.Int64N(p.End-from)
				ranges = append(ranges, consumer.Range{Topic: topic.Name, Partition: p.ID, From: from, Until: &until})
			}
			got, _ := c.read(t, committed, consumer.ConsumeRanges(ranges...), consumer.Memory(1<<20<<(round%4)))
			for _, r := range ranges {
				if err := c.Check(topic.Name, r.Partition, committed, r.From, *r.Until, got[r.Partition]); err != nil {
					t.Fatalf("offsets %d to %d: %v", r.From, *r.Until, err)
				}
			}
		}
	})
}

// times reads from seeded times. The recording lacks the markers, which a search
// by time can also find, so it bounds the start rather than fixing it: exactly
// is checked against ListOffsets in timesMatchListOffsets.
func (c corpusRun) times(t *testing.T, rounds int) {
	random := rand.New(rand.NewPCG(3, 4))
	c.eachTopic(t, func(t *testing.T, topic corpus.Topic, committed bool) {
		p := topic.Partitions[len(topic.Partitions)-1]
		all := c.Expected(topic.Name, p.ID, false)
		for range rounds {
			millis := c.ExpectedRange(topic.Name, p.ID, false, 0, p.LocalStart)[random.IntN(len(all)/2)].Timestamp
			first := all[slices.IndexFunc(all, func(e corpus.Expected) bool { return e.Timestamp >= millis })].Offset
			got, stats := c.read(t, committed, polltest.ToEnd, consumer.ReportLoss(false), // a late record's time can precede a trimmed log
				kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic.Name: {p.ID: kgo.NewOffset().AfterMilli(millis)}}))
			s := stats.Skipped
			start := p.End - int64(got.Count()) - s.Aborted - s.Control - s.Compacted - s.ByBroker
			startsAtMarker := start < first && len(c.ExpectedRange(topic.Name, p.ID, false, start, start+1)) == 0
			if start != first && !startsAtMarker {
				t.Fatalf("time %d: started at %d, want %d", millis, start, first)
			}
			if err := c.Check(topic.Name, p.ID, committed, start, p.End, got[p.ID]); err != nil {
				t.Fatalf("time %d: %v", millis, err)
			}
		}
	})
}

func (c corpusRun) everyWay(t *testing.T, rounds int) {
	t.Run("whole", c.whole)
	t.Run("ranges", func(t *testing.T) { c.ranges(t, 2*rounds) })
	t.Run("times", func(t *testing.T) { c.times(t, rounds) })
}

func TestCorpusOnEmbeddedCluster(t *testing.T) {
	for _, name := range corpus.Names {
		for label, tc := range map[string]struct {
			opts          embedded.Options
			locator, note string
		}{
			"metadata":       {embedded.Options{}, "metadata-topic", "does not speak KIP-1248"},
			"keyed metadata": {embedded.Options{Metadata: embedded.MetadataKeyed}, "metadata-topic", ""},
			"listing":        {embedded.Options{Metadata: embedded.MetadataAbsent}, "listing", "does not exist"},
			"KIP-1248":       {embedded.Options{Metadata: embedded.MetadataAbsent, KIP1248: embedded.KIP1248On}, "kip-1248", ""},
		} {
			t.Run(name+"/"+label, func(t *testing.T) {
				t.Parallel()
				c := corpus.Load(t, name)
				cluster := recorded.Start(t, c, tc.opts)
				cluster.FailRemoteReads(kerr.UnknownServerError)
				corpusRun{c, cluster.Reader(), cluster.ClientOpts(), tc.locator, tc.note}.everyWay(t, 2)
				if s := cluster.Stats(); s.RemoteFetches+s.LocalTieredBytes+s.RemoteTimestampLookups+s.LatestTieredLookups != 0 {
					t.Errorf("the broker was asked about the tier: %+v", s)
				}
			})
		}
	}
}

// The broker's own tier is an empty folder, so it could serve no tiered offset.
func TestCorpusOnRealKafka(t *testing.T) {
	realkafka.Require(t)
	for _, name := range corpus.Names {
		t.Run(name, func(t *testing.T) {
			c := corpus.Load(t, name)
			broker := realkafka.Start(t, realkafka.Options{Corpus: c, ACLs: true, TLS: name == corpus.Aiven})
			reader := polltest.CorpusReader(t, c, nil)
			t.Run("metadata", func(t *testing.T) {
				corpusRun{c, reader, broker.Opts(), "metadata-topic", ""}.everyWay(t, 4)
			})
			t.Run("metadata denied", func(t *testing.T) {
				broker.Allow(t, kadm.OpRead, realkafka.Topic("*"))
				defer broker.Revoke(t, kadm.OpRead, realkafka.Topic("*"))
				broker.Deny(t, kadm.OpRead, realkafka.Topic(realkafka.MetadataTopic))
				corpusRun{c, reader, broker.UserOpts(), "listing", "forbidden"}.whole(t)
			})
			t.Run("metadata emptied", func(t *testing.T) {
				checkEmptyMetadataTopic(t, broker)
				corpusRun{c, reader, broker.Opts(), "listing", "lost its early records"}.everyWay(t, 1)
			})
			if name == corpus.Aiven {
				t.Run("the rig", func(t *testing.T) {
					checkACLs(t, broker, "trimmed", c.Topic(t, "trimmed").Partitions[0].LocalStart)
					checkEmptyTier(t, broker, c)
					checkTiering(t, broker)
				})
			}
		})
	}
}

func TestCorpusThroughEveryStore(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, c, embedded.Options{})
	cluster.FailRemoteReads(kerr.UnknownServerError)
	for _, server := range storeservers.All() {
		t.Run(server.Name, func(t *testing.T) {
			reader := polltest.CorpusReader(t, c, server.Start(t, c.Objects).Store)
			corpusRun{c, reader, cluster.ClientOpts(), "metadata-topic", ""}.whole(t)
		})
	}
}
