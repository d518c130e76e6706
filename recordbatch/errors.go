package recordbatch

import (
	"errors"
	"fmt"
)

var (
	// ErrCorrupt marks bytes that Kafka cannot have written.
	ErrCorrupt = errors.New("corrupt log data")
	// ErrUnsupported marks an unknown magic, codec or version, or input past a limit.
	ErrUnsupported = errors.New("unsupported log data")
)

// Input past one of these limits is refused with [ErrUnsupported]. Record and
// header counts must also fit the bytes that are present.
const (
	// MaxBatchSize bounds the stored bytes of a batch. Kafka's default is 1 MiB.
	MaxBatchSize = 512 << 20
	// MaxDecompressedSize bounds the bytes that one batch inflates to.
	MaxDecompressedSize = 1 << 30
	// MaxRecords bounds the records of one batch.
	MaxRecords = 1 << 24
	// MaxHeaders bounds the headers of all the records of one batch.
	MaxHeaders = 1 << 24
	// MaxIndexSize bounds the bytes of an index. Kafka's default is 10 MiB.
	MaxIndexSize = 256 << 20
)

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", fmt.Errorf(format, args...), ErrCorrupt)
}

func unsupportedf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", fmt.Errorf(format, args...), ErrUnsupported)
}

func inBatch(offset int64, err error) error {
	return fmt.Errorf("batch at offset %d: %w", offset, err)
}
