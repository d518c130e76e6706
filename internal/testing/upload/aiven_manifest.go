package upload

import "github.com/ktier/ktier/remotereader"

type manifest struct {
	Version     string          `json:"version"`
	Chunks      chunkIndex      `json:"chunkIndex"`
	Indexes     indexSpans      `json:"segmentIndexes"`
	Compression bool            `json:"compression"`
	Encryption  *encryption     `json:"encryption,omitempty"`
	Segment     segmentMetadata `json:"remoteLogSegmentMetadata"`
}

type chunkIndex struct {
	Type           string `json:"type"`
	ChunkSize      int    `json:"originalChunkSize"`
	FileSize       int    `json:"originalFileSize"`
	StoredSize     int    `json:"transformedChunkSize,omitempty"`
	LastStoredSize int    `json:"finalTransformedChunkSize,omitempty"`
	StoredSizes    []byte `json:"transformedChunks,omitempty"`
}

type indexSpans struct {
	Offset   *span `json:"offset"`
	Time     *span `json:"timestamp"`
	Snapshot *span `json:"producerSnapshot"`
	Epoch    *span `json:"leaderEpoch"`
	Txn      *span `json:"transaction"`
}

type span struct {
	Position int `json:"position"`
	Size     int `json:"size"`
}

type encryption struct {
	DataKey string `json:"dataKey"`
	AAD     []byte `json:"aad"`
}

type segmentMetadata struct {
	SegmentID struct {
		Partition struct {
			TopicID remotereader.UUID `json:"topicId"`
			Name    struct {
				Topic string `json:"topic"`
				Index int32  `json:"partition"`
			} `json:"topicPartition"`
		} `json:"topicIdPartition"`
		ID remotereader.UUID `json:"id"`
	} `json:"remoteLogSegmentId"`
	StartOffset    int64           `json:"startOffset"`
	EndOffset      int64           `json:"endOffset"`
	MaxTimestamp   int64           `json:"maxTimestampMs"`
	BrokerID       int32           `json:"brokerId"`
	EventTimestamp int64           `json:"eventTimestampMs"`
	Epochs         map[int32]int64 `json:"segmentLeaderEpochs"`
	TxnIndexEmpty  bool            `json:"txnIdxEmpty"`
}

func newSegmentMetadata(s remotereader.Segment, files Files) segmentMetadata {
	m := segmentMetadata{
		StartOffset:   s.StartOffset,
		EndOffset:     s.EndOffset,
		MaxTimestamp:  s.MaxTimestamp,
		Epochs:        make(map[int32]int64),
		TxnIndexEmpty: len(files.TxnIndex) == 0,
	}
	m.SegmentID.ID = s.ID
	m.SegmentID.Partition.TopicID = s.Partition.TopicID
	m.SegmentID.Partition.Name.Topic = s.Partition.Topic
	m.SegmentID.Partition.Name.Index = s.Partition.Index
	for _, e := range s.Epochs {
		m.Epochs[e.Epoch] = e.Offset
	}
	return m
}
