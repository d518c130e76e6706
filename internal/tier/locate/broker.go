package locate

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/wire/kip1248"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// slowLocationTries is how often a gateway is asked while it says that it is still looking.
// It waits some seconds before each such answer.
const slowLocationTries = 12

var (
	errDeclined     = errors.New("the leader gave no usable location for a tiered offset")
	errGatewayLacks = errors.New("the gateway found no segment for the offset")
)

// fromBroker asks a KIP-1248 leader where offset is.
func (p Source) fromBroker(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	committed := p.Committed
	ask := leader.Fetch{Offset: offset, MaxBytes: 1, Committed: committed, Locate: true, LocationOnly: v.OffersLocationOnly}
	reply, err := p.finder.Cluster.Fetch(ctx, v, ask)
	for tries := 1; ask.LocationOnly && errors.Is(err, kerr.RequestTimedOut) && tries < slowLocationTries; tries++ {
		reply, err = p.finder.Cluster.Fetch(ctx, v, ask)
	}
	if ask.LocationOnly && errors.Is(err, kerr.KafkaStorageError) {
		return Location{}, errGatewayLacks
	} else if err != nil {
		return Location{}, fmt.Errorf("asking the leader for a location: %w", err)
	}
	given, ok, err := kip1248.ParseLocation(reply)
	switch {
	case err != nil:
		return Location{}, fmt.Errorf("%w: %w", errDeclined, err)
	case !ok && offset >= v.LocalStart:
		return Location{}, errUncovered
	case !ok && ask.LocationOnly:
		return Location{}, errGatewayLacks
	case !ok:
		return Location{}, errDeclined
	case given.Format != kip1248.FormatApacheKafkaV1:
		return Location{}, fmt.Errorf("%w: it named the storage format %q", errDeclined, given.Format)
	}
	loc, err := choose(fromSlice([]remotereader.Segment{{
		Partition: v.Partition, ID: given.SegmentID, StartOffset: given.StartOffset, EndOffset: given.EndOffset,
		Size: given.Size, MaxTimestamp: given.MaxTimestamp, CustomMetadata: given.CustomMetadata, TxnIndexEmpty: given.TxnIndexEmpty,
	}}, nil), v, offset)
	loc.Until = min(loc.Until, given.LastOffset+1)
	if committed {
		loc.Until = min(loc.Until, reply.LastStableOffset)
	}
	if err != nil || loc.Until <= offset {
		return Location{}, fmt.Errorf("%w: segment %s does not hold offset %d", errDeclined, given.SegmentID, offset)
	}
	loc.Position = given.Position
	loc.Aborted, loc.AbortedKnown = abortedIn(reply), committed && !given.AbortedOmitted
	return loc, nil
}

func abortedIn(reply *kmsg.FetchResponseTopicPartition) []recordbatch.AbortedTxn {
	aborted := make([]recordbatch.AbortedTxn, len(reply.AbortedTransactions))
	for i, a := range reply.AbortedTransactions {
		aborted[i] = recordbatch.AbortedTxn{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset}
	}
	return aborted
}
