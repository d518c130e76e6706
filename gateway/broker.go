package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A broker is the far side of one client's connection: a real broker, or with NoBroker the
// bucket in a broker's place.
type broker interface {
	// ask sends a request under the header of r, and returns the parsed reply. Its memory
	// is charged to held, unless that is nil.
	ask(ctx context.Context, r *request, req kmsg.Request, held *lease) (kmsg.Response, error)

	// pass deals with a request that the gateway has no need to read, and answers it.
	pass(s *session, r *request) error

	// gone is closed if the broker ends the connection.
	gone() <-chan struct{}

	close()
}

var errBrokerClosed = errors.New("the broker closed the connection")

// A realBroker is one client's own connection to a broker.
type realBroker struct {
	*peer
	replies *replyBudget
	ctx     context.Context
	stop    context.CancelFunc
	wg      sync.WaitGroup
}

func newRealBroker(conn net.Conn, replies *replyBudget) *realBroker {
	b := &realBroker{peer: newPeer(conn), replies: replies}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.wg.Go(func() {
		defer b.stop()
		b.watch(b.ctx)
	})
	return b
}

func (b *realBroker) gone() <-chan struct{} { return b.ctx.Done() }

func (b *realBroker) close() {
	b.stop()
	b.Close()
	b.wg.Wait()
}

func (b *realBroker) ask(ctx context.Context, r *request, req kmsg.Request, held *lease) (kmsg.Response, error) {
	if err := b.send(r, req.AppendTo(nil)); err != nil {
		return nil, err
	}
	return b.receive(ctx, r, held)
}

func (b *realBroker) send(r *request, body []byte) error {
	size := binary.BigEndian.AppendUint32(nil, uint32(len(r.header)+len(body)))
	_, err := b.Write(slices.Concat(size, r.header, body))
	return err
}

// awaitReply returns the size of the broker's next message, which the caller must read.
func (b *realBroker) awaitReply(ctx context.Context) (int64, error) {
	select {
	case size, ok := <-b.sizes:
		if !ok {
			return 0, errBrokerClosed
		}
		return size, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// receive reads and parses the reply to r.
func (b *realBroker) receive(ctx context.Context, r *request, held *lease) (kmsg.Response, error) {
	size, err := b.awaitReply(ctx)
	if err != nil {
		return nil, err
	}
	if size > maxReplyBytes {
		return nil, fmt.Errorf("the broker's reply has a size of %d bytes; is the gateway's TLS setting right?", size)
	}
	message, err := held.buffer(ctx, size)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(b.in, message); err != nil {
		return nil, err
	}
	b.resume()

	resp, in := r.ResponseKind(), kbin.Reader{Src: message}
	if id := in.Int32(); id != r.correlationID {
		return nil, fmt.Errorf("the broker answered request %d, not %d", id, r.correlationID)
	}
	if hasReplyTags(resp) {
		kmsg.SkipTags(&in)
	}
	if peek := in; kmsg.Key(r.Key()) == kmsg.ApiVersions && peek.Int16() == kerr.UnsupportedVersion.Code {
		resp.SetVersion(0) // a broker refuses a version in the one form that all clients know
	}
	if err := resp.ReadFrom(in.Src); err != nil {
		return nil, fmt.Errorf("the broker's reply to %s: %w", kmsg.NameForKey(r.Key()), err)
	}
	return resp, nil
}

// pass streams the request to the broker, and the reply back unless it has addresses to
// rewrite. So neither is held in memory, whatever its size.
func (b *realBroker) pass(s *session, r *request) error {
	if err := copyMessage(b, s.client, r.size); err != nil {
		return err
	}
	if s.requestRead(); r.unanswered {
		return nil
	}
	if s.rewrite == nil || !carriesAddresses(r) {
		return b.passReply(s)
	}
	held := b.replies.newLease()
	defer held.release()
	resp, err := b.receive(s.waiting, r, held)
	if err != nil {
		return err
	}
	return s.reply(r, resp, held)
}

func (b *realBroker) passReply(s *session) error {
	size, err := b.awaitReply(s.waiting)
	if err != nil {
		return err
	}
	if err := copyMessage(s, b.peer, size); err != nil {
		return err
	}
	b.resume()
	return nil
}

var copyBuffers sync.Pool // of *[64 << 10]byte

// copyMessage writes a message's size, and then copies the message. A short one takes one write.
func copyMessage(to io.Writer, from *peer, size int64) error {
	buf, _ := copyBuffers.Get().(*[64 << 10]byte)
	if buf == nil {
		buf = new([64 << 10]byte)
	}
	defer copyBuffers.Put(buf)
	binary.BigEndian.PutUint32(buf[:], uint32(size))
	for filled := int64(sizeBytes); size > 0 || filled > 0; filled = 0 {
		n, err := io.ReadFull(from.in, buf[filled:min(filled+size, int64(len(buf)))])
		if err != nil {
			return err
		}
		if _, err := to.Write(buf[:filled+int64(n)]); err != nil {
			return err
		}
		size -= int64(n)
	}
	return nil
}
