package dropin

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/plugin/kotel"
	"github.com/twmb/franz-go/plugin/kprom"
	"github.com/twmb/franz-go/plugin/kslog"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// A dropinLog is a buffer that loggers can share with the test.
type dropinLog struct{ polltest.Buffer }

func (l *dropinLog) count(text string) int { return strings.Count(l.String(), text) }

func (l *dropinLog) logger(level slog.Level) kgo.Opt {
	return kgo.WithLogger(kslog.New(slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: level}))))
}

// dropinWire is a hook and a SASL mechanism that counts its calls.
type dropinWire struct {
	sasl.Mechanism
	clients, connects, disconnects, logins, closes, fetches atomic.Int64
}

func (w *dropinWire) OnNewClient(*kgo.Client) { w.clients.Add(1) }
func (w *dropinWire) Close()                  { w.closes.Add(1) }

func (w *dropinWire) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { w.disconnects.Add(1) }

func (w *dropinWire) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, conn net.Conn, _ error) {
	if conn != nil {
		w.connects.Add(1)
	}
}

func (w *dropinWire) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		w.fetches.Add(1)
	}
}

func (w *dropinWire) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	w.logins.Add(1)
	return w.Mechanism.Authenticate(ctx, host)
}

// readEveryWay reads "in", whose partition 1 has lost a segment, so that the
// embedded client and both private ones have work.
func (r *dropinRig) readEveryWay(cl *consumer.Client) {
	r.t.Helper()
	polltest.Equal(r.t, r.want, polltest.Drain(r.t, cl))
	if s := cl.Stats(); s.Storage.Records == 0 || s.Broker.Records == 0 || s.Fallback.Records == 0 {
		r.t.Fatalf("a source was not used: %+v", s)
	}
	cl.Close()
}

func (r *dropinRig) fillAndDamage() {
	r.fill("in", 2, 6).Store().Delete(r.Topic("in").Partition(1).Segments()[0].Keys[0])
}

// The brokers take no connection without TLS and a login.
func TestDropinTLSAndSASL(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	clientTLS := &tls.Config{RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	login := scram.Auth{User: "user", Pass: "secret"}.AsSha256Mechanism()
	cluster, err := embedded.Start(embedded.Options{
		Brokers: 2, ServerTLS: &tls.Config{Certificates: certified.TLS.Certificates}, ClientTLS: clientTLS, SASL: login,
		Kafka: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "user", "secret")},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	r, wire := &dropinRig{Cluster: cluster, t: t}, &dropinWire{Mechanism: login}
	r.fillAndDamage()
	r.readEveryWay(polltest.NewClient(t, r.Reader(), dropinGroup(),
		kgo.SeedBrokers(r.Addrs()...), kgo.DialTLSConfig(clientTLS), kgo.SASL(wire), polltest.ToEnd))
	if wire.logins.Load() < 3 || wire.closes.Load() != 1 {
		t.Errorf("%d logins, and the mechanism was closed %d times, want once", wire.logins.Load(), wire.closes.Load())
	}
}

// A dropinTap records what a client writes.
type dropinTap struct {
	net.Conn
	wrote func([]byte)
}

func (c dropinTap) Write(p []byte) (int, error) {
	c.wrote(p)
	return c.Conn.Write(p)
}

func TestDropinOptionsReachEveryConnection(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fillAndDamage()
		r.Kafka().ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			// Probes of the leader wait for nothing, and name no rack, which could send them to a follower.
			if fetch := req.(*kmsg.FetchRequest); fetch.MinBytes == 7 != (fetch.Rack == "our-rack") {
				r.t.Errorf("a fetch has rack %q and MinBytes %d", fetch.Rack, fetch.MinBytes)
			}
			return nil, nil, false
		})
		var (
			wire                  dropinWire
			log                   dropinLog
			dials, fetches, racks atomic.Int64
		)
		r.readEveryWay(r.member(polltest.ToEnd, kgo.ClientID("our-client"), kgo.Rack("our-rack"), kgo.FetchMinBytes(7),
			kgo.WithHooks(&wire), log.logger(slog.LevelDebug),
			kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := r.Dial(ctx, network, addr)
				if err != nil {
					return nil, err
				}
				dials.Add(1)
				return dropinTap{conn, func(request []byte) {
					if !bytes.HasPrefix(request[14:], []byte("our-client")) {
						r.t.Errorf("a request lacks the client ID: %q", request)
					}
					if int16(request[5]) == kmsg.Fetch.Int16() {
						fetches.Add(1)
						racks.Add(int64(bytes.Count(request, []byte("our-rack"))))
					}
				}}, nil
			})))
		time.Sleep(time.Second)
		r.equal("clients, connects, disconnects and fetches that the hook saw, and connections logged",
			fmt.Sprint(wire.clients.Load(), wire.connects.Load(), wire.disconnects.Load(), wire.fetches.Load(), log.count("connection opened to broker")),
			fmt.Sprint(1, dials.Load(), dials.Load(), fetches.Load(), dials.Load()))
		if racks.Load() < 2 {
			r.t.Errorf("%d fetches named the rack", racks.Load())
		}
	})
}

