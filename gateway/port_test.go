package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

func TestABrokerThatIsDownLooksDownToAClient(t *testing.T) {
	certified := httptest.NewTLSServer(http.NotFoundHandler())
	defer certified.Close()
	for name, secure := range map[string]struct{ server, client *tls.Config }{
		"plain": {},
		"TLS":   {&tls.Config{Certificates: certified.TLS.Certificates}, certified.Client().Transport.(*http.Transport).TLSClientConfig},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, err := embedded.Start(embedded.Options{Brokers: 1})
			must(t, err)
			defer cluster.Close()
			var down, dying atomic.Bool
			g := open(t, cluster.Reader(), Config{Brokers: append(cluster.ClientOpts(), kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
				if down.Load() {
					return nil, errors.New("the broker is down")
				}
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				if err == nil && dying.Load() {
					conn.Close()
				}
				return conn, err
			}))})
			ctx := polltest.Context(t)
			bootstrap, err := g.Listen(ctx, Listener{Addr: ":0", TLS: secure.server, ShareIdentity: true})
			must(t, err)
			opts := []kgo.Opt{kgo.SeedBrokers(bootstrap)}
			if secure.client != nil {
				opts = append(opts, kgo.DialTLSConfig(secure.client))
			}
			client, err := kgo.NewClient(opts...)
			must(t, err)
			defer client.Close()
			metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
			must(t, err)
			ask := func() error {
				_, err := client.Broker(int(metadata.Brokers[0].NodeID)).Request(ctx, kmsg.NewPtrListGroupsRequest())
				return err
			}

			dying.Store(true)
			if err := ask(); !kgo.IsRetryableBrokerErr(err) {
				t.Errorf("a broker that died before its first reply gave an error that is not retried: %v", err)
			}
			down.Store(true)
			err = ask()
			if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
				t.Errorf("a broker that is down gave %v, not a failed dial", err)
			}
			down.Store(false)
			dying.Store(false)
			polltest.Eventually(t, "the broker's port opens again", func() bool { return ask() == nil })
		})
	}
}
