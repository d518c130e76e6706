package embedded

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
)

// A broker accepts clients on its public listener. To kfake it is a listener
// with the same address, whose connections are pipes from the broker.
type broker struct {
	id     int32
	public net.Listener
	pipes  chan net.Conn
	closed chan struct{}
	once   sync.Once

	kip1248 KIP1248Mode // guarded by Cluster.mu
}

// listen is called by kfake once for each broker, in the order of their IDs.
func (c *Cluster) listen(network, addr string) (net.Listener, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := &broker{id: int32(len(c.brokers)), pipes: make(chan net.Conn), closed: make(chan struct{}), kip1248: c.opts.KIP1248}
	var err error
	if c.network != nil {
		b.public, err = c.network.Listen(network, fmt.Sprintf("127.0.0.1:%d", 9092+b.id))
	} else {
		b.public, err = net.Listen(network, addr)
	}
	if err != nil {
		return nil, err
	}
	if c.opts.ServerTLS != nil {
		b.public = tls.NewListener(b.public, c.opts.ServerTLS)
	}
	c.brokers = append(c.brokers, b)
	c.wg.Go(func() {
		defer context.AfterFunc(c.ctx, func() { b.Close() })()
		for {
			client, err := b.public.Accept()
			if err != nil {
				return
			}
			c.wg.Go(func() { c.serve(b, client) })
		}
	})
	return b, nil
}

// dialKfake returns a connection to kfake's side of the broker.
func (b *broker) dialKfake(ctx context.Context) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case b.pipes <- theirs:
		return ours, nil
	case <-b.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *broker) Accept() (net.Conn, error) {
	select {
	case conn := <-b.pipes:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *broker) Close() error {
	b.once.Do(func() { close(b.closed) })
	return b.public.Close()
}

func (b *broker) Addr() net.Addr { return b.public.Addr() }
