package main

import (
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/realkafka"
)

func properties(t *testing.T, lines ...string) string {
	return writeFile(t, strings.Join(lines, "\n")+"\n")
}

func jaas(module, user, password string) string {
	return fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.%sLoginModule required \\\n  username=%q \\\n  password=%q;", module, user, password)
}

// serverProperties is the file of a broker whose Aiven plugin writes to the cluster's S3 server.
func serverProperties(t *testing.T, cluster *embedded.Cluster, more ...string) string {
	return properties(t, append([]string{
		"remote.log.storage.manager.class.name=io.aiven.kafka.tieredstorage.RemoteStorageManager",
		"rsm.config.key.prefix=" + cluster.Prefix(),
		"rsm.config.storage.backend.class=io.aiven.kafka.tieredstorage.storage.s3.S3Storage",
		"rsm.config.storage.s3.bucket.name=" + embedded.S3Bucket,
		"rsm.config.storage.s3.region=" + embedded.S3Region,
		"rsm.config.storage.s3.endpoint.url=" + cluster.S3Endpoint(),
		"rsm.config.storage.s3.path.style.access.enabled=true",
		"rsm.config.storage.aws.access.key.id=test",
		"rsm.config.storage.aws.secret.access.key=test",
	}, more...)...)
}

func TestTheTwoFilesAreEnough(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	c := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, c, embedded.Options{})
	keys := []string{
		"rsm.config.encryption.enabled=true", "rsm.config.encryption.key.pairs=k1, k2",
		"rsm.config.encryption.key.pairs.k1.private.key.file=" + writeFile(t, string(c.KeyPEMs["k1"])),
		"rsm.config.encryption.key.pairs.k2.private.key.file=/only/on/the/broker",
	}
	client := properties(t, "bootstrap.servers="+cluster.Addrs()[0], "isolation.level=read_committed", "max.poll.records=1")
	files := ktier("consume", "--broker-config", serverProperties(t, cluster, keys...), "--command-config", client, "--format", "json")
	files.with("--topic", "txn").run(t).want(1, "k2.private.key.file: cannot read", "--key")
	files.as("segments").with("--topic", "txn").run(t).want(0)

	cmd := files.with("--key", "k2="+writeFile(t, string(c.KeyPEMs["k2"])), "--until", "end", "--fallback", "off")
	read := func(topic string, committed bool, flags ...string) {
		t.Helper()
		must(t, c.CheckParsed(topic, 0, committed, 0, math.MaxInt64, parse(cmd.with("--topic", topic).with(flags...).run(t).want(0))[0]))
	}
	read("transforms", true)
	read("txn", true)
	read("txn", false, "--isolation", "read_uncommitted")
	read("transforms", true, "--broker-config", properties(t, append(keys,
		"remote.log.storage.manager.class.name=io.aiven.kafka.tieredstorage.RemoteStorageManager", "rsm.config.key.prefix="+c.Prefix,
		"rsm.config.storage.backend.class=io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage", "rsm.config.storage.root="+c.WriteBucket(t))...))
	cmd.with("--topic", "append-time", "--no-broker").run(t).want(0, "from the brokers' disks: 0 records")
	cmd.with("--topic", "txn", "--storage", "file://"+t.TempDir()).run(t).want(1, "missing")
}

func TestFlagsWinOverAClientsProperties(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	config, certPEM, _ := selfSigned(t, net.IPv4(127, 0, 0, 1))
	config.ClientAuth = tls.NoClientCert
	w := newWorld(t, embedded.Options{
		ServerTLS: config, ClientTLS: config, SASL: plain.Auth{User: "ann", Pass: "hers"}.AsMechanism(),
		Kafka: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "hers"), kfake.Superuser("SCRAM-SHA-256", "bob", "his")},
	}, 1, 1)
	ca := writeFile(t, string(certPEM))
	with := func(lines ...string) command {
		return ktier("consume", "--storage", w.StorageURL(), "--topic", "events", "--until", "end", "--format", "none", "--command-config", properties(t, append([]string{
			"bootstrap.servers=" + w.Addrs()[0], "security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location=" + ca,
			"sasl.mechanism=PLAIN", jaas("plain.Plain", "ann", "hers"),
		}, lines...)...))
	}
	const all = "read 120 records"
	with().run(t).want(0, all)
	with("bootstrap.servers=${env:A}", "ssl.truststore.location=absent").with("--brokers", w.Addrs()[0], "--tls-ca", ca).run(t).want(0, all)
	with(jaas("plain.Plain", "ann", "stale")).withEnv("KTIER_SASL_PASSWORD=hers").run(t).want(0, all)
	kerberos := with("sasl.mechanism=GSSAPI", "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;")
	kerberos.run(t).want(1, "--command-config: sasl.mechanism")
	kerberos.with("--sasl", "scram-sha-256", "--sasl-user", "bob", "--sasl-password-file", writeFile(t, "his")).run(t).want(0, all)
	with().with("--sasl-user", "bob").run(t).want(1, "has no secret")
	with("sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1").run(t).want(1, "token.endpoint.url", "$KTIER_SASL_TOKEN")
}