func TestDropinKprom(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 2, 6)
		want, registry := polltest.Oracle(r.t, r.ClientOpts(), "in", false), prometheus.NewRegistry()
		// With no end: removing a finished partition makes kgo fetch, and count, the other's batches again.
		cl := r.ktier(kgo.ConsumeTopics("in"),
			kgo.WithHooks(kprom.NewMetrics("k", kprom.Registry(registry), kprom.FetchAndProduceDetail(kprom.ByNode, kprom.Records))))
		polltest.Equal(r.t, want, polltest.Take(r.t, cl, want.Count()))
		families, err := registry.Gather()
		r.must(err)
		var all, most float64
		for _, family := range families {
			for _, metric := range family.Metric {
				if family.GetName() == "k_fetch_records_total" {
					all, most = all+metric.Counter.GetValue(), max(most, metric.Counter.GetValue())
				}
			}
		}
		// The tier has 40 records. The brokers have 20, and 4 markers, which kgo counts.
		r.equal("records in all, and from the busiest node", fmt.Sprint(all, most), "64 40")
	})
}

func TestDropinKotel(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 1, 6)
		spans := tracetest.NewSpanRecorder()
		tracer := kotel.NewTracer(kotel.TracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
		cl := r.member(kgo.WithHooks(kotel.NewKotel(kotel.WithTracer(tracer), kotel.WithMeter(kotel.NewMeter())).Hooks()...))
		time.Sleep(time.Second)
		r.equal("buffered", fmt.Sprint(cl.BufferedFetchRecords(), cl.BufferedFetchBytes()), "20 60")
		for _, record := range polltest.Take(r.t, cl, 17)[0] {
			if !trace.SpanContextFromContext(record.Context).IsValid() {
				r.t.Errorf("offset %d has no span", record.Offset)
			}
		}
		cl.Close() // which discards three
		r.equal("from storage, spans started, and ended", fmt.Sprint(cl.Stats().Storage.Records, len(spans.Started()), len(spans.Ended())), "15 20 20")
	})
}

func TestDropinPollsLogNothing(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, _ string, mode kgo.Opt) {
		dropinBubble(t, func(r *dropinRig) {
			r.fill("in", 1, 6)
			var log dropinLog
			cl := r.member(mode, log.logger(slog.LevelInfo))
			time.Sleep(time.Second)
			before := log.count("\n")
			for range 20 {
				cl.MarkCommitRecords(polltest.Take(r.t, cl, 1)[0]...)
			}
			r.equal("lines from polls, and about storage", fmt.Sprint(log.count("\n")-before, log.count("reads from storage")), "0 1")
		})
	})
}
