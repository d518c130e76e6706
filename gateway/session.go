package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A client has firstRequestPatience for its TLS handshake and first request, and then
	// requestPatience to finish each that it begins. idlePatience is Kafka's default for
	// connections.max.idle.ms.
	firstRequestPatience = 10 * time.Second
	requestPatience      = 30 * time.Second
	idlePatience         = 10 * time.Minute
)

// A session serves one client's connection. Like a broker, it takes one request at a time,
// so replies are in order.
type session struct {
	g       *Gateway
	client  *peer
	broker  broker          // nil until the first request
	rewrite addressRewriter // nil if the client knows the brokers' own addresses

	// waiting ends when the client hangs up. It bounds every wait for an answer, but no
	// write to the broker: a producer with acks=0 can hang up as soon as it has sent.
	waiting context.Context

	loggedIn    bool  // the broker has answered a request that needs a login
	bareTokens  int   // SASL tokens that will come with no Kafka header
	newestFetch int16 // the broker's highest version of Fetch; 0 until it is needed
	turns       turns
}

// serve starts a session, unless the gateway is closed or full. It then closes the
// connection, and calls refused.
func (g *Gateway) serve(conn net.Conn, connect func(context.Context) (broker, error), rewrite addressRewriter, refused func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var err error
	if g.draining.Err() != nil {
		err = errClosed
	} else if g.connections >= g.cfg.MaxConnections {
		err = fmt.Errorf("the gateway has its limit of %d connections", g.cfg.MaxConnections)
		g.refuse(conn, err)
	}
	if err != nil {
		conn.Close()
		refused()
		return err
	}
	g.connections++
	g.sessions.Go(func() {
		s := &session{g: g, client: newPeer(conn), rewrite: rewrite}
		switch err := s.run(connect); {
		case errors.Is(err, errMalformed):
			g.refuse(conn, err)
		case err != nil && !isHangUp(err):
			g.log.warn("closing a client's connection", slog.String("client", conn.RemoteAddr().String()), slog.String("detail", err.Error()))
		}
		if s.broker == nil {
			refused()
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.connections--
	})
	return nil
}

func (g *Gateway) refuse(conn net.Conn, err error) {
	g.counters.refused.Add(1)
	g.log.warn("refusing a client", slog.String("client", conn.RemoteAddr().String()), slog.String("detail", err.Error()))
}

// isHangUp reports whether an error only says that one side has gone.
func isHangUp(err error) bool {
	op, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork && op.Op != "dial" || slices.ContainsFunc(
		[]error{context.Canceled, errBrokerClosed, errClosed, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, os.ErrDeadlineExceeded},
		func(hangUp error) bool { return errors.Is(err, hangUp) })
}

func (s *session) run(connect func(context.Context) (broker, error)) error {
	ctx, end := context.WithCancel(s.g.ctx)
	var hangUp context.CancelFunc
	s.waiting, hangUp = context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer end()
	wg.Go(func() {
		<-ctx.Done()
		s.client.Close()
	})
	wg.Go(func() {
		defer hangUp()
		s.client.watch(ctx)
	})

	idle := time.NewTimer(firstRequestPatience)
	defer idle.Stop()
	for brokerGone := (<-chan struct{})(nil); s.g.draining.Err() == nil; idle.Reset(idlePatience) {
		var size int64
		var open bool
		select {
		case size, open = <-s.client.sizes:
		case <-idle.C:
		case <-brokerGone:
		case <-s.g.draining.Done():
		}
		if !open {
			return nil
		}
		r, err := s.begin(size)
		first := err == nil && s.broker == nil
		if first {
			if s.broker, err = connect(ctx); err == nil {
				far := s.broker
				brokerGone = far.gone()
				wg.Go(func() {
					<-ctx.Done()
					far.close()
				})
			}
		}
		if err == nil {
			err = s.handle(r)
		}
		if err != nil {
			if first && (s.broker == nil || isHangUp(err)) {
				s.client.reset()
			}
			return err
		}
	}
	return nil
}

// begin parses the header of a request. For a bare SASL token it returns only the size.
func (s *session) begin(size int64) (*request, error) {
	if size > int64(s.g.cfg.MaxRequestBytes) {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d; is the client's TLS setting right?", errMalformed, size, s.g.cfg.MaxRequestBytes)
	}
	if err := s.client.SetReadDeadline(time.Now().Add(requestPatience)); err != nil || s.bareTokens > 0 {
		return &request{size: size}, err
	}
	// The key and the version are judged first, so that junk need not arrive in full.
	r, err := s.peekHead(size, 8)
	if err == nil || errors.Is(err, errCutShort) {
		return s.peekHead(size, headBytes)
	}
	return r, err
}

func (s *session) peekHead(size, most int64) (*request, error) {
	head, err := s.client.in.Peek(int(min(size, most)))
	if err != nil {
		return nil, err
	}
	return parseHead(head, size)
}

// requestRead is called once the whole of a request has been taken from the connection.
func (s *session) requestRead() {
	_ = s.client.SetReadDeadline(time.Time{}) // if this fails, so does the next read
	s.client.resume()
}

// parse reads the rest of a request.
func (s *session) parse(r *request) error {
	err := r.read(s.client.in)
	if err == nil {
		s.requestRead()
	}
	return err
}

func (s *session) handle(r *request) error {
	held := s.g.replies.newLease()
	defer held.release()
	var answer func(*request, *lease) (kmsg.Response, error)
	switch req := r.Request.(type) {
	case nil:
		s.bareTokens--
		return s.passBareToken(r)
	case *kmsg.ApiVersionsRequest:
		if req.Version > req.MaxVersion() {
			return s.refuseVersion(r)
		}
		answer = s.apiVersions
	case *kmsg.SASLHandshakeRequest:
		answer = s.saslHandshake
	case *kmsg.FetchRequest:
		if req.Version >= 4 { // older clients cannot read today's batches
			answer = s.fetch
		}
	case *kmsg.MetadataRequest:
		if s.asksForURL(r) {
			answer = s.signURL
		}
	case *kmsg.ListOffsetsRequest:
		if req.Version >= 1 {
			answer = s.listOffsets
		}
	}
	if answer == nil {
		return s.broker.pass(s, r)
	}
	if err := s.parse(r); err != nil {
		return err
	}
	resp, err := answer(r, held)
	if err != nil {
		return err
	}
	return s.reply(r, resp, held)
}
