package consumer

import (
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier/pipeline"
)

// A backlog holds what a pump has fetched and not yet queued for a poll. Replies
// wait as the broker sent them, and are decoded in rounds of about one poll's
// worth, so memory does not depend on how well they compress. One round is
// decoded while the caller takes the one before it.
//
// It belongs to the pump's goroutine.
type backlog struct {
	engine  *pipeline.Engine
	stored  []*attachment // those with batches to decode, in the order of their turns
	decoded []decodedSlice
	charged int64
}

// A decodedSlice is one partition's part of a round.
type decodedSlice struct {
	attachment *attachment
	plan       pipeline.Slice
	pipeline.Fetched
}

// decodeRound decodes the batches of as many of the due attachments as fit the
// round, on all cores. The first gets one batch, however large.
func (b *backlog) decodeRound(due []*attachment) {
	cores := runtime.GOMAXPROCS(0)
	room := b.engine.Memory / pollShare
	share := room / int64(min(len(due), cores))
	for _, a := range due {
		plan := a.decoder.Plan(share)
		if room -= plan.Size(); room < 0 && len(b.decoded) > 0 {
			break
		}
		b.decoded = append(b.decoded, decodedSlice{attachment: a, plan: plan})
	}

	var group errgroup.Group
	group.SetLimit(cores)
	served := make(map[*attachment]bool, len(b.decoded))
	for i := range b.decoded {
		s := &b.decoded[i]
		served[s.attachment] = true
		group.Go(func() error {
			s.Fetched = s.attachment.decoder.Decode(s.plan)
			return nil
		})
	}
	_ = group.Wait() // each slice has its own error

	b.stored = slices.DeleteFunc(b.stored, func(a *attachment) bool { return served[a] })
	for _, s := range b.decoded {
		if s.attachment.decoder.Stored() > 0 {
			b.stored = append(b.stored, s.attachment)
		}
	}
}

// fileRound queues the decoded records, which the queues then account for.
func (b *backlog) fileRound() {
	round := b.decoded
	b.decoded = nil
	b.settle()
	for _, s := range round {
		s.attachment.file(s.Fetched)
	}
}

// settle drops what belongs to attachments that have ended, and charges the
// budget for the rest.
func (b *backlog) settle() {
	b.stored = slices.DeleteFunc(b.stored, (*attachment).detached)
	b.decoded = slices.DeleteFunc(b.decoded, func(s decodedSlice) bool { return s.attachment.detached() })
	var size int64
	for _, a := range b.stored {
		size += a.decoder.Stored()
	}
	for _, s := range b.decoded {
		size += s.plan.Size()
	}
	b.engine.Charge(size - b.charged)
	b.charged = size
}

func (b *backlog) clear() {
	b.stored, b.decoded = nil, nil
	b.settle()
}
