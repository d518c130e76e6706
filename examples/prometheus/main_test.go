package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// The names are those that the manual's alert and table give.
func TestRun(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cluster, err := demo.Start(t.Context(), embedded.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	cluster.DenyBucket()
	client := polltest.NewClient(t, cluster.Reader(), cluster.ClientOpts(), kgo.ConsumeTopics(demo.Topic), consumer.Fallback(fallback.Limit(100<<10)))
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx, client, listener) }()

	var page []byte
	polltest.Eventually(t, "fallback shows", func() bool {
		resp, err := (&http.Client{Timeout: polltest.Patience}).Get("http://" + listener.Addr().String() + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		page, _ = io.ReadAll(resp.Body)
		return regexp.MustCompile(`ktier_bytes_total\{source="fallback"\} [1-9]`).Match(page)
	})
	for _, line := range []string{
		`ktier_records_total\{source="fallback"\} [1-9]`, `ktier_records_total\{source="storage"\} 0`,
		`ktier_fallbacks_total\{reason="denied"\} 1`, `ktier_partitions\{source="fallback"\} 1`, `ktier_skipped_total\{cause="lost"\} 0`,
		`ktier_storage_requests_total [1-9]`, `ktier_storage_retries_total 0`, `ktier_storage_races_total 0`,
		`ktier_storage_downloaded_bytes_total 0`, `ktier_memory_bytes \d`, `ktier_remaining [1-9]`,
	} {
		if !regexp.MustCompile(line).Match(page) {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
	if stop(); <-ended != nil {
		t.Error("it did not end cleanly")
	}
}
