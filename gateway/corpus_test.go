package gateway

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

func checkCorpus(t *testing.T, c *corpus.Cluster, opts []kgo.Opt) {
	t.Helper()
	for _, committed := range []bool{false, true} {
		for _, topic := range c.Topics {
			got := polltest.Oracle(t, opts, topic.Name, committed)
			for _, p := range topic.Partitions {
				if err := c.Check(topic.Name, p.ID, committed, 0, p.End, got[p.ID]); err != nil {
					t.Errorf("committed %v: %v", committed, err)
				}
			}
		}
	}
}

func TestTheCorporaReadAsFromKafka(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	// These send Fetch versions 4, 11, 12 and the newest.
	for i, versions := range []*kversion.Versions{kversion.V0_11_0(), kversion.V2_4_0(), kversion.V2_8_0(), kversion.Stable()} {
		c := corpus.Load(t, corpus.Names[i%2])
		t.Run(fmt.Sprint(c.Name, "/", versions.VersionGuess()), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := recorded.Start(t, c, embedded.Options{Brokers: 2, InMemory: true})
				g := open(t, cluster.Reader(), Config{Brokers: cluster.ClientOpts()})
				checkCorpus(t, c, []kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...), kgo.Dialer(g.Dial), kgo.MaxVersions(versions)})
				if brokers, own := cluster.Stats(), g.Stats(); brokers.RemoteFetches > 0 || own.StorageBytes == 0 || own.BrokerBytes == 0 || own.FallbackBytes > 0 {
					t.Errorf("the brokers count %+v, and the gateway %+v", brokers, own)
				}
			})
		})
	}
}

func TestTheCorpusReadsThroughPorts(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, c, embedded.Options{Brokers: 3})
	g := open(t, cluster.Reader(), Config{Brokers: cluster.ClientOpts()})
	checkCorpus(t, c, []kgo.Opt{kgo.SeedBrokers(listen(t, g))})
	if s := cluster.Stats(); s.RemoteFetches > 0 {
		t.Errorf("a client reached a broker's tier: %+v", s)
	}
}

func TestLookUpsByTimeAgreeWithTheCorpus(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	synctest.Test(t, func(t *testing.T) {
		cluster := recorded.Start(t, c, embedded.Options{InMemory: true})
		g := open(t, cluster.Reader(), Config{Brokers: cluster.ClientOpts()})
		cl, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.Dialer(g.Dial))
		must(t, err)
		defer cl.Close()
		// These have no markers, which a broker finds too, and the corpus does not list.
		for _, name := range []string{"orders.v1-eu", "append-time", "trimmed", "once-compacted"} {
			records := c.Expected(name, 0, false)
			for i := 0; i < len(records); i += len(records)/13 + 1 {
				want := records[i]
				for j := i; j >= 0; j-- {
					if records[j].Timestamp >= records[i].Timestamp {
						want = records[j]
					}
				}
				req := listOffsetsOf(name, records[i].Timestamp)
				resp, err := req.RequestWith(t.Context(), cl)
				must(t, err)
				if got := resp.Topics[0].Partitions[0]; got.ErrorCode != 0 || got.Offset != want.Offset || got.Timestamp != want.Timestamp || got.LeaderEpoch != want.LeaderEpoch {
					t.Errorf("%s at %d: %+v, want %+v", name, records[i].Timestamp, got, want)
				}
			}
		}
		late, err := kadm.NewClient(cl).ListOffsetsAfterMilli(t.Context(), 1<<50, "trimmed")
		if got := late["trimmed"][0]; err != nil || got.Offset != c.Topic(t, "trimmed").Partitions[0].End {
			t.Errorf("after every record: %+v, %v", got, err)
		}
		if s := cluster.Stats(); s.RemoteTimestampLookups > 0 {
			t.Errorf("the broker searched its tier: %+v", s)
		}
	})
}
