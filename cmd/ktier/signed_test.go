package main

import (
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/embedded"
)

func TestConsumeThroughURLsThatTheGatewaySigns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{Brokers: 2}, 1, 3)
	s := w.serve("--sign-urls", "--storage", strings.Replace(w.StorageURL(), "anonymous=true", "anonymous=false", 1)).
		withEnv("AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret").listen(t)
	through := ktier("consume", "--brokers", s.addr, "--storage", "gateway://", "--topic", "events")
	consume := through.with("--format", "json", "--until", "end", "--fallback", "off")

	got := consume.run(t).want(0, "by kip-1248")
	wantOffsets(t, parse(got)[0], 0, 320)
	through.as("check").run(t).want(0)
	if remote, local := w.TieredBytesServed(); remote+local > 0 || s.metric(`sent_bytes_total{source="storage"}`) > 0 {
		t.Error("tiered bytes passed through a broker or the gateway")
	}
	if logs := got.stderr + s.stop().stderr; strings.Contains(logs, "X-Amz") {
		t.Errorf("a signed URL was logged:\n%s", logs)
	}

	plain := w.serve().listen(t)
	ktier("consume", "--brokers", plain.addr, "--storage", "gateway://", "--topic", "events", "--until", "end", "--fallback", "off").
		run(t).want(1, "--sign-urls")
	plain.stop()
}

func TestServeRefusesToSignWithAStoreThatCannot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 0)
	w.serve("--sign-urls").run(t).want(1, "the store is anonymous")
	w.serve("--sign-urls", "--storage", "file://"+t.TempDir()).run(t).want(1, "needs --storage to be s3://")
}
