package realkafka

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
)

func baseProperties(logDir, tierDir, addr, controller string) map[string]string {
	return map[string]string{
		"process.roles":                  "broker,controller",
		"node.id":                        "1",
		"log.dirs":                       logDir,
		"listeners":                      "PLAINTEXT://" + addr + ",CONTROLLER://" + controller,
		"advertised.listeners":           "PLAINTEXT://" + addr,
		"controller.quorum.voters":       "1@" + controller,
		"controller.listener.names":      "CONTROLLER",
		"inter.broker.listener.name":     "PLAINTEXT",
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",

		// A broker starved of CPU must not be fenced, which would bump every leader epoch.
		"broker.session.timeout.ms": "60000",

		"offsets.topic.replication.factor":         "1",
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":         "0",

		"log.retention.ms":                "-1",
		"log.retention.check.interval.ms": "500",
		"log.initial.task.delay.ms":       "100",
		"log.segment.delete.delay.ms":     "100",

		// The first remote read loads classes, and must not miss its deadline.
		"remote.fetch.max.wait.ms": "10000",

		"remote.log.storage.system.enable":                         "true",
		"remote.log.manager.task.interval.ms":                      "500",
		"remote.log.metadata.manager.listener.name":                "PLAINTEXT",
		"rlmm.config.remote.log.metadata.topic.replication.factor": "1",
		"rlmm.config.remote.log.metadata.topic.min.isr":            "1",
		"remote.log.storage.manager.class.name":                    "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
		"rsm.config.dir":                                           tierDir,
	}
}

func encodeProperties(props map[string]string) []byte {
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	var out []byte
	for _, key := range slices.Sorted(maps.Keys(props)) {
		out = fmt.Appendf(out, "%s=%s\n", key, escape.Replace(props[key]))
	}
	return out
}

// freeAddrs picks ports below the kernel's ephemeral range, where no other
// socket is handed them during the seconds that the JVM takes to bind.
func freeAddrs(tb testing.TB, n int) []string {
	tb.Helper()
	var (
		addrs   []string
		lastErr error
	)
	for range 100 {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(12000)))
		if err != nil {
			lastErr = err
			continue
		}
		defer l.Close() // held until return, so that the ports differ
		if addrs = append(addrs, l.Addr().String()); len(addrs) == n {
			return addrs
		}
	}
	tb.Fatalf("no free loopback port: %v", lastErr)
	return nil
}

func writeFile(tb testing.TB, name string, data []byte) {
	tb.Helper()
	if err := os.WriteFile(name, data, 0o600); err != nil {
		tb.Fatal(err)
	}
}
