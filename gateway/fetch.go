package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/tier/leader"
)

const (
	// A fetch that has nothing to return waits for at least leastWait, so that a client which
	// asks for no wait does not spin. One that asks for a long wait is answered after
	// longestWait, since permission was checked when it began.
	leastWait   = 20 * time.Millisecond
	longestWait = 5 * time.Second

	// checkWait is the longest that a partition which is being checked holds up the others.
	checkWait = 250 * time.Millisecond

	// fetchRounds bounds how often one fetch starts again because a route has changed.
	fetchRounds = 4

	// finalEpoch, as a session epoch, asks for no fetch session.
	finalEpoch = -1
)

// retriableCode is the one error that every client retries without telling its application. A
// false OFFSET_OUT_OF_RANGE would make most of them skip to the end.
var retriableCode = kerr.NotLeaderForPartition.Code

// A fetch is one Fetch request on its way through the gateway.
type fetch struct {
	*session
	request   *request
	req       *kmsg.FetchRequest
	held      *lease
	tags      fetchTags
	committed bool
	deadline  time.Time

	storageTurn bool // the broker is to give no records
	parts       []*fetchPart
}

// A fetchPart is one partition of a fetch.
type fetchPart struct {
	kmsg.FetchRequestTopicPartition
	partition *partition

	// These are set for each round.
	route route
	view  *leader.View // nil if the route did not go by one
	reply *kmsg.FetchResponseTopicPartition
}

func (s *session) fetch(r *request, held *lease) (kmsg.Response, error) {
	req := r.Request.(*kmsg.FetchRequest)
	tags, err := s.g.takeTags(req)
	switch {
	case err != nil:
		return nil, err
	case req.Version < 15 && req.ReplicaID != -1 || req.Version >= 15 && req.ReplicaState.ID != -1:
		return s.broker.ask(s.waiting, r, req, held) // a follower's offset is its progress, and Read is not checked
	case req.SessionEpoch > 0:
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		tags.announce(resp)
		return resp, nil
	}
	// An incremental fetch leaves partitions out, which could then not be rewritten.
	req.SessionID, req.SessionEpoch, req.ForgottenTopics = 0, finalEpoch, nil
	wait := min(max(time.Duration(req.MaxWaitMillis)*time.Millisecond, leastWait), longestWait)
	f := &fetch{session: s, request: r, req: req, held: held, tags: tags, committed: req.IsolationLevel == 1, deadline: time.Now().Add(wait)}
	if err := f.confirmLogin(); err != nil {
		return nil, err
	}
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			part := &fetchPart{FetchRequestTopicPartition: p, partition: s.g.partitions.use(partitionID{topic.Topic, topic.TopicID, p.Partition})}
			defer part.partition.release()
			f.parts = append(f.parts, part)
		}
	}
	if tags.locationOnly {
		return f.locateOnly()
	}
	f.storageTurn = s.turns.takeStorageTurn()
	for round := 1; ; round++ {
		resp, again, err := f.round()
		if err != nil || !again || round == fetchRounds {
			return resp, err
		}
		held.release()
	}
}

// confirmLogin sends an empty fetch, so that a client that has not logged in causes no work.
// The broker then closes the connection.
func (f *fetch) confirmLogin() error {
	if f.loggedIn {
		return nil
	}
	empty := *f.req
	empty.Topics, empty.MaxWaitMillis = nil, 0
	_, err := f.broker.ask(f.waiting, f.request, &empty, f.held)
	f.loggedIn = err == nil
	return err
}

// round asks the broker once, and adds what storage has. again is true if there is nothing
// to return, and another round might have something.
func (f *fetch) round() (resp *kmsg.FetchResponse, again bool, err error) {
	ctx, cancel := context.WithDeadline(f.waiting, f.deadline)
	defer cancel()
	defer context.AfterFunc(f.g.draining, cancel)()
	checks := f.awaitChecks(ctx)
	allowance, debt := f.g.fallbackAllowance()
	for _, p := range f.parts {
		p.reply = nil
		p.route, p.view = p.partition.route(kgo.EpochOffset{Epoch: p.LastFetchedEpoch, Offset: p.FetchOffset}, p.CurrentLeaderEpoch, f.committed)
		if p.route == toFallback && allowance == 0 {
			p.route = toNowhere
		}
		f.tags.reroute(p)
	}
	routes := make(map[route]bool)
	storageAlone := f.storageTurn && slices.ContainsFunc(f.parts, func(p *fetchPart) bool { return p.route == toStorage })
	for _, p := range f.parts {
		if storageAlone && !p.probed() && p.view != nil {
			p.route = toNowhere
		}
		routes[p.route] = true
	}
	answer, err := f.broker.ask(f.waiting, f.request, f.forBroker(routes, allowance), f.held)
	if err != nil {
		return nil, false, err
	}
	resp = answer.(*kmsg.FetchResponse)
	fromBroker, urgent := f.judge(resp)
	if err := f.confirmTopicIDs(); err != nil {
		return nil, false, err
	}
	urgent = f.addLocations(resp) || urgent

	fromStorage, rerouted, err := f.serveStorage(ctx, fromBroker, urgent || fromBroker > 0)
	if err != nil || urgent || fromBroker+fromStorage > 0 || !routes[toNowhere] && !routes[toStorage] && !f.gaveError() {
		return resp, false, err
	}
	// Clients retry an error with no pause, so the gateway makes it.
	switch {
	case rerouted:
	case len(checks) > 0:
		select {
		case <-checks[0]:
		case <-ctx.Done():
		}
	case debt > 0:
		await.Sleep(ctx, debt)
	default:
		await.Sleep(ctx, time.Until(f.deadline)/2)
	}
	return resp, ctx.Err() == nil, nil
}

// gaveError reports whether the gateway has given some partition an error of its own.
func (f *fetch) gaveError() bool {
	return slices.ContainsFunc(f.parts, func(p *fetchPart) bool { return p.reply != nil && p.reply.ErrorCode == retriableCode })
}

// awaitChecks starts the checks that are due, waits a little, and returns those that have
// not ended.
func (f *fetch) awaitChecks(ctx context.Context) (pending []<-chan struct{}) {
	for _, p := range f.parts {
		if done := p.partition.upToDate(p.CurrentLeaderEpoch, p.FetchOffset); done != nil {
			pending = append(pending, done)
		}
	}
	if len(pending) < len(f.parts) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, checkWait)
		defer cancel()
	}
	for ; len(pending) > 0; pending = pending[1:] {
		select {
		case <-pending[0]:
		case <-ctx.Done():
			return pending
		}
	}
	return nil
}
