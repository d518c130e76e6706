package plainlayout

import (
	"context"
	"fmt"
	"math"

	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// windowBytes is how much of the log a scan holds, unless a batch is larger.
const windowBytes = 4 << 20

// scan checks each batch from position pos to the log's end, and passes its
// header and position to visit.
func (s Segment) scan(ctx context.Context, listed remotereader.Segment, pos int64, visit func(recordbatch.Header, int64)) error {
	log := framing.NewReader(s, listed.Size, pos, windowBytes)
	for previous := listed.StartOffset - 1; log.More(); pos = log.Position() {
		header, batch, err := log.Next(ctx)
		if err != nil {
			return err
		}
		if header.BaseOffset <= previous || header.LastOffset-listed.StartOffset > math.MaxInt32 {
			return framing.BadBatch(s, pos, fmt.Errorf("offsets %d to %d cannot follow %d in this segment", header.BaseOffset, header.LastOffset, previous))
		}
		if err := recordbatch.Verify(batch); err != nil {
			return framing.BadBatch(s, pos, err)
		}
		visit(header, pos)
		previous = header.LastOffset
	}
	return nil
}
