package consumer_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
)

func (w *world) check(reader remotereader.RemoteStorageReader, opts ...kgo.Opt) (consumer.Report, error) {
	return consumer.Check(w.Context(), reader, append(append(w.ClientOpts(), kgo.ConsumeTopics(worldTopic)), opts...)...)
}

func TestCheckNamesThePlace(t *testing.T) {
	inWorld(t, embedded.Options{Layout: upload.Aiven{Prefix: "tiered/"}}, 2, func(w *world) {
		w.fill(3)
		for fix, reader := range map[string]remotereader.RemoteStorageReader{
			`use the key prefix "tiered/", not "tiered"`: aiven.New(w.Store(), aiven.Options{Prefix: "tiered"}),
			`use the layout aiven`:                       kafkalocal.New(w.Store(), kafkalocal.Options{Prefix: "tiered/"}),
			`use the layout aiven and the key prefix`:    kafkalocal.New(w.Store(), kafkalocal.Options{}),
		} {
			for _, opts := range [][]kgo.Opt{nil, {consumer.NoBroker()}} {
				report, err := w.check(reader, opts...)
				if w.must(err); report.Err() == nil || !strings.Contains(report.Err().Error(), fix) {
					w.Errorf("got %v, want %s", report.Err(), fix)
				}
			}
		}
		w.wantNoTieredBytes()
	})
}

func TestCheckOfNothingDoesNotPass(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(1)
		report, err := w.check(w.reader(), kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
		if w.must(err); len(report.Problems) != 1 || report.Problems[0].Kind != "empty" {
			w.Errorf("an empty range has the problems %+v", report.Problems)
		}
		if _, err := w.check(w.reader(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^evnets")); err == nil || !strings.Contains(err.Error(), "no topic matches") {
			w.Errorf("a pattern that matches nothing gave %v", err)
		}
	})
}
