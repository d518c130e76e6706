package cli

import (
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const defaultFormat = `%v\n`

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
