package kafkalocal

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
)

func TestListingAgreesWithMetadataTopic(t *testing.T) {
	cluster := corpus.Load(t, corpus.KafkaLocal)
	reader := New(file.New(cluster.WriteBucket(t)), Options{})
	// The broker made no transaction index, and its absence proves nothing.
	layouttest.WantFinished(t, reader, cluster, func(s *remotereader.Segment) { s.TxnIndexEmpty = false })
}

func TestReadsWhatKafkaWrote(t *testing.T) {
	cluster := corpus.Load(t, corpus.KafkaLocal)
	reader := New(layouttest.Bucket(cluster), Options{})
	for _, segment := range layouttest.Finished(t, cluster) {
		s, err := reader.Open(t.Context(), segment)
		if err != nil {
			t.Fatal(err)
		}
		log := make([]byte, segment.Size)
		if err := s.ReadLog(t.Context(), log, 0); err != nil || !bytes.Equal(log, cluster.Objects[s.Name()]) {
			t.Fatalf("%s is wrong: %v", s.Name(), err)
		}
		layouttest.WantError(t, s.ReadLog(t.Context(), log, 1), remotereader.ErrCorrupt, s.Name())

		for index, suffix := range map[remotereader.Index]string{
			remotereader.OffsetIndex:      ".index",
			remotereader.TimeIndex:        ".timeindex",
			remotereader.TransactionIndex: ".txnindex",
			remotereader.LeaderEpochIndex: ".leader_epoch_checkpoint",
		} {
			want, exists := cluster.Objects[strings.TrimSuffix(s.Name(), ".log")+suffix]
			got, err := s.ReadIndex(t.Context(), index)
			if !bytes.Equal(got, want) || exists != (err == nil) || !exists && !errors.Is(err, remotereader.ErrMissing) {
				t.Errorf("%s: %s index has %d bytes, want %d: %v", s.Name(), index, len(got), len(want), err)
			}
		}
	}
}
