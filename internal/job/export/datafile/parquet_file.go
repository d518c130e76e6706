package datafile

import (
	"encoding/binary"
	"io"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const magic = "PAR1"

// schema is that of Spark's Kafka source, flattened depth first.
var schema = []format.SchemaElement{
	{Name: "kafka", NumChildren: thrift.New[int32](8)},
	annotate(field("topic", format.Required, format.ByteArray), deprecated.UTF8, &format.StringType{}),
	field("partition", format.Required, format.Int32),
	field("offset", format.Required, format.Int64),
	annotate(field("timestamp", format.Required, format.Int64), deprecated.TimestampMillis,
		&format.TimestampType{IsAdjustedToUTC: true, Unit: format.TimeUnit{Value: &format.MilliSeconds{}}}),
	field("timestampType", format.Required, format.Int32),
	field("key", format.Optional, format.ByteArray),
	field("value", format.Optional, format.ByteArray),
	annotate(group("headers", format.Required, 1), deprecated.List, &format.ListType{}),
	group("list", format.Repeated, 1),
	group("element", format.Required, 2),
	annotate(field("key", format.Required, format.ByteArray), deprecated.UTF8, &format.StringType{}),
	field("value", format.Optional, format.ByteArray),
}

// leaves describes the schema's leaf columns.
var leaves = [columnCount]struct {
	path          []string
	kind          format.Type
	maxDefinition byte
}{
	colTopic:         {[]string{"topic"}, format.ByteArray, 0},
	colPartition:     {[]string{"partition"}, format.Int32, 0},
	colOffset:        {[]string{"offset"}, format.Int64, 0},
	colTimestamp:     {[]string{"timestamp"}, format.Int64, 0},
	colTimestampType: {[]string{"timestampType"}, format.Int32, 0},
	colKey:           {[]string{"key"}, format.ByteArray, 1},
	colValue:         {[]string{"value"}, format.ByteArray, 1},
	colHeaderKey:     {[]string{"headers", "list", "element", "key"}, format.ByteArray, 1},
	colHeaderValue:   {[]string{"headers", "list", "element", "value"}, format.ByteArray, 2},
}

func field(name string, repetition format.FieldRepetitionType, kind format.Type) format.SchemaElement {
	return format.SchemaElement{Name: name, RepetitionType: thrift.New(repetition), Type: thrift.New(kind)}
}

func group(name string, repetition format.FieldRepetitionType, children int32) format.SchemaElement {
	return format.SchemaElement{Name: name, RepetitionType: thrift.New(repetition), NumChildren: thrift.New(children)}
}

// annotate gives a type in both forms, since older readers know only the converted one.
func annotate(e format.SchemaElement, converted deprecated.ConvertedType, logical format.LogicalTypeValue) format.SchemaElement {
	e.ConvertedType, e.LogicalType = thrift.New(converted), format.LogicalType{Value: logical}
	return e
}

// A parquetFile is laid out as:
//
//	"PAR1" | row group ... | footer | the footer's length, 4 bytes | "PAR1"
type parquetFile struct {
	w      io.Writer
	groups []groupSummary
}

func (f *parquetFile) Append(b Block) error {
	if len(f.groups) == 0 {
		if _, err := io.WriteString(f.w, magic); err != nil {
			return err
		}
	}
	g := b.(*rowGroup)
	f.groups = append(f.groups, g.summary)
	_, err := f.w.Write(g.compressed.Bytes())
	return err
}

func (f *parquetFile) Finish() error {
	// Readers trust the statistics of strings only if they can parse CreatedBy.
	footer := format.FileMetaData{Version: 1, Schema: schema, RowGroups: []format.RowGroup{}, CreatedBy: "ktier version 1.0.0 (build export)"}
	for range leaves {
		footer.ColumnOrders = append(footer.ColumnOrders, format.ColumnOrder{Value: &format.TypeDefinedOrder{}})
	}
	position := int64(len(magic))
	for i := range f.groups {
		described := f.groups[i].describe(position)
		described.Ordinal = int16(i)
		footer.RowGroups, footer.NumRows = append(footer.RowGroups, described), footer.NumRows+described.NumRows
		position += described.TotalCompressedSize
	}
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &footer)
	if err != nil {
		return err
	}
	end := append(binary.LittleEndian.AppendUint32(encoded, uint32(len(encoded))), magic...)
	if len(f.groups) == 0 {
		end = append([]byte(magic), end...)
	}
	_, err = f.w.Write(end)
	return err
}

// describe returns the footer's entry for a row group that begins at position.
func (s *groupSummary) describe(position int64) format.RowGroup {
	described := format.RowGroup{NumRows: s.rows, FileOffset: position}
	for i, chunk := range s.chunks {
		meta := format.ColumnMetaData{
			Type: leaves[i].kind, PathInSchema: leaves[i].path, Encoding: []format.Encoding{format.Plain, format.RLE}, Codec: format.Snappy,
			NumValues: chunk.values, TotalCompressedSize: chunk.compressed, TotalUncompressedSize: chunk.uncompressed,
			DataPageOffset: position + chunk.dictionarySize, Statistics: s.statistics(i),
		}
		if chunk.dictionarySize > 0 {
			meta.DictionaryPageOffset, meta.Encoding = position, append(meta.Encoding, format.RLEDictionary)
		}
		described.Columns = append(described.Columns, format.ColumnChunk{MetaData: meta})
		described.TotalByteSize += chunk.uncompressed
		described.TotalCompressedSize += chunk.compressed
		position += chunk.compressed
	}
	return described
}

// statistics let a query skip row groups by topic, partition, offset and time. The count of
// nulls must be right in every column: engines answer IS NULL from it.
func (s *groupSummary) statistics(column int) format.Statistics {
	stats := format.Statistics{NullCount: s.chunks[column].nulls}
	int64s := func(lowest, highest int64) {
		stats.MinValue, stats.MaxValue = binary.LittleEndian.AppendUint64(nil, uint64(lowest)), binary.LittleEndian.AppendUint64(nil, uint64(highest))
	}
	switch column {
	case colTopic:
		stats.MinValue, stats.MaxValue = []byte(s.topic), []byte(s.topic)
	case colPartition:
		stats.MinValue = binary.LittleEndian.AppendUint32(nil, uint32(s.partition))
		stats.MaxValue = stats.MinValue
	case colOffset:
		int64s(s.firstOffset, s.lastOffset)
	case colTimestamp:
		int64s(s.minTimestamp, s.maxTimestamp)
	}
	return stats
}
