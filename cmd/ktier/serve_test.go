package main

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

var servingAt = regexp.MustCompile(`(?s)(http://[^/]+)/healthz.*listening on ([^\s,]+)`)

// A server is a running "ktier serve".
type server struct {
	*process
	addr, url string
}

func (w *world) serve(flags ...string) command {
	return w.source.as("serve").with("--listen", ":0").with(flags...)
}

// listen starts the command, and waits until it is ready.
func (c command) listen(t *testing.T) server {
	t.Helper()
	p := c.with("--metrics-listen", "127.0.0.1:0").start(t)
	polltest.Eventually(t, "the gateway is ready", func() bool {
		return servingAt.MatchString(p.stderr.String()) || strings.Contains(p.stderr.String(), "ktier: error")
	})
	found := servingAt.FindStringSubmatch(p.stderr.String())
	if found == nil {
		t.Fatal(p.stderr.String())
	}
	return server{p, found[2], found[1]}
}

func (s server) client(opts ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.addr), kgo.FetchMaxWait(100*time.Millisecond))...)
	must(s.t, err)
	s.t.Cleanup(cl.Close)
	return cl
}

// read returns the first records of events-0, with plain franz-go.
func (s server) read(count int, opts ...kgo.Opt) []*kgo.Record {
	cl := s.client(append(opts, kgo.ConsumeTopics("events"))...)
	defer cl.Close()
	return polltest.Take(s.t, cl, count)[0]
}

func (s server) get(path string) (status int, body string) {
	resp, err := http.Get(s.url + path)
	must(s.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(s.t, err)
	return resp.StatusCode, string(text)
}

// metric returns one of the gateway's series, or 0 if it has yet to appear.
func (s server) metric(series string) float64 {
	_, body := s.get("/metrics")
	_, rest, _ := strings.Cut(body, "\nktier_gateway_"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

func (s server) stop(phrases ...string) result {
	s.t.Helper()
	return s.signal(syscall.SIGTERM).wait().want(0, append(phrases, "stopped")...)
}

func TestServe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{Brokers: 2}, 1, 3)
	s := w.serve("--memory", "8MiB", "--storage-rate", "1GiB/s", "--advertised-host", "localhost").listen(t)
	if !strings.HasPrefix(s.addr, "127.0.0.1:") {
		t.Errorf("with no host it listens on %s", s.addr)
	}
	wantOffsets(t, s.read(320), 0, 320)
	if remote, local := w.TieredBytesServed(); remote+local > 0 {
		t.Errorf("the broker served %d tiered bytes", remote+local)
	}
	brokers, err := kadm.NewClient(s.client()).ListBrokers(t.Context())
	must(t, err)
	if len(brokers) != 2 || brokers[0].Host != "localhost" || brokers[1].Host != "localhost" || brokers[0].Port == brokers[1].Port {
		t.Errorf("the brokers are %+v", brokers)
	}

	for series, least := range map[string]float64{
		`sent_bytes_total{source="storage"}`: 300_000, `sent_bytes_total{source="broker"}`: 20_000,
		"storage_downloaded_bytes_total": 300_000, "storage_requests_total": 3, "connections": 1,
	} {
		if got := s.metric(series); got < least {
			t.Errorf("%s is %v, want at least %v", series, got, least)
		}
	}
	if _, body := s.get("/metrics"); !strings.Contains(body, "go_gc_gomemlimit_bytes 8.388608e+07") {
		t.Error("the soft memory limit is not 80 MiB")
	}
	if status, body := s.get("/healthz"); status != http.StatusOK {
		t.Errorf("health: %d %s", status, body)
	}
	w.Close()
	if status, body := s.get("/healthz"); status != http.StatusServiceUnavailable {
		t.Errorf("health with no brokers: %d %s", status, body)
	}
	s.stop()
}

func TestServeFollowsTheFallbackPolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 3)
	w.DenyBucket()
	auto := w.serve().listen(t)
	wantOffsets(t, auto.read(320), 0, 320)
	if auto.metric(`fallbacks_total{reason="denied"}`) == 0 || auto.metric(`sent_bytes_total{source="fallback"}`) == 0 {
		t.Error("the metrics show no fallback")
	}
	auto.stop("falling back")

	w.ResetStats()
	off := w.serve("--fallback", "off").listen(t)
	cl := off.client(kgo.ConsumeTopics("events"))
	polltest.Eventually(t, "storage has failed", func() bool { return off.metric("storage_errors_total") > 0 })
	w.RepairBucket()
	wantOffsets(t, polltest.Take(t, cl, 320)[0], 0, 320)
	if remote, local := w.TieredBytesServed(); remote+local > 0 {
		t.Errorf("the broker served %d tiered bytes", remote+local)
	}
}

func TestServeAnswersARequestInFlightBeforeItStops(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	s := w.serve().listen(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	w.Kafka().ControlKey(kmsg.ListGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.Kafka().DropControl()
		close(arrived)
		w.Kafka().SleepControl(func() { <-release })
		return nil, nil, false
	})
	answered, seed := make(chan error, 1), s.client().SeedBrokers()[0]
	go func() {
		_, err := seed.Request(polltest.Context(t), kmsg.NewPtrListGroupsRequest()) // which is not retried
		answered <- err
	}()
	select {
	case <-arrived:
	case err := <-answered:
		t.Fatalf("the request did not reach the broker: %v", err)
	}

	s.signal(syscall.SIGTERM)
	polltest.Eventually(t, "the health check fails", func() bool { status, _ := s.get("/healthz"); return status != http.StatusOK })
	close(release)
	must(t, <-answered)
	if r := s.wait().want(0, "draining", "stopped"); strings.Contains(r.stderr, "warning") {
		t.Error(r.stderr)
	}
}

