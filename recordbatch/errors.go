package recordbatch

import (
	"fmt"

	"github.com/ktier/ktier/internal/wire"
)

// These are the same values as those of package remotereader.
var (
	// ErrCorrupt marks bytes that Kafka cannot have written.
	ErrCorrupt = wire.ErrCorrupt
	// ErrUnsupported marks an unknown magic, codec or version, or input past a limit.
	ErrUnsupported = wire.ErrUnsupported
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
