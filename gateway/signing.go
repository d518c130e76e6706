package gateway

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/wire/signing"
	"github.com/ktier/ktier/remotereader"
)

const (
	// urlLife is how long a signed URL works, and so how long it can outlast a permission.
	urlLife = 5 * time.Minute

	// mostOverlaps bounds the segments that are passed over in looking for one that they overlap.
	mostOverlaps = 16
)

var errNotLocated = errors.New("the key is not of a segment in the topic's log")

func (cfg *Config) checkSigning(reader remotereader.RemoteStorageReader) error {
	_, sidecar := reader.(remotereader.Sidecar)
	switch {
	case cfg.SignURL != nil && cfg.NoBroker:
		return errors.New("signing URLs needs a broker, to say who may read")
	case cfg.SignURL != nil && sidecar:
		return errors.New("signing URLs needs a layout whose keys have topic and segment IDs, which a sidecar's lack")
	}
	return nil
}

// asksForURL looks into a Metadata request, and leaves it to be read.
func (s *session) asksForURL(r *request) bool {
	if s.g.cfg.SignURL == nil || r.GetVersion() < signing.MinVersion || r.size > headBytes {
		return false
	}
	message, err := s.client.in.Peek(int(r.size))
	req := kmsg.MetadataRequest{Version: r.GetVersion()}
	if err != nil || req.ReadFrom(message[len(r.header):]) != nil {
		return false
	}
	_, asks := signing.Key(&req)
	return asks
}

// signURL answers a request for an object's URL. The broker is asked, on the user's own
// connection, what that user may do with the topic whose ID is in the key.
func (s *session) signURL(r *request, held *lease) (kmsg.Response, error) {
	key, _ := signing.Key(r.Request.(*kmsg.MetadataRequest))
	object, wellFormed := objectname.ParseKey(key)
	req := &kmsg.MetadataRequest{Version: r.GetVersion(), Topics: []kmsg.MetadataRequestTopic{}, IncludeTopicAuthorizedOperations: true}
	if wellFormed {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: object.TopicID})
	}
	answer, err := s.broker.ask(s.waiting, r, req, held)
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.MetadataResponse)
	var signature signing.Signature
	switch {
	case !wellFormed:
		signature = unsigned(kerr.InvalidRequest, "the key is not that of a segment's object")
	case len(resp.Topics) != 1 || !mayRead(resp.Topics[0], object.TopicID):
		signature = unsigned(kerr.TopicAuthorizationFailed, "this user has no Read on a topic with the key's ID")
	default:
		signature = s.g.sign(s.waiting, object)
	}
	resp.Topics = nil
	signing.SetSignature(resp, signature)
	return resp, nil
}

func mayRead(topic kmsg.MetadataResponseTopic, id remotereader.UUID) bool {
	return topic.ErrorCode == 0 && topic.TopicID == id && topic.AuthorizedOperations&(1<<kmsg.ACLOperationRead) != 0
}

func unsigned(code *kerr.Error, message string) signing.Signature {
	return signing.Signature{ErrorCode: code.Code, Message: message}
}

// sign is for a user who may read the object's topic. The key that it signs is the layout's
// own for the located segment, and never the client's text.
func (g *Gateway) sign(ctx context.Context, object objectname.Object) signing.Signature {
	ctx, cancel := context.WithTimeout(g.tier.Counted(ctx), longestWait)
	defer cancel()
	p := g.partitions.use(partitionID{topicID: object.TopicID, index: object.Partition})
	defer p.release()
	key, err := p.keyOf(ctx, object)
	switch {
	case errors.Is(err, errNotLocated) || errors.Is(err, remotereader.ErrMissing):
		return unsigned(kerr.ResourceNotFound, errNotLocated.Error())
	case err != nil:
		g.log.warn("cannot find a segment to sign for", slog.String("partition", p.String()), slog.String("detail", err.Error()))
		return unsigned(kerr.KafkaStorageError, "the gateway cannot find the segment now")
	}
	url, err := g.cfg.SignURL(ctx, key, urlLife)
	if err != nil {
		// A signer's error may quote a URL, whose secret is its query.
		detail, _, _ := strings.Cut(err.Error(), "?")
		g.log.warn("cannot sign a URL", slog.String("key", key), slog.String("detail", detail))
		return unsigned(kerr.KafkaStorageError, "the gateway cannot sign now")
	}
	return signing.Signature{URL: url}
}

// keyOf returns the key of an object whose segment holds part of the partition's log. So one
// that is wholly below the log's start, or on a dead branch, has none.
func (p *partition) keyOf(ctx context.Context, object objectname.Object) (string, error) {
	log, err := p.await(ctx, -1)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return "", errNotLocated
	} else if err != nil {
		return "", err
	}
	offset := max(object.StartOffset, log.View().LogStart)
	for range mostOverlaps {
		loc, err := p.locate(ctx, offset)
		if errors.Is(err, locate.ErrNotTiered) {
			break
		} else if err != nil {
			return "", err
		}
		if offset = loc.Until; loc.Segment.ID != object.SegmentID || loc.Segment.StartOffset != object.StartOffset {
			continue
		}
		segment, err := p.g.reader.Open(ctx, loc.Segment)
		if err != nil {
			log.ForgetSegments(ctx, err) // so that the client is not given the same location again
			return "", err
		}
		stem, ok := strings.CutSuffix(segment.Name(), objectname.Log)
		if !ok {
			return "", errors.New("the layout does not name a segment by the key of its log")
		}
		return stem + object.Suffix, nil
	}
	return "", errNotLocated
}
