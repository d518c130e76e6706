package embedded_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"go.uber.org/goleak"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/storeurl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTLSAndSASL(t *testing.T) {
	certified := httptest.NewTLSServer(nil) // for its loopback certificate
	certified.Close()
	roots := x509.NewCertPool()
	roots.AddCert(certified.Certificate())
	r := start(t, embedded.Options{
		ServerTLS: &tls.Config{Certificates: certified.TLS.Certificates},
		ClientTLS: &tls.Config{RootCAs: roots},
		Kafka:     []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password")},
		SASL:      plain.Auth{User: "user", Pass: "password"}.AsMechanism(),
	})
	r.check(r.live("live", "a").Tier(embedded.TierOptions{}))
	p := r.script("scripted", 1)
	equal(r, "records", len(r.poll(r.newClient(kgo.ConsumeTopics("live", "scripted")), 11)), 11)

	anonymous, err := kgo.NewClient(kgo.SeedBrokers(r.Addrs()...), kgo.Dialer(r.Dial))
	r.check(err)
	defer anonymous.Close()
	req := kmsg.NewPtrFetchRequest()
	req.Topics = append(req.Topics, fetchTopic(p, 0))
	if _, err := req.RequestWith(t.Context(), anonymous.SeedBrokers()[0]); err == nil {
		t.Error("a client that did not log in fetched a scripted topic")
	}
}

func TestProduceWithoutAcks(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		r.live("t")
		r.produce(r.newClient(kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()), "t", "a", "b")
		equal(r, "records", values(r.poll(r.newClient(kgo.ConsumeTopics("t")), 2)), []string{"a", "b"})
	})
}

func TestBucketThroughSDKAndInMemory(t *testing.T) {
	for _, layout := range []upload.Layout{upload.Aiven{Prefix: "p/", ChunkSize: 1000, Compress: true}, upload.KafkaLocal{}, upload.Pinterest{Prefix: "p", Cluster: "c", EntropyBits: 3}} {
		r := start(t, embedded.Options{Layout: layout, Retry: remotereader.RetryPolicy{Attempts: 1, Backoff: time.Millisecond}})
		p := r.script("t", 3)
		r.check(p.Tier(embedded.TierOptions{SegmentBytes: 1}))
		r.Store().SetPageSize(2)
		store, err := s3.Open(t.Context(), embedded.S3Bucket, s3.Options{
			Endpoint: r.S3Endpoint(), Region: embedded.S3Region, PathStyle: true,
			Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		})
		r.check(err)
		t.Cleanup(func() { store.Close() })

		for _, reader := range []remotereader.SegmentLister{r.Reader(), r.ReaderOver(store)} {
			topics, err := reader.ListTopic(t.Context(), "t")
			r.check(err)
			equal(r, "partitions", topics[0].Partitions, []int{0})
			var starts []int64
			for s, err := range reader.ListSegments(t.Context(), p.ID(), 10) {
				r.check(err)
				starts = append(starts, s.StartOffset)
			}
			equal(r, "listed", starts, []int{10, 20})

			got := make([]byte, 2000)
			read := func() error {
				segment, err := reader.Open(t.Context(), p.Segments()[1].Segment)
				if err != nil {
					return err
				}
				return segment.ReadLog(t.Context(), got, 1500)
			}
			r.BreakBucket()
			equal(r, "unavailable", errors.Is(read(), remotereader.ErrUnavailable), true)
			r.DenyBucket()
			equal(r, "denied", errors.Is(read(), remotereader.ErrDenied), true)
			r.RepairBucket()
			r.check(read())
			equal(r, "bytes", got, data(10, 10, 0)[1500:3500])
		}
	}
}

func TestStorageURL(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "")
	r := start(t, embedded.Options{})
	s := r.upload(r.script("t", 1), 0, 9)
	opened, err := storeurl.Open(t.Context(), r.StorageURL())
	r.check(err)
	defer opened.Close()
	_, err = aiven.New(opened.Store, aiven.Options{Prefix: opened.Prefix}).Open(t.Context(), s.Segment)
	r.check(err)
	equal(r, "prefix", opened.Prefix, "tiered/")
}

func BenchmarkStartInMemory(b *testing.B) {
	for b.Loop() {
		cluster, err := embedded.Start(embedded.Options{InMemory: true, Brokers: 3})
		if err != nil {
			b.Fatal(err)
		}
		cluster.Close()
	}
}

// BenchmarkFetch compares fetching 1 MiB from each kind of topic with fetching
// it from kfake alone.
func BenchmarkFetch(b *testing.B) {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	bare, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "live"))
	must(err)
	defer bare.Close()
	cluster, err := embedded.Start(embedded.Options{Kafka: []kfake.Opt{kfake.SeedTopics(1, "live")}})
	must(err)
	defer cluster.Close()
	scripted, err := cluster.ScriptTopic("scripted", embedded.TopicOptions{})
	must(err)

	for _, c := range []struct {
		name  string
		addrs []string
		id    [16]byte
	}{
		{"kfake", bare.ListenAddrs(), bare.TopicInfo("live").TopicID},
		{"live", cluster.Addrs(), cluster.Topic("live").ID()},
		{"scripted", cluster.Addrs(), scripted.ID()},
	} {
		b.Run(c.name, func(b *testing.B) {
			client, err := kgo.NewClient(kgo.SeedBrokers(c.addrs...), kgo.ProducerBatchCompression(kgo.NoCompression()))
			must(err)
			defer client.Close()
			for i := range int64(70) {
				if c.name == "scripted" {
					must(scripted.Partition(0).Append(data(scripted.Partition(0).State().End, 32, 0)))
				} else {
					must(client.ProduceSync(b.Context(), &kgo.Record{Topic: "live", Value: data(i, 32, 0)}).FirstErr())
				}
			}
			req := kmsg.NewPtrFetchRequest()
			req.Topics = append(req.Topics, fetchTopic(scripted.Partition(0), 0))
			req.Topics[0].TopicID = c.id
			for b.Loop() {
				resp, err := req.RequestWith(b.Context(), client.SeedBrokers()[0])
				must(err)
				b.SetBytes(int64(len(resp.Topics[0].Partitions[0].RecordBatches)))
			}
		})
	}
}
