package main

import (
	"bytes"
	bin "encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/survey"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/internal/wire/segmeta"
)

func reportOf[T any](r result) (report T) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.stdout), &report))
	return report
}

func (r result) prints(phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.stdout, phrase) {
			r.t.Errorf("standard output lacks %q:\n%s", phrase, r.stdout)
		}
	}
}

func checkCommand(t *testing.T, c *corpus.Cluster) command {
	cmd := ktier("check", "--layout", c.Layout, "--storage", folderURL(t, c), "--format", "json")
	for id, pem := range c.KeyPEMs {
		cmd = cmd.with("--key", id+"="+writeFile(t, string(pem)))
	}
	return cmd
}

func (w *world) check() command { return w.source.as("check").with("--topic", "events") }

func (w *world) alone(name string) command { return w.noBroker().as(name).with("--format", "text") }

func wantNoTieredFetch(t *testing.T, cluster *embedded.Cluster) {
	t.Helper()
	if s := cluster.Stats(); s.RemoteFetches+s.LocalTieredBytes+s.RemoteTimestampLookups+s.Locations != 0 {
		t.Errorf("a broker was asked for the tier: %+v", s)
	}
}

func TestInspectCorpus(t *testing.T) {
	t.Parallel()
	for _, name := range corpus.Names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := corpus.Load(t, name)
			cluster, base := recorded.Start(t, c, embedded.Options{KIP1248: embedded.KIP1248RecordsAnyway}), checkCommand(t, c)
			for _, topic := range c.Topics {
				t.Run(topic.Name, func(t *testing.T) {
					cmd := base.with("--topic", topic.Name)
					live, alone := cmd.with("--brokers", cluster.Addrs()[0]), cmd.with("--no-broker")
					cluster.ResetStats()
					report := reportOf[consumer.Report](live.with("--isolation", "read_committed").run(t).want(0))
					for i, p := range topic.Partitions {
						got := report.Partitions[i]
						if got.From != p.LogStart || got.TierEnd < min(p.LocalStart, got.Until) || got.StorageBytes == 0 || len(got.Holes) > 0 || report.Duration == 0 {
							t.Errorf("check of %+v: %+v", p, report)
						}
					}
					listed := reportOf[survey.Inventory](live.as("segments").run(t).want(0))
					wantNoTieredFetch(t, cluster)
					wantMarks(t, topic.Name, listed, "finished")
					wantMarks(t, topic.Name, reportOf[survey.Inventory](alone.as("segments").run(t).want(0)), "complete")

					compared := reportOf[survey.Verdict](live.as("verify").with("--isolation", "read_committed").run(t).want(0))
					scanned := reportOf[survey.Verdict](alone.as("verify").run(t).want(0))
					if compared.Records == 0 || scanned.Segments == 0 || topic.Name == "unclean" && len(scanned.Orphans) == 0 {
						t.Errorf("compared %+v, and scanned %+v", compared, scanned)
					}
					if phrases := map[string][]string{"unclean": {"dead branch from", "0@0"}, "transforms": {`zstd,key="k2"`}}[topic.Name]; phrases != nil {
						live.as("segments").with("--format", "text").run(t).want(0).prints(phrases...)
					}
					if topic.Name == "recreated" {
						alone.run(t).want(1, "--topic-id")
						alone.as("verify").with("--partitions", "99").run(t).want(1, "no partition 99")
						alone.as("verify").with("--topic-id", cluster.Topic(topic.Name).ID().String()).run(t).want(0).prints(`"other-topic"`)
					}
				})
			}
		})
	}
}

func wantMarks(t *testing.T, topic string, inventory survey.Inventory, state string) {
	t.Helper()
	ids, stored := make(map[string]bool), make(map[string]bool)
	var dead, other, inState bool
	for _, s := range inventory.Segments {
		ids[s.TopicID.String()], stored[fmt.Sprint(s.Zstd, " ", s.KeyID)] = true, true
		dead, other, inState = dead || s.DeadFrom != nil, other || s.OtherTopic, inState || s.State == state
	}
	if recreated := topic == "recreated"; !inState || dead != (topic == "unclean") || (len(ids) == 2) != recreated || other != (recreated && state == "finished") {
		t.Errorf("some are %s: %v; dead: %v; of another topic: %v; topic IDs: %v", state, inState, dead, other, ids)
	}
	if topic == "transforms" && fmt.Sprint(stored) != "map[false :true false k1:true true :true true k2:true]" {
		t.Errorf("got the transforms %v", stored)
	}
}

