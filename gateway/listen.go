package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

const (
	loopback    = "127.0.0.1"
	defaultPort = "9092"
)

// A Listener says where clients reach a gateway.
type Listener struct {
	// Addr is the bootstrap address, as host:port. With no host, it is on loopback. Most
	// requests do not name their broker, so each broker has a port of its own: those after
	// this one, by rising broker ID and then in the order that brokers join. With port 0,
	// all take free ports.
	Addr string

	// AdvertisedHost is the name that clients are told to connect to. By default it is the
	// host of Addr, or if that is a wildcard, the address that the client connected to.
	AdvertisedHost string

	// TLS, if not nil, is required of clients.
	TLS *tls.Config

	// ShareIdentity lets every client act as the gateway, on a cluster that knows its users
	// by their certificates. Without it, Listen refuses such a cluster.
	ShareIdentity bool
}

// Listen opens the gateway's ports, and returns the bootstrap address. They stay open until
// the gateway is closed, except that a broker's port refuses connections for a second whenever
// that broker cannot be reached. ctx bounds this call only.
func (g *Gateway) Listen(ctx context.Context, l Listener) (bootstrap string, err error) {
	host, port, err := net.SplitHostPort(l.Addr)
	if err != nil {
		return "", fmt.Errorf("the address to listen on: %w", err)
	}
	var brokers []kmsg.MetadataResponseBroker
	if g.brokers != nil {
		if brokers, err = g.findBrokers(ctx, l.ShareIdentity); err != nil {
			return "", err
		}
	}
	ps := &ports{g: g, Listener: l, host: cmp.Or(host, loopback), brokers: make(map[int32]*brokerPort)}
	first, err := ps.open(port, nil)
	if err != nil {
		return "", err
	}
	if port != "0" {
		ps.next = first + 1
	}
	for _, b := range brokers {
		if _, err := ps.portOf(b.NodeID, b.Host, b.Port); err != nil {
			ps.close()
			return "", err
		}
	}
	return net.JoinHostPort(ps.host, strconv.Itoa(first)), nil
}

// findBrokers returns the cluster's brokers by rising ID, once it is sure that clients would
// not take on the gateway's identity.
func (g *Gateway) findBrokers(ctx context.Context, shareIdentity bool) ([]kmsg.MetadataResponseBroker, error) {
	if !shareIdentity && g.mayBeKnownByCertificate(ctx) {
		return nil, errors.New("the gateway connects with a client certificate and no SASL login, so the brokers would take every client for " +
			"the gateway, with all its permissions: use a SASL listener of the brokers, or share the gateway's identity with --share-identity (Listener.ShareIdentity)")
	}
	if err := g.tier.Ping(ctx); err != nil {
		return nil, err
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	resp, err := req.RequestWith(ctx, g.brokers)
	if err != nil {
		return nil, fmt.Errorf("listing the brokers: %w", err)
	}
	slices.SortFunc(resp.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return resp.Brokers, nil
}

// mayBeKnownByCertificate reports whether a connection that the gateway dials could have a
// principal without a login. On a SASL listener a certificate gives none.
func (g *Gateway) mayBeKnownByCertificate(ctx context.Context) bool {
	if mechanisms, _ := g.brokers.OptValue(kgo.SASL).([]sasl.Mechanism); len(mechanisms) > 0 {
		return false
	}
	if config, _ := g.brokers.OptValue(kgo.DialTLSConfig).(*tls.Config); config != nil {
		return len(config.Certificates) > 0 || config.GetClientCertificate != nil
	}
	// A dialer of the user's own does not show whether it has a certificate.
	for _, addr := range g.seeds() {
		if conn, err := g.upstream.Dial(ctx, "tcp", addr); err == nil {
			defer conn.Close()
			_, isTLS := conn.(interface{ ConnectionState() tls.ConnectionState })
			return isTLS
		}
	}
	return false
}

func (g *Gateway) seeds() (addrs []string) {
	for _, seed := range g.upstream.Seeds {
		if _, _, err := net.SplitHostPort(seed); err != nil {
			seed = net.JoinHostPort(seed, defaultPort)
		}
		addrs = append(addrs, seed)
	}
	return addrs
}

// ports are the open ports of one Listener.
type ports struct {
	Listener
	g    *Gateway
	host string

	mu      sync.Mutex // guards the fields below
	next    int        // the port for the next broker, or 0 for any
	brokers map[int32]*brokerPort
	opened  []*listeningPort
}

// A brokerPort always leads to one broker ID, wherever that broker moves.
type brokerPort struct {
	port int
	addr string
}

// portOf returns the gateway's port for a broker, which it opens if the broker is new.
func (ps *ports) portOf(id int32, host string, port int32) (int, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	b := ps.brokers[id]
	if b == nil {
		b = new(brokerPort)
		var err error
		b.port, err = ps.open(strconv.Itoa(ps.next), b)
		if ps.next > 0 {
			ps.next++ // even if that port was taken, so that the client's retry works
		}
		if err != nil {
			return 0, fmt.Errorf("opening a port for broker %d: %w", id, err)
		}
		ps.brokers[id] = b
	}
	b.addr = net.JoinHostPort(host, strconv.Itoa(int(port)))
	return b.port, nil
}

// targets returns the addresses to try for a client of b, or of any broker if b is nil.
func (ps *ports) targets(b *brokerPort) []string {
	if b != nil {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		return []string{b.addr}
	}
	addrs := ps.g.seeds()
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for known := range maps.Values(ps.brokers) {
		addrs = append(addrs, known.addr)
	}
	return addrs
}

// open listens on the port of b, or on the bootstrap port if b is nil. The caller holds ps.mu,
// unless this is the first port.
func (ps *ports) open(port string, b *brokerPort) (int, error) {
	g := ps.g
	listener, err := net.Listen("tcp", net.JoinHostPort(ps.host, port))
	if err != nil {
		return 0, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.draining.Err() != nil {
		listener.Close()
		return 0, errClosed
	}
	p := &listeningPort{g: g, addr: listener.Addr().(*net.TCPAddr), listener: listener}
	ps.opened = append(ps.opened, p)
	g.wg.Go(func() {
		p.serve(func(conn net.Conn) { ps.accept(conn, p, b) })
	})
	return p.addr.Port, nil
}

func (ps *ports) close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.opened {
		p.close()
	}
}

// accept serves a client of p, which is the port of b, or the bootstrap port if b is nil.
func (ps *ports) accept(conn net.Conn, p *listeningPort, b *brokerPort) {
	host, port, _ := net.SplitHostPort(conn.LocalAddr().String())
	if !net.ParseIP(ps.host).IsUnspecified() {
		host = ps.host
	}
	host = cmp.Or(ps.AdvertisedHost, host)
	if ps.TLS != nil {
		conn = tls.Server(conn, ps.TLS)
	}
	connect := func(ctx context.Context) (broker, error) {
		far, err := ps.g.connect(ctx, ps.targets(b), net.JoinHostPort(host, port))
		if err != nil && b != nil {
			p.suspend()
		}
		return far, err
	}
	var rewrite addressRewriter
	if ps.g.brokers != nil {
		rewrite = func(id int32, brokerHost *string, brokerPort *int32) error {
			ours, err := ps.portOf(id, *brokerHost, *brokerPort)
			*brokerHost, *brokerPort = host, int32(ours)
			return err
		}
	}
	_ = ps.g.serve(conn, connect, rewrite, func() {}) // it has logged any refusal
}
