package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxRequestBytes is Kafka's default for socket.request.max.bytes.
const maxRequestBytes = 100 << 20

// A session serves one client connection, a request at a time as Kafka does.
type session struct {
	c      *Cluster
	broker *broker
	client net.Conn
	kfake  net.Conn
	gone   chan struct{} // closed when the client hangs up
	header []byte        // of the current request, size included
	out    []byte
}

func (c *Cluster) serve(b *broker, client net.Conn) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.wg.Go(func() {
		<-ctx.Done()
		client.Close()
	})
	kfake, err := b.dialKfake(ctx)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { kfake.Close() })
	s := &session{c: c, broker: b, client: client, kfake: kfake, gone: make(chan struct{})}

	// Reading ahead notices a hang-up during a long poll, and stands in for the
	// socket buffer that an in-memory connection lacks.
	frames := make(chan []byte, 16)
	c.wg.Go(func() {
		defer close(s.gone)
		defer close(frames)
		for {
			frame, err := readFrame(client, maxRequestBytes)
			if err != nil {
				return
			}
			select {
			case frames <- frame:
			case <-ctx.Done():
				return
			}
		}
	})
	for frame := range frames {
		if s.handle(frame) != nil {
			return
		}
	}
}

// handle answers one request. An error ends the connection.
func (s *session) handle(frame []byte) error {
	req, header, err := parseRequest(frame)
	if err != nil {
		return err
	}
	s.header = header

	var resp kmsg.Response
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		resp, err = s.fetch(req)
	case *kmsg.ListOffsetsRequest:
		resp, err = s.listOffsets(req)
	case *kmsg.OffsetForLeaderEpochRequest:
		resp, err = s.offsetForLeaderEpoch(req)
	case *kmsg.MetadataRequest:
		resp, err = s.metadata(req)
	case *kmsg.OffsetCommitRequest, *kmsg.OffsetFetchRequest, *kmsg.TxnOffsetCommitRequest, *kmsg.ConsumerGroupHeartbeatRequest:
		resp, err = s.ask(req)
	default:
		return s.relay(req, frame)
	}
	if err != nil {
		return err
	}

	s.c.mu.Lock()
	onReply := s.c.faults.onReply
	s.c.mu.Unlock()
	if onReply != nil {
		original, _, _ := parseRequest(frame)
		onReply(s.broker.id, original, resp)
	}

	correlationID := header[8:12]
	s.out = append(append(s.out[:0], 0, 0, 0, 0), correlationID...)
	if resp.IsFlexible() {
		s.out = append(s.out, 0)
	}
	s.out = resp.AppendTo(s.out)
	return writeFrame(s.client, s.out)
}

// relay passes a request and its reply through unchanged.
func (s *session) relay(req kmsg.Request, frame []byte) error {
	if _, err := s.kfake.Write(frame); err != nil {
		return err
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		return nil
	}
	reply, err := readFrame(s.kfake, math.MaxInt32)
	if err != nil {
		return err
	}
	switch kmsg.Key(req.Key()) {
	case kmsg.Produce, kmsg.EndTxn, kmsg.InitProducerID, kmsg.WriteTxnMarkers:
		s.c.mu.Lock()
		s.c.wake()
		s.c.mu.Unlock()
	}
	_, err = s.client.Write(reply)
	return err
}

// ask sends kfake a form of the current request. Topic IDs, in req afterwards
// and in the reply, are those that clients know.
func (s *session) ask(req kmsg.Request) (kmsg.Response, error) {
	s.c.toKfakeIDs(requestTopicIDs(req))
	frame := req.AppendTo(s.header[:len(s.header):len(s.header)])
	s.c.toClientIDs(requestTopicIDs(req))
	if err := writeFrame(s.kfake, frame); err != nil {
		return nil, err
	}
	reply, err := readFrame(s.kfake, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	r := kbin.Reader{Src: reply}
	r.Span(8) // size and correlation ID
	if resp.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := resp.ReadFrom(r.Src); err != nil {
		return nil, err
	}
	s.c.toClientIDs(responseTopicIDs(resp))
	return resp, nil
}

func parseRequest(frame []byte) (req kmsg.Request, header []byte, err error) {
	r := kbin.Reader{Src: frame[4:]}
	key, version := r.Int16(), r.Int16()
	r.Int32()          // correlation ID
	r.NullableString() // client ID
	if req = kmsg.RequestForKey(key); req == nil {
		return nil, nil, fmt.Errorf("unknown request key %d", key)
	}
	req.SetVersion(version)
	if req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() {
		return nil, nil, errors.New("malformed request header")
	}
	return req, frame[:len(frame)-len(r.Src)], req.ReadFrom(r.Src)
}

// readFrame returns a message with its four bytes of size.
func readFrame(r io.Reader, limit uint32) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > limit {
		return nil, fmt.Errorf("message of %d bytes is over the limit of %d", size, limit)
	}
	frame := make([]byte, 4+size)
	copy(frame, prefix[:])
	_, err := io.ReadFull(r, frame[4:])
	return frame, err
}

// writeFrame fills in the first four bytes of frame and sends it.
func writeFrame(w io.Writer, frame []byte) error {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := w.Write(frame)
	return err
}