func TestCheckNamesEachKey(t *testing.T) {
	t.Parallel()
	c := corpus.Load(t, corpus.Aiven)
	cmd := ktier("check", "--brokers", recorded.Start(t, c, embedded.Options{}).Addrs()[0], "--storage", folderURL(t, c), "--topic", "transforms")
	cmd.run(t).want(1).prints(`know as "k1"`, `know as "k2"`)
	k1 := writeFile(t, strings.ReplaceAll(string(c.KeyPEMs["k1"]), "\n", "\r\n"))
	cmd.with("--key", "k1="+k1, "--key", "k2="+k1).run(t).want(1, `know as "k2"`).prints("is not the one that encrypted")
}

func TestCheckNamesThePlace(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]embedded.MetadataMode{"metadata": embedded.MetadataPlain, "listing": embedded.MetadataAbsent} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, embedded.Options{Metadata: mode}, 2, 3)
			for _, prefix := range []string{"tiered", "/tiered/", "tiered//", "", "tiered/events/"} {
				url := strings.Replace(w.StorageURL(), "tiered/", prefix, 1)
				w.check().with("--storage", url).run(t).want(1, fmt.Sprintf(`use the key prefix "tiered/", not %q`, prefix))
			}
			for _, cmd := range []command{w.check(), w.alone("check"), w.alone("segments")} {
				cmd.with("--layout", "kafka-local").run(t).want(1, "use the layout aiven")
			}
			wantNoTieredFetch(t, w.Cluster)
		})
	}
	root := corpus.Load(t, corpus.Aiven).WriteBucket(t)
	ktier("check", "--no-broker", "--storage", "file://"+root, "--topic", "txn").run(t).want(1, "use --storage file://"+root+"/tiered/")
}

func TestCheckNamesRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 2, 3)
	w.check().with("--from", "2026-01-02 02:30").run(t).want(0).prints("150-299", "300-319", "OK")
	w.check().with("--from", "20260102").run(t).want(1, "for a time, write 2026-01-02").prints("empty")
	for _, name := range []string{"check", "verify", "segments"} {
		w.source.as(name).with("--topic", "evnets").run(t).want(1, `no topic "evnets"`)
	}
	w.check().with("--from", "310").run(t).want(1).prints("not-tiered")

	w.DenyBucket()
	w.check().run(t).want(1, "use credentials").prints("credentials, in 2 partitions")
	w.alone("check").run(t).want(1, "use credentials")
	w.RepairBucket()

	elsewhere := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
		reply.WriteHeader(http.StatusMovedPermanently)
	}))
	defer elsewhere.Close()
	w.check().with("--storage", "s3://b/tiered/?anonymous=true&path_style=true&region=us-east-1&endpoint="+elsewhere.URL).run(t).want(1, "?region=eu-west-1")

	w.Deny(segmeta.Topic, embedded.DenyRead)
	w.check().run(t).want(0).prints("listing")
	w.check().as("segments").run(t).want(0, "metadata topic cannot be read").prints("complete")
	for _, denial := range []embedded.Denial{embedded.DenyRead, embedded.DenyDescribe} {
		w.Deny("events", denial)
		w.check().run(t).want(1, "--operation Read")
	}
	wantNoTieredFetch(t, w.Cluster)
}

// configure sets what DescribeConfigs says of every topic, in pairs of name and value.
func (w *world) configure(pairs ...string) {
	w.Kafka().ControlKey(int16(kmsg.DescribeConfigs), func(req kmsg.Request) (kmsg.Response, error, bool) {
		topic := kmsg.DescribeConfigsResponseResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "events"}
		for pair := range slices.Chunk(pairs, 2) {
			topic.Configs = append(topic.Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: pair[0], Value: &pair[1]})
		}
		return &kmsg.DescribeConfigsResponse{Version: req.GetVersion(), Resources: []kmsg.DescribeConfigsResponseResource{topic}}, nil, true
	})
}

