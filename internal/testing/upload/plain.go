package upload

import (
	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/remotereader"
)

// KafkaLocal writes as Kafka's LocalTieredStorage does.
type KafkaLocal struct {
	Prefix string
}

// Objects implements Layout.
func (l KafkaLocal) Objects(segment remotereader.Segment, files Files) []Object {
	stem := objectname.KafkaLocalFolder(l.Prefix, segment.Partition) + objectname.Stem(segment)
	objects := logAndIndexes(stem, files)
	if files.TxnIndex != nil {
		objects = append(objects, Object{stem + objectname.TxnIndex, files.TxnIndex})
	}
	return append(objects,
		Object{stem + objectname.EpochIndex, files.EpochIndex},
		Object{stem + objectname.Snapshot, files.Snapshot})
}

// Pinterest writes as Pinterest's uploader does. With an empty Cluster, the
// last folder of Prefix is the cluster's name.
type Pinterest struct {
	Prefix, Cluster string
	EntropyBits     int
}

// Objects implements Layout. It leaves out offset.wm and _metadata, which
// belong to the partition and which no reader uses.
func (l Pinterest) Objects(segment remotereader.Segment, files Files) []Object {
	base, cluster := objectname.PinterestCluster(l.Prefix, l.Cluster)
	folder := objectname.PinterestFolder(base, cluster, l.EntropyBits, segment.Partition)
	return logAndIndexes(folder+objectname.Offset(segment.StartOffset), files)
}

func logAndIndexes(stem string, files Files) []Object {
	return []Object{
		{stem + objectname.Log, files.Log},
		{stem + objectname.OffsetIndex, files.OffsetIndex},
		{stem + objectname.TimeIndex, files.TimeIndex},
	}
}
