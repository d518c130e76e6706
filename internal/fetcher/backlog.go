package fetcher

import (
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// One round decodes about 1/roundShare of the memory budget.
const roundShare = 32

// A backlog holds what has been fetched and not yet delivered. Replies
// wait as the broker sent them, and are decoded in rounds of about one poll's
// worth, so memory does not depend on how well they compress. One round is
// decoded while the caller takes the one before it.
//
// It belongs to the Fetcher's goroutine.
type backlog struct {
	tier      *tier.Tier
	roundSize int64
	stored    []*Attachment // those with batches to decode, in the order of their turns
	decoded   []decodedSlice
	charged   int64
}

// A decodedSlice is one partition's part of a round.
type decodedSlice struct {
	attachment *Attachment
	plan       pipeline.Slice
	pipeline.Fetched
}

// decodeRound decodes the batches of as many of the due attachments as fit the
// round, on all cores. The first gets one batch, however large.
func (b *backlog) decodeRound(due []*Attachment) {
	cores := runtime.GOMAXPROCS(0)
	room := b.roundSize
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
	served := make(map[*Attachment]bool, len(b.decoded))
	for i := range b.decoded {
		s := &b.decoded[i]
		served[s.attachment] = true
		group.Go(func() error {
			s.Fetched = s.attachment.decoder.Decode(s.plan)
			return nil
		})
	}
	_ = group.Wait() // each slice has its own error

	b.stored = slices.DeleteFunc(b.stored, func(a *Attachment) bool { return served[a] })
	for _, s := range b.decoded {
		if s.attachment.decoder.Stored() > 0 {
			b.stored = append(b.stored, s.attachment)
		}
	}
}

// deliverRound passes on the decoded records, which their receivers then account for.
func (b *backlog) deliverRound() {
	round := b.decoded
	b.decoded = nil
	b.account()
	for _, s := range round {
		s.attachment.deliver(s.Fetched)
	}
}

// account drops what belongs to attachments that have ended, and charges the
// budget for the rest.
func (b *backlog) account() {
	b.stored = slices.DeleteFunc(b.stored, (*Attachment).detached)
	b.decoded = slices.DeleteFunc(b.decoded, func(s decodedSlice) bool { return s.attachment.detached() })
	var size int64
	for _, a := range b.stored {
		size += a.decoder.Stored()
	}
	for _, s := range b.decoded {
		size += s.plan.Size()
	}
	b.tier.Charge(size - b.charged)
	b.charged = size
}

func (b *backlog) clear() {
	b.stored, b.decoded = nil, nil
	b.account()
}
