package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes = 4

	// headBytes is how much of a request is looked at to find its header, and for Produce
	// its acks. Only a client ID or a transactional ID of several thousand bytes is longer.
	headBytes = 8 << 10

	// maxParsedBytes bounds a request that the gateway must parse, instead of passing it on
	// as it arrives. A Fetch of this size names more than 20,000 partitions.
	maxParsedBytes = 1 << 20
)

// errMalformed marks a request for which the connection is closed, as a broker would.
var errMalformed = errors.New("malformed request")

var errCutShort = fmt.Errorf("%w: its header is cut short", errMalformed)

// A peer is one end of a session. Between messages a goroutine waits on its connection, so
// that a hang-up is noticed while the session is busy with the other end.
type peer struct {
	net.Conn
	in    *bufio.Reader
	sizes chan int64    // gives each message's size; closed when the connection fails
	taken chan struct{} // says that the message has been read
}

func newPeer(conn net.Conn) *peer {
	return &peer{Conn: conn, in: bufio.NewReaderSize(conn, headBytes), sizes: make(chan int64), taken: make(chan struct{}, 1)}
}

// watch announces each message until the connection fails or ctx ends.
func (p *peer) watch(ctx context.Context) {
	defer close(p.sizes)
	var size [sizeBytes]byte
	for {
		if _, err := io.ReadFull(p.in, size[:]); err != nil {
			return
		}
		select {
		case p.sizes <- int64(binary.BigEndian.Uint32(size[:])):
		case <-ctx.Done():
			return
		}
		select {
		case <-p.taken:
		case <-ctx.Done():
			return
		}
	}
}

// resume says that the announced message has been read in full.
func (p *peer) resume() { p.taken <- struct{}{} }

// reset ends a TCP connection abruptly, for a client whose first request found no broker. A client
// dials again after a reset, but franz-go takes an orderly close for a wrong TLS setting, and gives up.
func (p *peer) reset() {
	conn := p.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it fails only if the connection is already closed
		tcp.Close()
	}
}

// A request is a client's message of which the header has been parsed. The rest is still
// to be read from the connection.
type request struct {
	// Request has the key and the version. Its fields are set by read.
	kmsg.Request

	size          int64
	header        []byte
	correlationID int32
	clientID      *string
	unanswered    bool // it is a Produce with acks=0
}

// parseHead parses the first bytes of a request of this size.
func parseHead(head []byte, size int64) (*request, error) {
	in := kbin.Reader{Src: head}
	key, version := in.Int16(), in.Int16()
	r := &request{Request: kmsg.RequestForKey(key), size: size, correlationID: in.Int32()}
	switch {
	case !in.Ok() || r.Request == nil:
		return nil, fmt.Errorf("%w: it has no known API key; is the client's TLS setting right?", errMalformed)
	case version < 0 || version > r.MaxVersion() && kmsg.Key(key) != kmsg.ApiVersions:
		return nil, fmt.Errorf("%w: %s has no version %d", errMalformed, kmsg.NameForKey(key), version)
	}
	r.SetVersion(version)
	if version > 0 || kmsg.Key(key) != kmsg.ControlledShutdown {
		r.clientID = in.NullableString()
	}
	if r.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	r.header = append(r.header, head[:len(head)-len(in.Src)]...)
	if kmsg.Key(key) == kmsg.Produce {
		if r.IsFlexible() {
			in.CompactNullableString() // the transactional ID
		} else if version >= 3 {
			in.NullableString()
		}
		r.unanswered = in.Int16() == 0
	}
	if !in.Ok() {
		return nil, errCutShort
	}
	return r, nil
}

// sibling returns a request of the gateway's own, to send on behalf of the client of r.
func (r *request) sibling(req kmsg.Request) *request {
	header := kbin.AppendInt16(kbin.AppendInt16(nil, req.Key()), req.GetVersion())
	header = kbin.AppendNullableString(kbin.AppendInt32(header, r.correlationID), r.clientID)
	if req.IsFlexible() {
		header = append(header, 0)
	}
	return &request{Request: req, header: header, correlationID: r.correlationID}
}

// parsingLarge lets one large request be parsed at a time. kmsg believes an array's length
// up to the bytes that are left, so a malformed one can take a hundred times its size.
var parsingLarge sync.Mutex

// read takes the whole request from the connection and parses it.
func (r *request) read(from io.Reader) error {
	if r.size > maxParsedBytes {
		return fmt.Errorf("%w: %s has %d bytes, and the limit for it is %d", errMalformed, kmsg.NameForKey(r.Key()), r.size, maxParsedBytes)
	}
	// The buffer grows as bytes arrive, so that a size alone costs nothing.
	message, err := io.ReadAll(io.LimitReader(from, r.size))
	if err != nil || int64(len(message)) < r.size {
		return errors.Join(err, io.ErrUnexpectedEOF)
	}
	if r.size > headBytes {
		parsingLarge.Lock()
		defer parsingLarge.Unlock()
	}
	if err := r.ReadFrom(message[len(r.header):]); err != nil {
		return fmt.Errorf("%w: %s: %w", errMalformed, kmsg.NameForKey(r.Key()), err)
	}
	return nil
}
