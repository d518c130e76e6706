package datafile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
)

var zstdEncoders = sync.Pool{New: func() any {
	// This fails only for an option that is not valid.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	return encoder
}}

// A frame is JSON lines that are compressed together.
type frame struct {
	lines      []byte
	compressed *bytes.Buffer
}

func (f *frame) Add(r *kgo.Record) int {
	b := appendString(append(f.lines, `{"topic":`...), r.Topic)
	b = strconv.AppendInt(append(b, `,"partition":`...), int64(r.Partition), 10)
	b = strconv.AppendInt(append(b, `,"offset":`...), r.Offset, 10)
	b = strconv.AppendInt(append(b, `,"timestamp":`...), millis(r), 10)
	b = strconv.AppendInt(append(b, `,"timestampType":`...), int64(r.Attrs.TimestampType()), 10)
	b = appendBase64(append(b, `,"key":`...), r.Key)
	b = appendBase64(append(b, `,"value":`...), r.Value)
	b = append(b, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendString(append(b, `{"key":`...), headerKey(h))
		b = append(appendBase64(append(b, `,"value":`...), h.Value), '}')
	}
	f.lines = append(b, "]}\n"...)
	return len(f.lines)
}

func appendString(b []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(text) // which cannot fail for a string
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), text...), '"')
}

func appendBase64(b, data []byte) []byte {
	if data == nil {
		return append(b, "null"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"')
}

// Compress streams, so that the frame does not state its size. Some libraries' one-call
// functions read only a file's first frame, and they refuse such a frame instead.
func (f *frame) Compress() (int, error) {
	encoder := zstdEncoders.Get().(*zstd.Encoder)
	defer zstdEncoders.Put(encoder)
	f.compressed = newBuffer()
	encoder.Reset(f.compressed)
	_, err := encoder.Write(f.lines)
	err = errors.Join(err, encoder.Close())
	return f.compressed.Len(), err
}

func (f *frame) Reset() {
	freeBuffer(f.compressed)
	f.lines, f.compressed = f.lines[:0], nil
}

type jsonFile struct {
	w        io.Writer
	hasFrame bool
}

func (f *jsonFile) Append(b Block) error {
	f.hasFrame = true
	_, err := f.w.Write(b.(*frame).compressed.Bytes())
	return err
}

// Finish gives an empty file an empty frame, without which it would not be zstd.
func (f *jsonFile) Finish() error {
	if f.hasFrame {
		return nil
	}
	var empty frame
	if _, err := empty.Compress(); err != nil {
		return err
	}
	return f.Append(&empty)
}
