package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/wire/kip1248"
)

// fetchTags are what a Fetch asks for in the tags of docs/kip-1248.md.
type fetchTags struct {
	announced    bool // the reply says that the gateway gives locations
	locations    bool // and this client can use them
	locationOnly bool
	exactAborted bool
}

// takeTags reads those tags and removes them, so that a broker which knows them gives no
// location for the offset of a probe.
func (g *Gateway) takeTags(req *kmsg.FetchRequest) (fetchTags, error) {
	formats, requested, err := kip1248.ParseRequest(req)
	if err != nil {
		return fetchTags{}, fmt.Errorf("%w: %w", errMalformed, err)
	}
	// A location needs IDs. A sidecar's segments have none, and with NoBroker clients are
	// not given the topic's.
	tags := fetchTags{announced: requested && !g.sidecar && !g.cfg.NoBroker, exactAborted: kip1248.ExactAborted(req)}
	if tags.announced && slices.Contains(formats, kip1248.FormatApacheKafkaV1) {
		// The gateway would have to read ahead to list a segment's aborted transactions.
		tags.locationOnly = kip1248.LocationOnly(req)
		tags.locations = tags.locationOnly || req.IsolationLevel == 0
	}
	kip1248.Strip(req)
	return tags, nil
}

func (t fetchTags) announce(resp *kmsg.FetchResponse) {
	if t.announced {
		kip1248.Announce(resp)
		kip1248.AnnounceLocationOnly(resp)
	}
}

// reroute keeps from storage a fetch that needs a broker's aborted list. The gateway's own
// covers only the batches in its reply.
func (t fetchTags) reroute(p *fetchPart) {
	if !t.exactAborted || p.route != toStorage {
		return
	}
	if p.route = toNowhere; p.view.Live() && p.FetchOffset >= p.view.LocalStart {
		p.route = toBroker
	}
}

// locateOnly answers a fetch that wants locations or nothing. Every partition is probed, so
// the broker reads no records for it.
func (f *fetch) locateOnly() (*kmsg.FetchResponse, error) {
	ctx, cancel := context.WithTimeout(f.waiting, longestWait)
	defer cancel()
	for round := 1; ; round++ {
		for _, p := range f.parts {
			p.partition.upToDate(p.CurrentLeaderEpoch, -1) // so that the checks run together
		}
		for _, p := range f.parts {
			p.reply, p.route, p.view = nil, toNowhere, nil
			if log, err := p.partition.await(ctx, p.CurrentLeaderEpoch); err == nil {
				p.route, p.view = toStorage, log.View()
			}
		}
		answer, err := f.broker.ask(f.waiting, f.request, f.forBroker(map[route]bool{toStorage: true}, 0), f.held)
		if err != nil {
			return nil, err
		}
		resp := answer.(*kmsg.FetchResponse)
		f.judge(resp)
		if err := f.confirmTopicIDs(); err != nil {
			return nil, err
		}
		f.eachPermitted(func(p *fetchPart) {
			if code := f.addLocation(ctx, p); code != 0 {
				p.fail()
				p.reply.ErrorCode = code
			}
		})
		if f.gaveError() && ctx.Err() == nil && round < fetchRounds {
			f.held.release()
			continue
		}
		for _, p := range f.parts {
			if p.reply != nil && p.reply.ErrorCode == retriableCode && ctx.Err() != nil {
				p.reply.ErrorCode = kerr.RequestTimedOut.Code // the work goes on, and the client asks again
			}
		}
		f.tags.announce(resp)
		return resp, nil
	}
}

// addLocations gives a location, in place of batches, to each partition that storage would
// serve and that has one. It reports whether any did.
func (f *fetch) addLocations(resp *kmsg.FetchResponse) bool {
	if f.tags.announce(resp); !f.tags.locations {
		return false
	}
	ctx, cancel := context.WithTimeout(f.waiting, longestWait)
	defer cancel()
	var located atomic.Bool
	f.eachPermitted(func(p *fetchPart) {
		if f.addLocation(ctx, p); p.route != toStorage {
			located.Store(true)
		}
	})
	return located.Load()
}

