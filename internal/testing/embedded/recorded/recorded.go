// Package recorded serves a corpus that real Kafka wrote from an embedded
// cluster, so that tests on it need no Java.
package recorded

import (
	"cmp"
	"context"
	"crypto/rsa"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
)

const recordedMetadataPartitions = 50

// Start returns a cluster, closed with the test, that holds the recording's
// bucket and metadata records. Each topic is a scripted one with the recorded
// ID, lineage, log starts and batches, and locations come from the recorded
// metadata and offset indexes.
//
// The recording sets opts.Layout and opts.Keys. The metadata records are
// Kafka's own bytes, unless opts ask for another mode or partition count.
func Start(tb testing.TB, recording *corpus.Cluster, opts embedded.Options) *embedded.Cluster {
	tb.Helper()
	opts.Layout, opts.Keys = upload.Aiven{Prefix: recording.Prefix}, map[string]*rsa.PrivateKey{}
	if recording.Layout == corpus.KafkaLocal {
		opts.Layout = upload.KafkaLocal{Prefix: recording.Prefix}
	}
	for id, pem := range recording.KeyPEMs {
		key, err := aiven.ParseKey(pem)
		if err != nil {
			tb.Fatal(err)
		}
		opts.Keys[id] = key
	}
	cluster, err := embedded.Start(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(cluster.Close)

	// Loading reads a copy, so that the cluster's store counts only the test.
	private := memstore.New()
	for key, data := range recording.Objects {
		cluster.Store().Put(key, data)
		private.Put(key, data)
	}
	l := loader{ctx: tb.Context(), recording: recording, cluster: cluster, reader: cluster.ReaderOver(private)}
	verbatim := opts.Metadata == embedded.MetadataPlain &&
		cmp.Or(opts.MetadataPartitions, recordedMetadataPartitions) == recordedMetadataPartitions
	if err := l.loadMetadata(verbatim); err != nil {
		tb.Fatalf("loading the metadata of %s: %v", recording.Name, err)
	}
	for _, topic := range recording.Topics {
		if err := l.loadTopic(topic); err != nil {
			tb.Fatalf("loading topic %s of %s: %v", topic.Name, recording.Name, err)
		}
	}
	return cluster
}

type loader struct {
	ctx       context.Context
	recording *corpus.Cluster
	cluster   *embedded.Cluster
	reader    remotereader.RemoteStorageReader
	finished  []remotereader.Segment // in the order of their uploads
}

// loadMetadata fills the metadata topic and notes the finished segments.
func (l *loader) loadMetadata(verbatim bool) error {
	segments := map[remotereader.UUID]remotereader.Segment{}
	for _, m := range l.recording.MetadataRecords {
		r, err := segmeta.Decode(m.Value)
		if err != nil {
			return err
		}
		if r.Kind == segmeta.KindUpdate {
			s := segments[r.Segment.ID]
			s.CustomMetadata = r.Segment.CustomMetadata
			r.Segment = s
		}
		segments[r.Segment.ID] = r.Segment
		l.finished = slices.DeleteFunc(l.finished, func(s remotereader.Segment) bool { return s.ID == r.Segment.ID })
		if r.State == segmeta.CopyFinished {
			l.finished = append(l.finished, r.Segment)
		}

		if !verbatim {
			l.cluster.Publish(r)
			continue
		}
		batch := batchtest.Batch{BaseOffset: m.Offset, Records: []batchtest.Record{{Timestamp: m.Timestamp, Key: m.Key, Value: m.Value}}}
		if err := l.cluster.Topic(segmeta.Topic).Partition(m.Partition).Append(batch.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) loadTopic(recorded corpus.Topic) error {
	_, idText, _ := strings.Cut(string(l.recording.BrokerFiles["node1/"+recorded.Name+"-0/partition.metadata"]), "topic_id:")
	id, err := remotereader.ParseUUID(strings.TrimSpace(idText))
	if err != nil {
		return err
	}
	topic, err := l.cluster.ScriptTopic(recorded.Name, embedded.TopicOptions{Partitions: int32(len(recorded.Partitions)), ID: id})
	if err != nil {
		return err
	}
	for _, p := range recorded.Partitions {
		if err := l.loadPartition(topic.Partition(p.ID), p); err != nil {
			return fmt.Errorf("partition %d: %w", p.ID, err)
		}
	}
	return nil
}

func (l *loader) loadPartition(p *embedded.Partition, recorded corpus.Partition) error {
	var logs, offsetIndexes [][]byte
	var segments []remotereader.Segment
	for _, s := range l.finished {
		if s.Partition != p.ID() {
			continue
		}
		log, offsetIndex, err := l.download(s)
		if err != nil {
			return err
		}
		segments, logs, offsetIndexes = append(segments, s), append(logs, log), append(offsetIndexes, offsetIndex)
	}
	folder := "node1/" + p.ID().String() + "/"
	for _, name := range slices.Sorted(maps.Keys(l.recording.BrokerFiles)) {
		if strings.HasPrefix(name, folder) && strings.HasSuffix(name, ".log") {
			logs = append(logs, l.recording.BrokerFiles[name])
		}
	}

	if err := replay(p, l.recording.BrokerFiles[folder+"leader-epoch-checkpoint"], logs); err != nil {
		return err
	}
	if end := p.State().End; end != recorded.End {
		return fmt.Errorf("the log ends at %d, and the recording at %d", end, recorded.End)
	}
	for i, s := range segments {
		p.Adopt(s, offsetIndexes[i])
	}
	if err := p.SetLogStart(recorded.LogStart); err != nil {
		return err
	}
	return p.SetLocalStart(recorded.LocalStart)
}

func (l *loader) download(s remotereader.Segment) (log, offsetIndex []byte, err error) {
	r, err := l.reader.Open(l.ctx, s)
	if err != nil {
		return nil, nil, err
	}
	log = make([]byte, s.Size)
	if err := r.ReadLog(l.ctx, log, 0); err != nil {
		return nil, nil, err
	}
	offsetIndex, err = r.ReadIndex(l.ctx, remotereader.OffsetIndex)
	return log, offsetIndex, err
}
