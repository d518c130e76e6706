package upload_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

func TestKafkaLocalRebuildsWhatKafkaWrote(t *testing.T) {
	cluster := corpus.Load(t, corpus.KafkaLocal)
	for _, segment := range layouttest.Finished(t, cluster) {
		stem := objectname.KafkaLocalFolder("", segment.Partition) + objectname.Stem(segment)
		files := upload.Files{Log: cluster.Objects[stem+".log"], Snapshot: cluster.Objects[stem+".snapshot"]}
		var maxTimestamp int64
		files.OffsetIndex, files.TimeIndex, maxTimestamp = upload.Index(files.Log, segment.StartOffset)
		if maxTimestamp != segment.MaxTimestamp {
			t.Errorf("%s: largest timestamp is %d, want %d", stem, maxTimestamp, segment.MaxTimestamp)
		}
		// A broker that reopens a segment starts counting its 4096 bytes afresh.
		if segment.Partition.Topic == "unclean" && len(segment.Epochs) > 1 {
			files.OffsetIndex = cluster.Objects[stem+".index"]
		}
		aborts, err := recordbatch.ParseTxnIndex(cluster.Objects[stem+".txnindex"])
		if err != nil {
			t.Fatal(err)
		}
		files.TxnIndex = upload.TxnIndex(aborts)
		entries, err := recordbatch.ParseEpochIndex(cluster.Objects[stem+".leader_epoch_checkpoint"])
		if err != nil {
			t.Fatal(err)
		}
		var epochs []remotereader.EpochStart
		for _, entry := range entries {
			epochs = append(epochs, remotereader.EpochStart(entry))
		}
		files.EpochIndex = upload.EpochIndex(epochs)

		for _, object := range (upload.KafkaLocal{}).Objects(segment, files) {
			if want, ok := cluster.Objects[object.Key]; !ok || !bytes.Equal(object.Data, want) {
				t.Errorf("%s differs from Kafka's", object.Key)
			}
		}
	}
}

func TestAivenRebuildsWhatThePluginWrote(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	for _, segment := range layouttest.Finished(t, cluster) {
		if segment.Partition.Topic == "transforms" {
			continue
		}
		stem := cluster.Prefix + objectname.AivenFolder(segment.Partition) + objectname.Stem(segment)
		var manifest struct {
			SegmentIndexes map[string]*struct{ Position, Size int }
		}
		if err := json.Unmarshal(cluster.Objects[stem+".rsm-manifest"], &manifest); err != nil {
			t.Fatal(err)
		}
		index := func(name string) []byte {
			if at := manifest.SegmentIndexes[name]; at != nil {
				return cluster.Objects[stem+".indexes"][at.Position:][:at.Size]
			}
			return nil
		}
		files := upload.Files{
			Log: cluster.Objects[stem+".log"], OffsetIndex: index("offset"), TimeIndex: index("timestamp"),
			Snapshot: index("producerSnapshot"), EpochIndex: index("leaderEpoch"), TxnIndex: index("transaction"),
		}
		for _, object := range (upload.Aiven{Prefix: cluster.Prefix, ChunkSize: 16 << 10}).Objects(segment, files) {
			want := cluster.Objects[object.Key]
			same := bytes.Equal(object.Data, want)
			if strings.HasSuffix(object.Key, ".rsm-manifest") {
				same = reflect.DeepEqual(withoutUploader(t, object.Data), withoutUploader(t, want))
			}
			if !same {
				t.Errorf("%s differs from the plugin's", object.Key)
			}
		}
	}
}

// withoutUploader decodes a manifest, less who uploaded it and when.
func withoutUploader(t *testing.T, data []byte) (manifest map[string]any) {
	if err := json.Unmarshal(data, &manifest); err != nil {
		t.Fatal(err)
	}
	segment := manifest["remoteLogSegmentMetadata"].(map[string]any)
	delete(segment, "brokerId")
	delete(segment, "eventTimestampMs")
	return manifest
}