func TestCheckReadsTheTopicsSettings(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 0)
	w.configure("remote.storage.enable", "false")
	w.check().run(t).want(1, "tiering is off")

	w = newWorld(t, embedded.Options{}, 1, 3)
	for _, c := range [][3]string{
		{"-1", "-1", "would not overtake"}, {"9000000000000", "9000000000000", "would not overtake"},
		{"0", "-1", "may overtake"}, {"-1", "1000", "may overtake"}, {"", "", "unknown"},
	} {
		w.configure("retention.ms", c[0], "retention.bytes", c[1])
		w.check().run(t).want(0).prints(c[2])
	}
}

func TestCheckSamplesALongListing(t *testing.T) {
	t.Parallel()
	const segments = 1500
	w := newWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent}, 1, 0)
	p := w.topic.Partition(0)
	w.write(p, 0, segments*batchRecords)
	must(t, p.Tier(embedded.TierOptions{SegmentBytes: 1, Until: segments * batchRecords, KeepLocal: 400}))
	var bytes int64
	for _, s := range p.Segments() {
		bytes += s.Size
	}
	// A fault at the start spares the timed sample, which would read it all.
	w.Store().Put(p.Segments()[0].Keys[0], nil)
	got := reportOf[consumer.Report](w.check().with("--format", "json").run(t).want(1)).Partitions[0]
	if !got.Estimated || got.TierEnd != segments*batchRecords || got.StorageBytes < bytes*98/100 || got.StorageBytes > bytes*102/100 {
		t.Errorf("got %+v for %d bytes", got, bytes)
	}
	if reads := w.Store().Reads(); reads > segments/3 {
		t.Errorf("%d reads of %d segments", reads, segments)
	}
}

func TestInspectFindsDamage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 5)
	p := w.topic.Partition(0)
	_, err := p.Upload(500, 509, embedded.UploadOptions{Unfinished: true})
	must(t, err)
	w.Store().Delete(p.Segments()[1].Keys[2])
	w.check().run(t).want(1, "lifecycle rule").prints("100-199")
	w.check().as("segments").run(t).want(0).prints("objects incomplete", "started")
	w.Deny(segmeta.Topic, embedded.DenyRead)
	w.check().run(t).want(1, "restore the segments").prints("offsets 100 to 199")
	w.alone("check").run(t).want(1).prints("offsets 100 to 199")
	wantNoTieredFetch(t, w.Cluster)

	key := p.Segments()[3].Keys[0]
	log, _ := w.Store().Get(key)
	log = bytes.Clone(log)
	log[len(log)-5] ^= 1
	w.Store().Put(key, log)
	w.Store().Put(p.Segments()[4].Keys[2], []byte("{}"))
	verdict := reportOf[survey.Verdict](w.noBroker().as("verify").run(t).want(1, "events-0 at offset 100"))
	var got []string
	for _, f := range slices.Concat(verdict.Faults, verdict.Orphans) {
		got = append(got, fmt.Sprint(f.Kind, " ", f.Offset))
	}
	if want := "hole 100, corrupt 390, corrupt 400, hole 400, incomplete 100"; strings.Join(got, ", ") != want {
		t.Errorf("found %q, want %s", got, want)
	}
}

// A CRC notices none of this damage.
func TestVerifyRefusesWhatConsumeRefuses(t *testing.T) {
	t.Parallel()
	resealed := func(edit func(batch []byte)) func([]byte) {
		return func(log []byte) {
			batch := log[:12+bin.BigEndian.Uint32(log[8:])]
			edit(batch)
			bin.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
		}
	}
	for name, c := range map[string]struct {
		damage func(log []byte)
		kind   string
	}{
		"leader epoch":  {func(log []byte) { log[14] ^= 1 }, "corrupt"},
		"record length": {resealed(func(batch []byte) { batch[61] ^= 2 }), "corrupt"},
		"false codec":   {resealed(func(batch []byte) { batch[22] |= 1 }), "corrupt"},
		"unknown codec": {resealed(func(batch []byte) { batch[22] |= 7 }), "unreadable"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, embedded.Options{}, 1, 3)
			key := w.topic.Partition(0).Segments()[1].Keys[0]
			log, _ := w.Store().Get(key)
			log = bytes.Clone(log)
			c.damage(log)
			w.Store().Put(key, log)
			w.noBroker().run(t).want(1, "offset 100")
			verdict := reportOf[survey.Verdict](w.noBroker().as("verify").run(t).want(1, "events-0 at offset 100", key))
			if len(verdict.Faults) != 1 || verdict.Faults[0].Kind != c.kind {
				t.Errorf("found %+v, want one fault that is %s", verdict.Faults, c.kind)
			}
		})
	}
}

func TestVerifyFailsIfItScansNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 2)
	for _, s := range w.topic.Partition(0).Segments() {
		w.Store().Delete(s.Keys[2])
	}
	w.alone("verify").run(t).want(1, "nothing was scanned")
}

func TestVerifyNamesTheFirstDifference(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 2)
	p := w.topic.Partition(0)
	// The bucket gets another value at offset 203, under a good CRC.
	must(t, p.Tier(embedded.TierOptions{Upload: embedded.UploadOptions{Edit: func(f *upload.Files) {
		f.Log = bytes.Replace(f.Log, []byte("203..."), []byte("203..!"), 1)
		batch := f.Log[:12+bin.BigEndian.Uint32(f.Log[8:])]
		bin.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	}}}))
	w.check().as("verify").run(t).want(1, "events-0 at offset 203: the value differs")
}

func TestVerifyKeepsUnderItsCap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 3, 3)
	var served atomic.Int64
	w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
		if fetch, ok := resp.(*kmsg.FetchResponse); ok {
			for _, topic := range fetch.Topics {
				for _, p := range topic.Partitions {
					if topic.TopicID == w.topic.ID() || topic.Topic == "events" {
						served.Add(int64(len(p.RecordBatches)))
					}
				}
			}
		}
	})
	verify := w.check().as("verify").with("--format", "json")
	verify.with("--broker-bytes", "5000").run(t).want(1, "nothing was compared") // a batch is 10 kB
	for _, limit := range []int64{25_000, 400_000} {
		verdict := reportOf[survey.Verdict](verify.with("--broker-bytes", fmt.Sprint(limit)).run(t).want(0))
		if got := served.Swap(0); got > limit || got < limit/2 || got != verdict.BrokerBytes {
			t.Errorf("the brokers served %d bytes under a cap of %d: %+v", got, limit, verdict)
		}
	}
}

// checkWithACLs needs a broker on the Aiven recording whose user has no permissions yet.
func checkWithACLs(t *testing.T, c *corpus.Cluster, b *realkafka.Broker) {
	const topic = "orders.v1-eu"
	cmd := checkCommand(t, c).with("--topic", topic)
	user := cmd.with("--brokers", b.UserAddr, "--sasl", "scram-sha-256", "--sasl-user", b.User).withEnv("KTIER_SASL_PASSWORD=" + b.Password)
	user.run(t).want(1, "--operation Read")
	b.Allow(t, kadm.OpDescribe, realkafka.Topic(topic))
	user.run(t).want(1, "--operation Read")
	b.Allow(t, kadm.OpRead, realkafka.Topic(topic))
	limited := reportOf[consumer.Report](user.run(t).want(0)).Partitions[0]
	full := reportOf[consumer.Report](cmd.with("--brokers", b.Addr).run(t).want(0)).Partitions[0]
	if limited.Locator != "listing" || limited.Retention != "unknown" || full.Locator != "metadata-topic" || full.Retention != "safe" ||
		limited.TierEnd != full.TierEnd || limited.StorageBytes != full.StorageBytes {
		t.Errorf("with Read alone: %+v; as a superuser: %+v", limited, full)
	}
	b.CreateTopic(t, "plain", 1)
	producer, err := kgo.NewClient(b.Opts()...)
	must(t, err)
	defer producer.Close()
	must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "plain"}).FirstErr())
	checkCommand(t, c).with("--brokers", b.Addr, "--topic", "plain").run(t).want(1, "tiering is off")
}