func TestServeKeepsToItsLimits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	s := w.serve("--max-connections", "3", "--max-request-size", "2KiB").listen(t)
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", s.addr)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	conns := []net.Conn{dial(), dial(), dial(), dial()}
	s.says("limit of 3 connections")
	_, err := conns[0].Write([]byte{0, 0, 8, 1}) // a size of 2,049
	must(t, err)
	s.says("the limit is 2048")
	if got := s.metric("refused_total"); got != 2 {
		t.Errorf("%v connections were refused, want 2", got)
	}
	for _, conn := range conns {
		conn.Close()
	}
	polltest.Eventually(t, "the connections are gone", func() bool { return s.metric("connections") == 0 })
	wantOffsets(t, s.read(120), 0, 120)

	w.serve("--listen", s.addr).run(t).want(1, s.addr, "address already in use")
	w.serve("--metrics-listen", s.addr).run(t).want(1, "--metrics-listen", "address already in use")
	w.Close()
	w.serve().run(t).want(1, w.Addrs()[0])
}

func TestServeOverTLS(t *testing.T) {
	t.Parallel()
	const password = "open sesame"
	ann := kgo.SASL(plain.Auth{User: "ann", Pass: password}.AsMechanism())
	w := newWorld(t, embedded.Options{
		SASL:  plain.Auth{User: "ann", Pass: password}.AsMechanism(),
		Kafka: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", password), kfake.Superuser("PLAIN", "gateway", "hunter2")},
	}, 1, 1)
	config, certPEM, keyPEM := selfSigned(t)
	pair := writeFile(t, string(slices.Concat(certPEM, keyPEM)))
	cmd := w.serve("--sasl", "plain", "--sasl-user", "gateway").withEnv("KTIER_SASL_PASSWORD=hunter2")
	cmd.with("--listen-tls-cert", writeFile(t, string(certPEM))).run(t).want(1, "--listen-tls-key")
	cmd.with("--listen-tls-cert", pair, "--listen-tls-client-ca", writeFile(t, "junk")).run(t).want(1, "holds no PEM certificate")

	s := cmd.with("--listen-tls-cert", pair, "--listen-tls-client-ca", writeFile(t, string(certPEM))).listen(t)
	wantOffsets(t, s.read(120, kgo.DialTLSConfig(config), ann), 0, 120)
	for lacking, opts := range map[string][]kgo.Opt{
		"TLS":           {ann},
		"a certificate": {ann, kgo.DialTLSConfig(&tls.Config{RootCAs: config.RootCAs, ServerName: config.ServerName})},
		"a login":       {kgo.DialTLSConfig(config)},
	} {
		if err := s.client(opts...).Ping(polltest.Context(t)); err == nil {
			t.Errorf("a client without %s was served", lacking)
		}
	}

	renewed, certPEM, keyPEM := selfSigned(t)
	must(t, os.WriteFile(pair, slices.Concat(certPEM, keyPEM), 0o600))
	renewed.Certificates = config.Certificates
	wantOffsets(t, s.read(120, kgo.DialTLSConfig(renewed), ann), 0, 120)
	if r := s.stop(); strings.Contains(r.stderr, "hunter2") || strings.Contains(r.stderr, password) {
		t.Errorf("a password is in the log: %s", r.stderr)
	}
}

func TestServeLendsItsCertificateOnlyWhenTold(t *testing.T) {
	t.Parallel()
	config, certPEM, keyPEM := selfSigned(t)
	w := newWorld(t, embedded.Options{ServerTLS: config, ClientTLS: config}, 1, 1)
	pair := writeFile(t, string(slices.Concat(certPEM, keyPEM)))
	cmd := w.serve("--tls-ca", pair, "--tls-cert", pair, "--tls-server-name", "kafka.test")
	cmd.run(t).want(1, "client certificate", "--share-identity")
	wantOffsets(t, cmd.with("--share-identity").listen(t).read(120), 0, 120)
}

func TestServeWithNoBroker(t *testing.T) {
	t.Parallel()
	c := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, c, embedded.Options{}) // only to say where each tier ends
	cmd := ktier("serve", "--no-broker", "--storage", folderURL(t, c), "--listen", "127.0.0.1:0",
		"--topic", "transforms", "--topic-id", "recreated="+cluster.Topic("recreated").ID().String())
	for id, pem := range c.KeyPEMs {
		cmd = cmd.with("--key", id+"="+writeFile(t, string(pem)))
	}
	s := cmd.listen(t)
	topics, err := kadm.NewClient(s.client()).ListTopics(t.Context())
	must(t, err)
	if !slices.Equal(topics.Names(), []string{"recreated", "transforms"}) {
		t.Errorf("the topics are %v", topics.Names())
	}
	for _, topic := range topics.Names() {
		end := cluster.Topic(topic).Partition(0).State().TieredEnd
		got := polltest.Take(t, s.client(kgo.ConsumeTopics(topic)), len(c.ExpectedRange(topic, 0, false, 0, end)))
		must(t, c.Check(topic, 0, false, 0, end, got[0]))
	}
	s.stop("nothing checks permissions")
}