// keytoolFile returns the path of a store that keytool made for CN=client, or of their authority.
func keytoolFile(t *testing.T, name string) string {
	path, err := filepath.Abs("../../internal/cli/kafkaconfig/testdata/" + name)
	must(t, err)
	return path
}

// loginsFromProperties needs a broker with both TLS listeners, whose user may read the topic "events".
func loginsFromProperties(t *testing.T, broker *realkafka.Broker) {
	broker.As("CN=client").Allow(t, kadm.OpRead, realkafka.Topic("events"))
	trust := filepath.Join(t.TempDir(), "truststore.jks") // PKCS#12 all the same, as keytool now writes it
	if out, err := exec.CommandContext(t.Context(), "keytool", "-importcert", "-noprompt", "-file", broker.CAFile, "-keystore", trust, "-storepass", "changeit").CombinedOutput(); err != nil {
		t.Fatalf("keytool: %v: %s", err, out)
	}
	with := func(lines ...string) command {
		return ktier("consume", "--broker-config", broker.ConfigFile, "--topic", "events", "--partitions", "0", "--until", "100", "--fallback", "off", "--format", "none",
			"--command-config", properties(t, append(lines, "ssl.truststore.location="+trust, "ssl.truststore.password=changeit")...))
	}
	const fromStorage = "from storage: 100 records"
	scram := "bootstrap.servers=" + broker.UserAddr + "\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512"
	with(scram, jaas("scram.Scram", broker.User, broker.Password)).run(t).want(0, fromStorage)
	with(scram, jaas("scram.Scram", broker.User, "wrong")).run(t).want(1, "SASL_AUTHENTICATION_FAILED")

	mutual := "bootstrap.servers=" + broker.MutualAddr + "\nsecurity.protocol=SSL"
	for name, settings := range map[string]string{
		"client.jks": "ssl.keystore.password=store-secret\nssl.key.password=key-secret",
		"client.p12": "ssl.keystore.type=PKCS12\nssl.keystore.password=store-secret\nssl.enabled.protocols=TLSv1.2",
		"client.pem": "ssl.keystore.type=PEM\nssl.key.password=key-secret",
	} {
		with(mutual, settings, "ssl.keystore.location="+keytoolFile(t, name)).run(t).want(0, fromStorage)
	}
	with(mutual).run(t).want(1, "connecting to")
}

func TestEverySubcommandTakesTheFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	w, target := newWorld(t, embedded.Options{}, 1, 1), newWorld(t, embedded.Options{}, 1, 0)
	files := ktier("topics", "--broker-config", serverProperties(t, w.Cluster), "--command-config", properties(t, "bootstrap.servers="+w.Addrs()[0]))
	files.run(t).want(0).prints("events")
	files.as("serve").with("--listen", "127.0.0.1:0").start(t).says("listening on").signal(os.Interrupt).wait().want(0)
	topic := files.with("--topic", "events")
	topic.as("plan").with("--shards", "1").run(t).want(0)
	topic.as("check").run(t).want(0)
	topic.as("verify").run(t).want(0)
	topic.as("export").with("--to", t.TempDir()).run(t).want(0, "wrote 120 records")
	topic.as("export").with("--to", w.StorageURL()).run(t).want(2, "the brokers' tier")
	topic.as("copy").with("--to-command-config", properties(t, "bootstrap.servers="+target.Addrs()[0]), "--to-topic", "replay").run(t).want(0, "read 120 records")
}
