package consumer

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestALateTruncationErrorMovesNothing(t *testing.T) {
	loss := &kgo.ErrDataLoss{ConsumedTo: 87, ConsumedToEpoch: 2, ResetTo: 10}
	for tail, want := range map[kgo.EpochOffset]bool{
		{Epoch: 2, Offset: 87}:  true,
		{Epoch: 1, Offset: 40}:  true,  // franz-go had fetched further than was queued
		{Epoch: 0, Offset: 10}:  false, // nothing that was queued is lost
		{Epoch: 3, Offset: 16}:  false, // the new leader's records have been read since
		{Epoch: -1, Offset: 50}: false, // a seek came since
	} {
		if got := cutsOff(loss, tail); got != want {
			t.Errorf("at %+v: %v", tail, got)
		}
	}
}
