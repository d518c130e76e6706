package rawfetch

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A DialFunc is the argument of kgo.Dialer.
type DialFunc = func(ctx context.Context, network, host string) (net.Conn, error)

// Options returns what makes a client fetch envelopes. dial and maxReadBytes are
// the values of kgo.Dialer, with any TLS inside it, and kgo.BrokerMaxReadBytes.
func Options(dial DialFunc, maxReadBytes int32) []kgo.Opt {
	return []kgo.Opt{
		kgo.DisableFetchCRCValidation(), // the batches inside are checked as they are decoded
		kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
			inner, err := dial(ctx, network, host)
			if err != nil {
				return nil, err
			}
			return &conn{Conn: inner, maxReadBytes: int64(maxReadBytes), versions: make(map[uint32]int16)}, nil
		}),
	}
}

// Unwrap returns the connection that dial made, for the user's hooks.
func Unwrap(c net.Conn) net.Conn {
	if wrapped, ok := c.(*conn); ok {
		return wrapped.Conn
	}
	return c
}

// A request begins:
//
//	0      4     6         8               12
//	| size | key | version | correlationID |
//
// and a response has only the size and the correlation ID.
const (
	sizeEnd         = 4
	requestHeadSize = 12
	correlationSize = 4
)

// A conn puts envelopes into Fetch responses, and passes all else unchanged. It
// relies on franz-go to write each request with one call, to read from one
// goroutine, and to close a connection once a read has failed.
type conn struct {
	net.Conn
	maxReadBytes int64

	mu       sync.Mutex
	versions map[uint32]int16 // of the Fetch requests in flight, by correlation ID

	unread net.Buffers // of the current response; it points into frame
	frame  *[]byte

	// oversized is set at a response that franz-go will refuse for its size.
	oversized bool
}

var frames = sync.Pool{New: func() any { return new([]byte) }}

func (c *conn) Write(request []byte) (int, error) {
	if len(request) >= requestHeadSize && kmsg.Key(binary.BigEndian.Uint16(request[sizeEnd:])) == kmsg.Fetch {
		c.mu.Lock()
		c.versions[binary.BigEndian.Uint32(request[8:])] = int16(binary.BigEndian.Uint16(request[6:]))
		c.mu.Unlock()
	}
	return c.Conn.Write(request)
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.oversized {
			return c.Conn.Read(p)
		}
		if err := c.readResponse(); err != nil {
			return 0, err
		}
	}
	n, _ := c.unread.Read(p) // its only error is the end of this response
	if len(c.unread) == 0 && c.frame != nil {
		frames.Put(c.frame)
		c.frame = nil
	}
	return n, nil
}

func (c *conn) readResponse() error {
	head := make([]byte, sizeEnd)
	if _, err := io.ReadFull(c.Conn, head); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(head))
	if c.oversized = size > c.maxReadBytes; c.oversized || size == 0 {
		c.unread = net.Buffers{head}
		return nil
	}
	frame := frames.Get().(*[]byte)
	*frame = slices.Grow((*frame)[:0], int(size))[:size]
	if _, err := io.ReadFull(c.Conn, *frame); err != nil {
		return err
	}
	parts := [][]byte{*frame}
	if version, ok := c.answersFetch(*frame); ok {
		parts, size = withEnvelopes(*frame, version), 0
		for _, part := range parts {
			size += int64(len(part))
		}
		binary.BigEndian.PutUint32(head, uint32(size))
	}
	c.unread, c.frame = append(net.Buffers{head}, parts...), frame
	return nil
}

func (c *conn) answersFetch(response []byte) (version int16, ok bool) {
	if len(response) < correlationSize {
		return 0, false
	}
	id := binary.BigEndian.Uint32(response)
	c.mu.Lock()
	defer c.mu.Unlock()
	version, ok = c.versions[id]
	delete(c.versions, id)
	return version, ok
}