// eachPermitted calls fn, concurrently, for the partitions routed to storage that the broker
// has just let this user read.
func (f *fetch) eachPermitted(fn func(*fetchPart)) {
	var group errgroup.Group
	group.SetLimit(searchesAtOnce)
	for _, p := range f.parts {
		if p.permitted() {
			group.Go(func() error {
				fn(p)
				return nil
			})
		}
	}
	_ = group.Wait() // each partition has its own outcome
}

// addLocation puts the location of a partition's offset in its reply, and routes it nowhere
// else. If there is none it returns why, or 0 for an offset that is not tiered.
func (f *fetch) addLocation(ctx context.Context, p *fetchPart) (errorCode int16) {
	v, end := p.view, f.readableEnd(p)
	switch epoch := p.CurrentLeaderEpoch; {
	case epoch >= 0 && epoch < v.LeaderEpoch:
		return kerr.FencedLeaderEpoch.Code
	case epoch > v.LeaderEpoch:
		return kerr.UnknownLeaderEpoch.Code
	case p.FetchOffset < v.LogStart:
		return kerr.OffsetOutOfRange.Code
	case p.FetchOffset >= end || !v.Holds(kgo.EpochOffset{Epoch: p.LastFetchedEpoch, Offset: p.FetchOffset}):
		return 0
	}
	loc, err := p.partition.locate(ctx, p.FetchOffset)
	switch {
	case ctx.Err() != nil:
		return retriableCode
	case errors.Is(err, errViewChanged) || p.partition.log.View().LeaderEpoch != v.LeaderEpoch:
		p.partition.doubt() // the probe vouched for another log
		return retriableCode
	case errors.Is(err, locate.ErrNotTiered):
		return 0
	case err != nil:
		f.g.log.Warn("cannot give a location", v.Key(), err.Error())
		return kerr.KafkaStorageError.Code
	}
	s := loc.Segment
	given := kip1248.Location{
		SegmentID: s.ID, CustomMetadata: s.CustomMetadata, Format: kip1248.FormatApacheKafkaV1,
		StartOffset: s.StartOffset, EndOffset: s.EndOffset, Size: s.Size, MaxTimestamp: s.MaxTimestamp,
		LastOffset: min(loc.Until, end) - 1, TxnIndexEmpty: s.TxnIndexEmpty,
	}
	if f.tags.locationOnly {
		given.Position, given.AbortedOmitted = -1, true
	}
	kip1248.SetLocation(p.reply, given)
	p.route = toNowhere
	return 0
}

var errViewChanged = errors.New("the partition must be checked again")

// locate finds the segment of an offset in a partition that has a view. If ctx ends first
// the search goes on, so that the client's next try gets further.
func (p *partition) locate(ctx context.Context, offset int64) (locate.Location, error) {
	var loc locate.Location
	began, done := time.Now(), make(chan error, 1)
	p.spawn(func() {
		ctx, cancel := context.WithTimeout(p.g.tier.Counted(p.g.ctx), checkPatience)
		defer cancel()
		log := tier.Log{Partition: p.log}
		v := log.View()
		var err error
		// Only a new view can show that the offset has been tiered, and has left the disk.
		if loc, err = log.Locate(ctx, offset); errors.Is(err, locate.ErrNotTiered) && !v.Taken.After(began) {
			if err = log.Refresh(ctx); err != nil {
				err = fmt.Errorf("%w: %w", errViewChanged, err)
			} else {
				loc, err = log.Locate(ctx, offset)
			}
		}
		done <- err
	})
	select {
	case err := <-done:
		return loc, err
	case <-ctx.Done():
		return locate.Location{}, ctx.Err()
	}
}
