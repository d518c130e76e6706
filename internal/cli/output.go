package cli

import (
	"errors"
	"io"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	defaultFormat = `%v\n`

	// outputBuffer is small enough to stay in a core's cache.
	outputBuffer = 128 << 10
)

// A format appends one record to a buffer. It is nil to print nothing.
type format func(b []byte, p *kgo.FetchPartition, r *kgo.Record) []byte

func parseFormat(text string) (format, error) {
	switch word := strings.ToLower(strings.TrimSpace(text)); {
	case word == "none":
		return nil, nil
	case word == "json":
		return func(b []byte, _ *kgo.FetchPartition, r *kgo.Record) []byte { return appendJSON(b, r) }, nil
	case text == defaultFormat:
		return func(b []byte, _ *kgo.FetchPartition, r *kgo.Record) []byte {
			return append(append(b, r.Value...), '\n')
		}, nil
	case !strings.Contains(text, "%"):
		return nil, errors.New(`want json, none, or a layout such as '%p %o %v\n'`)
	}
	formatter, err := kgo.NewRecordFormatter(text)
	if err != nil {
		return nil, err
	}
	return formatter.AppendPartitionRecord, nil
}

// An output prints records. Each write ends at the end of one.
type output struct {
	w      io.Writer
	format format
	buf    []byte
}

// print returns once all of a poll's records have been written.
func (o *output) print(fetches kgo.Fetches) (err error) {
	if o.format == nil {
		return nil
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		for i := 0; i < len(p.Records) && err == nil; i++ {
			if o.buf = o.format(o.buf, &p.FetchPartition, p.Records[i]); len(o.buf) >= outputBuffer {
				err = o.flush()
			}
		}
	})
	if err != nil {
		return err
	}
	return o.flush()
}

func (o *output) flush() (err error) {
	if len(o.buf) > 0 {
		_, err = o.w.Write(o.buf)
	}
	o.buf = o.buf[:0]
	return err
}
