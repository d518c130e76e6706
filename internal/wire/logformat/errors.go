package logformat

import (
	"fmt"

	"github.com/ktier/ktier/internal/wire"
)

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", fmt.Errorf(format, args...), wire.ErrCorrupt)
}

func unsupportedf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", fmt.Errorf(format, args...), wire.ErrUnsupported)
}

func inBatch(offset int64, err error) error {
	return fmt.Errorf("batch at offset %d: %w", offset, err)
}
